"""Scores of an inner layer, carried back to the input's tokens by a language-model head."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxplain.basics.arrays import positive, sums_by
from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.options import Count, checking_options, layer_index
from jaxplain.methods.hidden_states import class_activations, rounding_at
from jaxplain.methods.passes.run import Run
from jaxplain.methods.scoring.diagnostics import Diagnosed
from jaxplain.methods.scoring.one_row import Scores
from jaxplain.methods.scoring.pure import method
from jaxplain.models.batch import Batch, read_batch, token_shape
from jaxplain.models.heads import LMHead
from jaxplain.models.row import Row
from jaxplain.models.variants import map_over, sum_over

Accumulate = Literal["token", "position"]
Duplicates = Literal["copy", "split"]
_POSITIONS_AT_ONCE = 512  # each has a logit for every word of the vocabulary


def _decode(
    scores: Float[Array, " T"],
    hidden: Float[Array, "T D"],
    row: Row,
    lm_head: LMHead,
    tau: int | None,
    accumulate: Accumulate,
    duplicates: Duplicates,
) -> Scores:
    ids = jnp.where(row.real, row.require("input_ids"), 0)
    first = row.first_alike(ids)

    def decoded_from(position: Int[Array, ""]) -> Float[Array, " T"]:
        """How likely the position decodes to each token of its text. Only a token's first occurrence counts."""
        distinct = (first == jnp.arange(row.width)) & row.real & (row.segments == row.segments[position])
        decoding = jnp.where(distinct, jax.nn.softmax(lm_head(hidden[position][None])[0])[ids], 0)
        if tau is None:
            return decoding
        order = jnp.argsort(jnp.where(distinct, decoding, -1), descending=True, stable=True)
        return jnp.where(jnp.argsort(order) < tau, decoding, 0)

    if accumulate == "position":
        return map_over(lambda j: decoded_from(j).sum(), row.width, _POSITIONS_AT_ONCE) * scores
    by_token = sum_over(lambda j: scores[j] * decoded_from(j), row.width, _POSITIONS_AT_ONCE, scores)[first]
    return by_token / sums_by(first, jnp.ones_like(by_token))[first] if duplicates == "split" else by_token


@method(source="Decoding Layer Saliency", cost="1 F + 1 B + LM head", signed=False, class_specific=True)
def decoded_grad_cam(
    run: Run,
    *,
    lm_head: LMHead | None = None,
    layer: int | Literal["all"] | None = None,
    tau: Count | None = None,
    accumulate: Accumulate = "token",
    duplicates: Duplicates = "copy",
) -> Scores | Diagnosed:
    """Grad-CAM at an inner layer, credited to the input tokens that each position decodes to.

    `lm_head` is the pre-trained checkpoint's. `layer` defaults to the middle one; "all" gives [L + 1, T].
    `tau` keeps only that many tokens for each position.
    """
    if run.config.layout.encoder_decoder:
        raise JaxplainError("decoded_grad_cam is not defined for an encoder-decoder. Choose another method.")
    if lm_head is None:
        raise JaxplainError(
            "decoded_grad_cam needs the pre-trained model's language-model head. Pass "
            "lm_head=load_lm_head(BASE), or write decoded_grad_cam:lm_head=BASE."
        )
    activations, count = class_activations(run), run.config.layers + 1

    def at(layer: int) -> Scores:
        hidden = run.tensors.hidden[layer]
        return _decode(positive(activations[layer]), hidden, run.row, lm_head, tau, accumulate, duplicates)

    if layer == "all":
        return jnp.stack([at(layer) for layer in range(count)])
    chosen = run.config.layers // 2 if layer is None else layer_index(layer, count)
    return Diagnosed(at(chosen), rounding_at(run, chosen))


@checking_options
def decode_layer_scores(
    scores: Float[Array, "B T"],
    hidden: Float[Array, "B T D"],
    batch: Batch,
    lm_head: LMHead,
    *,
    tau: Count | None = None,
    accumulate: Accumulate = "token",
    duplicates: Duplicates = "copy",
) -> Float[Array, "B T"]:
    """The decoding step of `decoded_grad_cam`, for any `scores` of the layer whose states are `hidden`."""
    shape, width = token_shape(batch), lm_head.config.width
    if jnp.shape(scores) != shape or jnp.shape(hidden) != (*shape, width):
        raise JaxplainError(
            f"The scores have shape {jnp.shape(scores)} and the hidden states {jnp.shape(hidden)}. "
            f"Give {shape} and {(*shape, width)}."
        )
    rows = read_batch(batch, lm_head.config)
    scores = jnp.where(rows.real, jnp.reshape(scores, rows.real.shape), 0).astype(lm_head.config.float_type)
    decode = partial(_decode, lm_head=lm_head, tau=tau, accumulate=accumulate, duplicates=duplicates)
    with jax.default_matmul_precision("highest"):
        decoded = jax.vmap(decode)(scores, jnp.reshape(hidden, (*scores.shape, width)), rows)
    return jnp.where(jax.vmap(lambda row: row.is_sound)(rows)[:, None], decoded, jnp.nan).reshape(shape)
