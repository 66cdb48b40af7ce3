"""The one primitive: a pass in which weights move some parts towards their values on a source."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxplain.basics.arrays import as_array, entry, is_traced
from jaxplain.basics.errors import JaxplainError, check_choice
from jaxplain.methods.patching.edges import Values, check_has_edges, existing_edges, shift_by, through_edges
from jaxplain.models.batch import Batch, is_single, read_batch
from jaxplain.models.meshes import on_any_mesh
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.running import check_loaded, of_only_text
from jaxplain.models.taps import Kind, Site, Taps
from jaxplain.models.transformer import Transformer

Parts = Literal["heads", "neurons", "residual", "edges"]
Source = Batch | Literal["zero", "mean"]
SITES: dict[str, Kind] = {"heads": "context", "neurons": "neurons", "residual": "hidden"}


def shape_of(of: str, model: Transformer, tokens: int) -> tuple[int, ...]:
    """Of the weights for one kind of part, which the model must have."""
    config, blocks = model.config, list(map(model.config.for_block, range(model.config.layers)))
    check_choice("kind of part", of, (*SITES, "edges"))
    if config.layout.encoder_decoder:
        raise JaxplainError(
            f"{config.name} is an encoder-decoder, which cannot be patched. Choose another model."
        )
    if of == "edges":
        check_has_edges(model)
        return existing_edges(config).shape
    if of == "neurons" and any(
        own.routing or own.feed_forward_width != blocks[0].feed_forward_width for own in blocks
    ):
        raise JaxplainError(f"{config.name} has experts or blocks of several widths, so no table of neurons.")
    return config.layers, {
        "heads": config.heads,
        "neurons": blocks[0].feed_forward_width,
        "residual": tokens,
    }[of]


def read_source(source: Source, batch: Batch, rows: Row, model: Transformer) -> tuple[Row | None, bool]:
    """Its rows, or else whether it is the mean."""
    if isinstance(source, str):
        check_choice("source", source, ("zero", "mean"))
        if source == "mean" and len(rows.segments) == 1:
            raise JaxplainError("The mean of one text is that text. Give more texts, or another source.")
        return None, source == "mean"
    others, masks = (
        read_batch(source, model.config),
        [as_array("mask", own["attention_mask"]) for own in (batch, source)],
    )
    if masks[0].shape != masks[1].shape or not (any(map(is_traced, masks)) or (masks[0] == masks[1]).all()):
        raise JaxplainError(
            "The source's tokens do not line up with the batch's. Give both the same attention_mask."
        )
    return others, False


def values_on(model: Transformer, row: Row) -> Values:
    rules, taps = Rules(model.config), Taps()
    model.from_hidden(model.embed(model.word_embeddings(row), row, rules), row, rules, taps, prune=False)
    kinds = *SITES.values(), "fed_forward"
    return {site: jnp.where(row.real[:, None], own, 0) for site, own in taps.seen.items() if site[0] in kinds}


def sources_of(
    model: Transformer, rows: Row, others: Row | None, is_mean: bool
) -> Callable[[Int[Array, ""]], Values]:
    """For each text's number, the values that it is patched with. They are NaN where traced texts do not line up."""

    def on_source(text: Int[Array, ""]) -> Values:
        own = entry(others, text)
        spoilt = jnp.where((own.real == rows.real[text]).all(), 0, jnp.nan)
        return jax.tree.map(lambda x: x + spoilt, values_on(model, own))

    if others is not None:
        return on_source
    counts, each = jnp.maximum(rows.real.sum(0), 1)[:, None], jax.vmap(partial(values_on, model))(rows)
    shared = jax.tree.map(lambda x: x.sum(0) / counts if is_mean else jnp.zeros_like(x[0]), each)
    return lambda _: shared


def patches_at(
    layer: int, of: str, weights: Float[Array, "n *T"], source: Values
) -> dict[Site, tuple[Array, Array]]:
    if (site := (SITES[of], layer)) not in source:  # a recurrent block has no heads
        return {}
    by_token = weights.reshape(len(weights), -1)
    return {
        site: ({"heads": by_token[..., None], "neurons": by_token.T, "residual": by_token}[of], source[site])
    }


def patched(
    model: Transformer, row: Row, source: Values, weights: Mapping[str, Array], rules: Rules
) -> Array:
    """As `from_hidden` gives it."""
    if "edges" in weights:
        return through_edges(model, row, source, shift_by(weights["edges"]), rules)[0]
    taps, x = Taps(), model.embed(model.word_embeddings(row), row, rules)
    for of, by_block in weights.items():
        for layer, own in enumerate(by_block):
            taps.patches |= patches_at(layer, of, own, source)
    return model.from_hidden(x, row, rules, taps, prune=False)


@on_any_mesh
def patched_logits(
    params: Transformer,
    batch: Batch,
    source: Source,
    *,
    heads: ArrayLike | None = None,
    neurons: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    edges: ArrayLike | None = None,
) -> Float[Array, "B ..."]:
    """The logits, with each part moved by its weight from its own value (0) to the one that it has on `source` (1).

    `source` is a batch of the same shape, "zero" or "mean". `heads` is [L, H] or [L, H, T], `neurons` is [L, I] or
    [L, I, T], `residual` is [L, T], and `edges` is [senders, receivers].
    """
    check_loaded(params, "patched_logits")
    rows, given = (
        read_batch(batch, params.config),
        {"heads": heads, "neurons": neurons, "residual": residual, "edges": edges},
    )
    weights = {
        of: jnp.asarray(as_array(of, own), params.config.float_type)
        for of, own in given.items()
        if own is not None
    }
    if not weights or ("edges" in weights and len(weights) > 1):
        raise JaxplainError("Give weights for edges alone, or for any of heads, neurons and residual.")
    for of, own in weights.items():
        shape = shape_of(of, params, rows.width)
        if own.shape not in (shapes := [shape, (*shape, rows.width)][: 1 + (of in ("heads", "neurons"))]):
            raise JaxplainError(f"{of} has shape {own.shape}. Give {' or '.join(map(str, shapes))}.")
    result = _patched_logits(params, rows, weights, *read_source(source, batch, rows, params))
    return result[0] if is_single(batch) else result


@partial(jax.jit, static_argnums=4)
def _patched_logits(model: Transformer, rows: Row, weights: Any, others: Row | None, is_mean: bool) -> Array:
    source = sources_of(model, rows, others, is_mean)

    def of_text(row: Row, text: Int[Array, ""]) -> Array:
        result = patched(model, row, source(text), weights, Rules(model.config))
        return of_only_text(model, row, model.all_logits(result))

    return jax.vmap(of_text)(rows, jnp.arange(len(rows.segments)))
