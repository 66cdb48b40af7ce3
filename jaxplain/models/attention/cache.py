"""A decoder's keys and values along one path of tokens, so that what follows need not compute them again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxplain.basics.arrays import ceil_div
from jaxplain.basics.platforms import platform
from jaxplain.models.arithmetic import grouped_product
from jaxplain.models.attention.heads import Heads
from jaxplain.models.attention.kernels.choosing import fused_or_plain
from jaxplain.models.attention.kernels.fused import attend_within
from jaxplain.models.attention.kernels.plan import Kernels
from jaxplain.models.attention.kernels.ranges import Ranges
from jaxplain.models.attention.softmax import PartialSoftmax, merged, partial_softmax
from jaxplain.models.config import Config

KEYS_AT_ONCE = 256  # a cache's capacity is a multiple of this
_KEYS_AT_ONCE_ON_ACCELERATORS = 4096


def cache_type(config: Config) -> DTypeLike:
    """An accelerator's rounded products would round the entries at every step."""
    return jnp.bfloat16 if config.dtype == "bfloat16" and not platform().is_cpu else config.float_type


class Carried(NamedTuple):
    """What a recurrent block keeps of the path, which holds for its last token alone."""

    inputs: Float[Array, "K-1 C"]  # the latest of its convolution
    state: Float[Array, "H k v"]


class Cache(NamedTuple):
    """Entry c belongs to the token at depth c of the path."""

    keys: dict[int, Float[Array, "h C d"]]  # by block, and only for the heads that have their own
    values: dict[int, Float[Array, "h C d"]]
    positions: Int[Array, " C"]
    carried: dict[int, Carried] = {}

    @classmethod
    def empty(cls, config: Config, capacity: int, zeros: Any = None) -> Self:
        zeros = zeros or (np.zeros if platform().is_cpu else jnp.zeros)  # NumPy's need no compiled program
        keys, values, carried = {}, {}, {}
        for layer in range(config.layers):
            if own := (block := config.for_block(layer)).recurrence:
                shapes = (own.convolution - 1, own.channels), (own.value_heads, own.key_size, own.value_size)
                carried[layer] = Carried(*(zeros(shape, config.float_type) for shape in shapes))
            else:
                shape = block.key_heads or block.heads, capacity, block.head_width
                keys[layer], values[layer] = (zeros(shape, cache_type(config)) for _ in "kv")
        return cls(keys, values, zeros((capacity,), np.int32), carried)

    @classmethod
    def of(cls, blocks: Mapping[int, Heads], positions: Int[Array, " n"], dtype: DTypeLike) -> Self:
        """The entries of n new tokens."""
        keys = {layer: own.keys.astype(dtype) for layer, own in blocks.items()}
        return cls(keys, {layer: own.values.astype(dtype) for layer, own in blocks.items()}, positions)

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
    arrays = heads, cache.keys[layer], cache.values[layer], cache.positions, ancestry
    if kernels := heads.mask.kernels:
        return fused_or_plain(kernels, _in_kernel, _in_stretches, (), *arrays)
    return _in_stretches(*arrays)


def _in_kernel(
    heads: Heads,
    keys: Float[Array, "h C d"],
    values: Float[Array, "h C d"],
    key_positions: Int[Array, " C"],
    ancestry: Ancestry,
    *,
    kernels: Kernels,
    mesh: AbstractMesh | None,
) -> Float[Array, "H n d"]:
    """Depth first, a token's descendants are a range. The cache comes last, so that its empty end is skipped."""
    positions, window = heads.mask.queries.positions, heads.mask.reach.window
    ranks = jnp.arange(len(positions), dtype=jnp.int32) + 1
    starts = jnp.append(ranks, jnp.ones_like(key_positions))
    seen = jnp.hstack([ancestry.among_new, jnp.arange(len(key_positions)) < ancestry.in_cache[:, None]])
    tests = [Ranges(ranks, starts, starts + seen.sum(0, dtype=jnp.int32))]
    if window is not None:
        stops = jnp.append(positions, key_positions) + window + 2
        tests.append(Ranges(positions + 1, jnp.ones_like(starts), stops))
    keys, values = jnp.hstack([heads.keys, keys]), jnp.hstack([heads.values, values])
    return attend_within(replace(heads, keys=keys, values=values), tests, kernels, mesh).context


def _in_stretches(
    heads: Heads,
    keys: Float[Array, "h C d"],
    values: Float[Array, "h C d"],
    key_positions: Int[Array, " C"],
    ancestry: Ancestry,
) -> Float[Array, "H n d"]:
    positions, window, capacity = heads.mask.queries.positions, heads.mask.reach.window, len(key_positions)
    # An accelerator would wait for the host at each turn of a loop whose length it does not know.
    size = KEYS_AT_ONCE if platform().is_cpu else min(capacity, _KEYS_AT_ONCE_ON_ACCELERATORS)
    turns = ceil_div(ancestry.most_in_cache if platform().is_cpu else capacity, size)
    queries = heads.scale * heads.queries

    def over(keys: Array, values: Array, key_positions: Array, visible: Bool[Array, "n m"]) -> PartialSoftmax:
        if window is not None:
            visible &= positions[:, None] - key_positions <= window
        scores = grouped_product(queries, keys.mT, heads.arithmetic) + jnp.where(visible, 0, -jnp.inf)
        return partial_softmax(scores, values, heads.arithmetic)

    def add_cached(step: Array, so_far: PartialSoftmax) -> PartialSoftmax:
        def stretch(x: Array, axis: int) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, step * size, size, axis)

        visible = step * size + jnp.arange(size) < ancestry.in_cache[:, None]
        return merged(so_far, over(stretch(keys, 1), stretch(values, 1), stretch(key_positions, 0), visible))

    own = over(heads.keys, heads.values, positions, ancestry.among_new)
    _, total, context = jax.lax.fori_loop(0, turns, add_cached, own)
    return context / total
