"""Many variants of a row, a few at a time, and random draws that do not depend on the batch."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxplain.models.row import Row

_MOST_TOKENS = 16384
QUERIES_AT_ONCE = 128  # where a formula needs whole rows of a [T, T] matrix


def tokens_at_once() -> int:
    """How many tokens make a step that keeps the device busy: on an accelerator, about 512 for each GB."""
    if jax.default_backend() == "cpu":
        return 384
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 16 << 30)
    return min(1 << round(math.log2(memory / 2**21)), _MOST_TOKENS)


def variants_at_once(rows: Row) -> int:
    return max(1, tokens_at_once() // rows.segments.size)


def _chunks(count: int, at_once: int) -> Int[Array, "chunks size"]:
    """0, 1, 2, ... in equal chunks of about `at_once`, which run past `count` as little as they can."""
    sizes = range(at_once + at_once // 4, at_once * 3 // 4, -1)
    size = count if count <= sizes[0] else min(sizes, key=lambda size: -count % size)
    return jnp.arange(-(-count // size) * size).reshape(-1, size)


def map_over(function: Callable[[Int[Array, ""]], Any], count: int, at_once: int) -> Any:
    """`function(i)` for i below `count`, stacked."""
    results = jax.lax.map(jax.checkpoint(jax.vmap(function)), jnp.minimum(_chunks(count, at_once), count - 1))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)


def map_onto(function: Callable[[Int[Array, ""]], Array], old: Array, at_once: int) -> Array:
    """As `map_over`, written over a copy of `old`.

    XLA makes a program's fresh arrays at its start, all together, but this copy only once `old` is ready.
    """
    chunk = jax.checkpoint(jax.vmap(lambda i: function(jnp.minimum(i, len(old) - 1))))

    def write(results: Array, indices: Int[Array, " size"]) -> tuple[Array, None]:
        return results.at[indices].set(chunk(indices), mode="drop", unique_indices=True), None

    return jax.lax.scan(write, old, _chunks(len(old), at_once))[0]


def sum_over(function: Callable[[Int[Array, ""]], Array], count: int, at_once: int, like: Array) -> Array:
    """The sum of `function(i)` for i below `count`, in memory that does not grow with `count`."""

    @jax.checkpoint
    def chunk_sum(indices: Int[Array, " size"]) -> Array:
        return jax.vmap(lambda i: jnp.where(i < count, function(jnp.minimum(i, count - 1)), 0))(indices).sum(
            0
        )

    return jax.lax.scan(
        lambda total, indices: (total + chunk_sum(indices), None),
        jnp.zeros_like(like),
        _chunks(count, at_once),
    )[0]


def _scrambled(x: Array) -> Array:
    """MurmurHash3's finishing step."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def token_keys(
    row: Row, key: PRNGKeyArray | None, sample: Int[Array, ""] | int, same_within_text: bool = False
) -> PRNGKeyArray:
    """A key for each token, from `key`, its text's ids, the sample's number and its place in the text."""
    ids = jnp.zeros_like(row.positions) if row.input_ids is None else row.input_ids
    places = row.positions.astype(jnp.uint32)
    text = row.total(_scrambled(_scrambled(places + 1) + ids.astype(jnp.uint32)))
    key = jax.random.fold_in(jax.random.key(0) if key is None else key, sample)
    return jax.vmap(lambda text, place: jax.random.fold_in(jax.random.fold_in(key, text), place))(
        text, 0 * places if same_within_text else places
    )


def uniform(keys: PRNGKeyArray) -> Float[Array, " T"]:
    # Always float32, so that a draw does not depend on the model's dtype.
    return jax.vmap(lambda key: jax.random.uniform(key, dtype=jnp.float32))(keys)
