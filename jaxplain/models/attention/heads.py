"""The queries, keys and values of a block, from which any part of its attention matrix follows."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxplain.models.arithmetic import product
from jaxplain.models.attention.mask import Mask


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Heads:
    """All of a block's attention, or one tile of it."""

    queries: Float[Array, "H n d"]
    keys: Float[Array, "H m d"]
    values: Float[Array, "H m d"]
    offset_bias: Float[Array, "H 2R+1"] | None  # added to a score, for the offsets -R to R and beyond
    mask: Mask
    scale: float = field(metadata={"static": True})
    dtype: str = field(metadata={"static": True})

    def at(self, places: Int[Array, " n"]) -> Self:
        """For some of the queries."""
        return replace(self, queries=self.queries[:, places], mask=self.mask.at(places))

    @property
    def products(self) -> Float[Array, "H n m"]:
        return product(self.scale * self.queries, self.keys.mT, self.dtype)

    @property
    def scores(self) -> Float[Array, "H n m"]:
        """-inf at hidden keys."""
        scores = self.products + jnp.where(self.mask.visible, 0, -jnp.inf)
        if self.offset_bias is None:
            return scores
        farthest = self.offset_bias.shape[-1] // 2
        return scores + self.offset_bias[:, farthest + self.mask.offsets.clip(-farthest, farthest)]

    def weights(self) -> Float[Array, "H n T"]:
        """The attention matrix A, whole."""
        return jax.nn.softmax(
            replace(self, mask=self.mask.whole()).scores if self.mask.tiling else self.scores
        )

    def against_values(self, x: Float[Array, "H n d"]) -> Float[Array, "H n m"]:
        """x·Vᵀ."""
        return product(x, self.values.mT, self.dtype)

    def onto_queries(self, matrix: Float[Array, "H n m"], x: Float[Array, "H m c"]) -> Float[Array, "H n c"]:
        """M·x."""
        return product(matrix, x, self.dtype)

    def onto_keys(self, matrix: Float[Array, "H n m"], x: Float[Array, "H n c"]) -> Float[Array, "H c m"]:
        """xᵀ·M."""
        # Without the barrier XLA folds the transpose into the product, and on a CPU takes a slower kernel.
        return product(jax.lax.optimization_barrier(x.mT), matrix, self.dtype)
