"""The model's insides, for a method of one's own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplain.models.batch import Batch, is_single, read_batch
from jaxplain.models.row import Row
from jaxplain.models.running import check_model, of_only_text
from jaxplain.models.transformer import Transformer
from jaxplain.passes.forward import Forward, Gradients, Tensors
from jaxplain.passes.gradient import GradientRules
from jaxplain.passes.memory import check_dense_fits
from jaxplain.passes.run import Run
from jaxplain.passes.target import Target, TargetLike, read_target


class Intermediates(NamedTuple):
    """All zero on padding. As in `transformers`, GPT-2's last hidden state is after its final LayerNorm."""

    logits: Float[Array, "B ..."]
    attentions: Float[Array, "B L H T T"]
    hidden_states: Float[Array, "B L+1 T D"]
    attention_gradients: Float[Array, "B L H T T"] | None = None
    hidden_gradients: Float[Array, "B L+1 T D"] | None = None


def intermediates(
    params: Transformer, batch: Batch, target: TargetLike = None, gradients: bool = False
) -> Intermediates:
    """Logits, attention and hidden states, and on request the target's gradients by them.

    For question answering the gradients are those of the start logit plus the end logit.
    """
    check_model(params)
    rows = read_batch(batch, params.config)
    config = params.config
    bytes_a_pair = (
        (1 + bool(gradients)) * config.layers * config.heads * jnp.dtype(config.float_type).itemsize
    )
    check_dense_fits(
        "intermediates", rows.width, len(rows.segments), bytes_a_pair, "a method such as gradsam"
    )
    result = _intermediates(params, rows, read_target(target, rows, config) if gradients else None)
    return jax.tree.map(lambda x: x[0], result) if is_single(batch) else result


@jax.jit
def _intermediates(model: Transformer, rows: Row, target: Target | None) -> Intermediates:
    indices = target and target.index
    return jax.vmap(lambda row, index: _of_row(model, row, target and target.for_row(index)))(rows, indices)


def _of_row(model: Transformer, row: Row, target: Target | None) -> Intermediates:
    def stacked(tensors: Tensors | Gradients, *passes: Gradients) -> tuple[Array, Array]:
        """Attention and hidden states, or with a pass their gradients."""
        maps = (
            forward.attention(layer, row.readout, passes, hidden_keys=True) for layer in range(config.layers)
        )
        attention = jnp.stack([own.matrix(lambda *entries: entries[-1]) for own in maps])
        return jnp.where(row.real, attention, 0), jnp.where(row.real[:, None], jnp.stack(tensors.hidden), 0)

    config = model.config
    forward = Forward(model, row, GradientRules(config), prune=False)
    values = (of_only_text(model, row, forward.logits), *stacked(forward.tensors))
    if target is None:
        return Intermediates(*values)
    chosen = target.resolved(forward.logits, row, config)
    ends = (0, 1) if config.answers_questions else (0,)
    seed = sum(Run(model, row, chosen, config, end).seed(forward.logits) for end in ends)
    seed = jnp.where(target.in_range(row, config), seed, jnp.nan)
    gradients = forward.backward(seed)
    return Intermediates(*values, *stacked(gradients, gradients))
