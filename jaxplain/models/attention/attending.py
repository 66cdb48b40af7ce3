"""Attention's forward pass, and sweeps over the matrix that it has implied."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxplain.models.arithmetic import product
from jaxplain.models.attention.heads import Heads
from jaxplain.models.attention.tiles import over_tiles

# As a TileFunction, with the tile's attention A as its second argument.
SweepFunction = Callable[[Heads, Float[Array, "h n m"], PyTree], tuple[PyTree, PyTree]]


class Attended(NamedTuple):
    """Either the matrix A is kept, or each row's log-sum-exp, from which any tile of A follows."""

    context: Float[Array, "H n d"]  # A·V
    weights: Float[Array, "H n T"] | None = None
    log_totals: Float[Array, "H n 1"] | None = None


class PartialSoftmax(NamedTuple):
    """A softmax over some of the keys, before it is divided by its total (Milakov and Gimelshein 2018)."""

    shift: Float[Array, "h n 1"]
    total: Float[Array, "h n 1"]  # of exp(score - shift); 0 where no key was visible
    context: Float[Array, "h n d"]


def attend(heads: Heads) -> Attended:
    if heads.mask.tiling is None:
        weights = heads.weights()
        return Attended(heads.onto_queries(weights, heads.values), weights=weights)
    (shift, total, context), _ = over_tiles(_partial_softmax, heads, (), heads.mask.tiling.visible, merged)
    total = jnp.where(total == 0, 1, total)  # padding sees nothing
    return Attended(context / total, log_totals=shift + jnp.log(total))


def _partial_softmax(tile: Heads, _: PyTree) -> tuple[PartialSoftmax, None]:
    return partial_softmax(tile.scores, tile.values, tile.dtype), None


def partial_softmax(
    scores: Float[Array, "h n m"], values: Float[Array, "h m d"], dtype: str
) -> PartialSoftmax:
    # Any shift gives the same softmax, so it has no derivative.
    shift = jax.lax.stop_gradient(scores).max(-1, keepdims=True)
    shift = jnp.maximum(shift, jnp.finfo(shift.dtype).min)
    weights = jnp.exp(scores - shift)
    return PartialSoftmax(shift, weights.sum(-1, keepdims=True), product(weights, values, dtype))


def merged(old: PartialSoftmax, new: PartialSoftmax) -> PartialSoftmax:
    old_shift = jnp.where(old.total == 0, new.shift, old.shift)
    shift = jnp.maximum(old_shift, new.shift)
    keep, take = jnp.exp(old_shift - shift), jnp.exp(new.shift - shift)
    return PartialSoftmax(shift, keep * old.total + take * new.total, keep * old.context + take * new.context)


def sweep(
    function: SweepFunction, heads: Heads, attended: Attended, by_query: PyTree, hidden_keys: bool = False
) -> tuple[PyTree, PyTree]:
    """The sums of `function` over the tiles of A, or its one result where A was kept whole.

    A tile in which no key is visible is skipped, unless `hidden_keys` asks for all pairs within a text.
    """
    if (tiling := heads.mask.tiling) is None:
        assert attended.weights is not None
        return function(heads, attended.weights, by_query)

    def in_tile(tile: Heads, arrays: PyTree) -> tuple[PyTree, PyTree]:
        log_totals, own = arrays
        return function(tile, jnp.exp(tile.scores - log_totals), own)

    needed = tiling.same_text if hidden_keys else tiling.visible
    return over_tiles(in_tile, heads, (attended.log_totals, by_query), needed)
