"""How a row's attention matrix is cut into tiles."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from jaxplain.models.config import Config


@dataclass(frozen=True)
class Grid:
    count: int  # tiles along each side
    size: int  # tokens along a tile's side
    heads: int  # in one tile

    @classmethod
    def for_row(cls, width: int, config: Config) -> Self | None:
        """None for a row so short that keeping its whole matrix is faster."""
        if jax.default_backend() == "cpu":
            # Smaller products run on one core, and larger tiles leave the cache.
            longest_dense, largest_tile, alignment, most_heads = 256, 512, 16, 4
        else:
            longest_dense, largest_tile, alignment, most_heads = 1024, 1024, 128, config.heads
        heads = max(count for count in range(1, most_heads + 1) if config.heads % count == 0)
        if config.tile is not None:
            return cls(ceil_div(width, config.tile), config.tile, heads) if width > config.tile else None
        if width <= longest_dense:
            return None
        count = ceil_div(width, largest_tile)
        return cls(count, alignment * ceil_div(width, count * alignment), heads)

    def cut(self, x: Shaped[Array, "..."], axis: int, fill: int = 0) -> Shaped[Array, "count ..."]:
        """The tokens' `axis` in pieces, stacked in front. The last piece is filled up."""
        padding = [(0, 0)] * x.ndim
        padding[axis] = 0, self.count * self.size - x.shape[axis]
        x = jnp.pad(x, padding, constant_values=fill)
        return jnp.moveaxis(x.reshape(*x.shape[:axis], self.count, self.size, *x.shape[axis + 1 :]), axis, 0)

    def joined(self, pieces: Shaped[Array, "count ..."], axis: int, tokens: int) -> Shaped[Array, "..."]:
        """The inverse of `cut`."""
        x = jnp.moveaxis(pieces, 0, axis)
        x = x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])
        return jax.lax.slice_in_dim(x, 0, tokens, axis=axis)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
