"""The queries, keys and values of a block, from which any part of its attention matrix follows."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxplain.arrays import entry
from jaxplain.models.arithmetic import product
from jaxplain.models.attention.mask import Mask
from jaxplain.models.attention.offsets import OffsetTerms


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Heads:
    """All of a block's attention, or one tile of it."""

    queries: Float[Array, "H n d"]
    keys: Float[Array, "H m d"]
    values: Float[Array, "H m d"]
    by_offset: OffsetTerms
    mask: Mask
    scale: float = field(metadata={"static": True})
    dtype: str = field(metadata={"static": True})
    key_bias: Float[Array, "H 1 m"] | None = None  # added to every query's score

    def at(self, places: Int[Array, " n"]) -> Self:
        """For some of the queries."""
        queries, by_query = entry((self.queries, self.by_offset.by_query), (slice(None), places))
        by_offset = replace(self.by_offset, by_query=by_query)
        return replace(self, queries=queries, by_offset=by_offset, mask=self.mask.at(places))

    @property
    def products(self) -> Float[Array, "H n m"]:
        return product(self.scale * self.queries, self.keys.mT, self.dtype)

    @property
    def scores(self) -> Float[Array, "H n m"]:
        """-inf at hidden keys."""
        scores = self.by_offset.added_to(self.products, self.mask)
        scores = scores if self.key_bias is None else scores + self.key_bias
        return scores + jnp.where(self.mask.visible, 0, -jnp.inf)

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
