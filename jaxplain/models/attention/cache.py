"""A decoder's keys and values along one path of tokens, so that what follows need not compute them again."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxplain.arrays import ceil_div
from jaxplain.models.arithmetic import product
from jaxplain.models.attention.attending import PartialSoftmax, merged, partial_softmax
from jaxplain.models.attention.heads import Heads
from jaxplain.models.config import Config

KEYS_AT_ONCE = 256  # a cache's capacity is a multiple of this


class Cache(NamedTuple):
    """Entry c belongs to the token at depth c of the path."""

    keys: list[Float[Array, "h C d"]]  # for each block, and only for the heads that have their own
    values: list[Float[Array, "h C d"]]
    positions: Int[Array, " C"]

    @classmethod
    def empty(cls, config: Config, capacity: int) -> Self:
        shape = config.key_heads or config.heads, capacity, config.head_width
        keys, values = ([jnp.zeros(shape, config.float_type) for _ in range(config.layers)] for _ in "kv")
        return cls(keys, values, jnp.zeros(capacity, jnp.int32))

    @classmethod
    def of(cls, blocks: list[Heads], positions: Int[Array, " n"], config: Config) -> Self:
        """The entries of n new tokens."""
        group = config.heads // (config.key_heads or config.heads)
        return cls([own.keys[::group] for own in blocks], [own.values[::group] for own in blocks], positions)

    @classmethod
    def along(cls, entries: Sequence["Cache"], paths: Int[np.ndarray, "B C"]) -> Self:
        """A stack of caches, each of which has the entries that its path numbers."""
        keys, values = jax.tree.map(lambda *each: _along(each, paths), *(own[:2] for own in entries))
        return cls(keys, values, jnp.concatenate([own.positions for own in entries])[paths])

    def extended(self, new: "Cache", depths: Int[Array, " n"]) -> "Cache":
        """With the new entries at these depths. One past the capacity is left out."""
        keys, values = jax.tree.map(
            lambda old, own: old.at[:, depths].set(own, mode="drop"), self[:2], new[:2]
        )
        return Cache(keys, values, self.positions.at[depths].set(new.positions, mode="drop"))


@jax.jit
def _along(parts: Sequence[Float[Array, "h n d"]], paths: Int[Array, "B C"]) -> Float[Array, "B h C d"]:
    return jnp.concatenate(parts, 1)[:, paths].swapaxes(0, 1)


class Ancestry(NamedTuple):
    """What each of n new tokens follows, in a tree of texts that share their beginnings."""

    among_new: Bool[Array, "n n"]  # itself included
    in_cache: Int[Array, " n"]  # how many of the cache's first entries
    most_in_cache: Int[Array, ""]  # over a whole batch, which so skips the same empty entries

    @classmethod
    def of(cls, depths: Int[Array, " n"], most_in_cache: Int[Array, ""]) -> Self:
        """The tokens come depth first, so j is an ancestor of i if all from j + 1 to i lie deeper than it."""
        later = jnp.arange(len(depths))[:, None] - jnp.arange(len(depths))
        shallowest = jax.lax.cummin(jnp.where(later > 0, depths[:, None], jnp.iinfo(depths.dtype).max))
        return cls((later >= 0) & (shallowest > depths), jax.lax.cummin(depths), most_in_cache)


def attend_with_cache(heads: Heads, cache: Cache, layer: int, ancestry: Ancestry) -> Float[Array, "H n d"]:
    """The new tokens' context, from their ancestors among themselves and in the cache."""
    keys, values, positions = cache.keys[layer], cache.values[layer], heads.mask.queries.positions
    group, window = len(heads.queries) // len(keys), heads.mask.reach.window
    # The queries of all heads that share a key head go into one product.
    queries = (heads.scale * heads.queries).reshape(len(keys), -1, keys.shape[-1])

    def over(keys: Array, values: Array, key_positions: Array, visible: Bool[Array, "n m"]) -> PartialSoftmax:
        if window is not None:
            visible &= positions[:, None] - key_positions <= window
        scores = product(queries, keys.mT, heads.dtype) + jnp.where(
            jnp.tile(visible, (group, 1)), 0, -jnp.inf
        )
        return partial_softmax(scores, values, heads.dtype)

    def add_cached(step: Array, so_far: PartialSoftmax) -> PartialSoftmax:
        def stretch(x: Array, axis: int) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, step * KEYS_AT_ONCE, KEYS_AT_ONCE, axis)

        visible = step * KEYS_AT_ONCE + jnp.arange(KEYS_AT_ONCE) < ancestry.in_cache[:, None]
        return merged(
            so_far, over(stretch(keys, 1), stretch(values, 1), stretch(cache.positions, 0), visible)
        )

    own = over(heads.keys[::group], heads.values[::group], positions, ancestry.among_new)
    _, total, context = jax.lax.fori_loop(0, ceil_div(ancestry.most_in_cache, KEYS_AT_ONCE), add_cached, own)
    return (context / total).reshape(heads.queries.shape)
