"""The one primitive: a pass in which weights move some parts towards their values on a source."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxplain.basics.arrays import as_array, entry, is_traced
from jaxplain.basics.errors import JaxplainError, check_choice
from jaxplain.methods.patching.edges import Values, check_has_edges, existing_edges, through_edges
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


@jax.tree_util.register_static
class _Named(str):
    """A source that is no batch."""


def shape_of(of: str, model: Transformer, tokens: int) -> tuple[int, ...]:
    """Of the weights for one kind of part, which the model must have."""
    check_loaded(model, "Patching")
    check_choice("kind of part", of, (*SITES, "edges"))
    config, blocks = model.config, list(map(model.config.for_block, range(model.config.layers)))
    if config.layout.encoder_decoder:
        raise JaxplainError(f"{config.name} is an encoder-decoder. Patch an encoder or a decoder.")
    if of == "edges":
        check_has_edges(model)
        return existing_edges(config).shape
    width, *others = {own.feed_forward_width for own in blocks}
    if of == "neurons" and (others or config.routing):
        raise JaxplainError(f"{config.name} has experts or blocks of several widths. Patch its heads.")
    return config.layers, {"heads": config.heads, "neurons": width, "residual": tokens}[of]


def read_source(source: Source, batch: Batch, rows: Row, model: Transformer) -> Row | str:
    if isinstance(source, str):
        check_choice("source", source, ("zero", "mean"))
        if source == "mean" and len(rows.segments) == 1:
            raise JaxplainError("The mean of one text is that text. Give more texts, or another source.")
        return _Named(source)
    others = read_batch(source, model.config)
    own, other = (as_array("attention_mask", each["attention_mask"]) for each in (batch, source))
    if own.shape != other.shape or not (is_traced(own) or is_traced(other) or (own == other).all()):
        raise JaxplainError(
            "The source's tokens do not line up with the batch's. Give both one attention_mask."
        )
    return others


def values_on(model: Transformer, row: Row) -> Values:
    rules, taps = Rules(model.config), Taps()
    model.from_hidden(model.embed(model.word_embeddings(row), row, rules), row, rules, taps, prune=False)
    kinds = *SITES.values(), "fed_forward"
    return {site: jnp.where(row.real[:, None], own, 0) for site, own in taps.seen.items() if site[0] in kinds}


def sources_of(model: Transformer, rows: Row, source: Row | str) -> Callable[[Int[Array, ""]], Values]:
    """From a text's number to the values that it is patched with: NaN, if a traced source does not line up."""
    if isinstance(source, str):
        counts, each = jnp.maximum(rows.real.sum(0), 1)[:, None], jax.vmap(partial(values_on, model))(rows)
        shared = jax.tree.map(lambda x: x.sum(0) / counts if source == "mean" else jnp.zeros_like(x[0]), each)
        return lambda _: shared
    spoilt = jnp.where((source.real == rows.real).all(-1), 0, jnp.nan)
    return lambda text: jax.tree.map(lambda x: x + spoilt[text], values_on(model, entry(source, text)))


def patches_at(layer: int, of: str, weights: Float[Array, "n *T"], source: Values) -> dict[Site, Any]:
    site, by_token = (SITES[of], layer), weights.reshape(len(weights), -1)
    like_site = {"heads": by_token[..., None], "neurons": by_token.T, "residual": by_token}[of]
    return {site: (like_site, source[site])} if site in source else {}  # a recurrent block has no heads


def patched(model: Transformer, row: Row, source: Values, weights: dict[str, Array], rules: Rules) -> Array:
    """As `from_hidden` gives it."""
    if "edges" in weights:
        return through_edges(model, row, source, weights["edges"], rules)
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
    check_loaded(params, "Patching")
    rows, dtype = read_batch(batch, params.config), params.config.float_type
    given = {"heads": heads, "neurons": neurons, "residual": residual, "edges": edges}
    weights = {of: jnp.asarray(own, dtype) for of, own in given.items() if own is not None}
    if not weights or ("edges" in weights and len(weights) > 1):
        raise JaxplainError("Give weights for edges alone, or for any of heads, neurons and residual.")
    for of, own in weights.items():
        shape = shape_of(of, params, rows.width)
        if own.shape not in (shapes := [shape, (*shape, rows.width)][: 1 + (of in ("heads", "neurons"))]):
            raise JaxplainError(f"{of} has shape {own.shape}. Give {' or '.join(map(str, shapes))}.")
    result = _patched_logits(params, rows, weights, read_source(source, batch, rows, params))
    return result[0] if is_single(batch) else result


@jax.jit
def _patched_logits(model: Transformer, rows: Row, weights: Any, source: Row | str) -> Array:
    values = sources_of(model, rows, source)

    def of_text(row: Row, text: Int[Array, ""]) -> Array:
        result = patched(model, row, values(text), weights, Rules(model.config))
        return of_only_text(model, row, model.all_logits(result))

    return jax.vmap(of_text)(rows, jnp.arange(len(rows.segments)))
