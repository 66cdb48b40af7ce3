"""Terms of the attention scores that depend on the offset from a query to a key."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxplain.models.attention.mask import Mask


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OffsetTerms:
    """What each query and each key adds to a score, for each of B buckets of offsets."""

    by_query: Float[Array, "H n B"] | None = None
    by_key: Float[Array, "H B m"] | None = None
    buckets: tuple[int, ...] = field(
        default=(), metadata={"static": True}
    )  # for the offsets -R to R and beyond

    def added_to(self, scores: Float[Array, "H n m"], mask: Mask) -> Float[Array, "H n m"]:
        if not self.buckets:
            return scores
        farthest = len(self.buckets) // 2
        buckets = jnp.asarray(np.array(self.buckets, np.int32))[
            farthest + mask.offsets.clip(-farthest, farthest)
        ]
        for terms, axis in ((self.by_query, 2), (self.by_key, 1)):
            if terms is not None:
                scores += jnp.take_along_axis(terms, buckets[None], axis, mode="promise_in_bounds")
        return scores


def reachable(buckets: tuple[int, ...], longest: int) -> tuple[Int[np.ndarray, " B"], tuple[int, ...]]:
    """The rows of a table that a text of this length can read, and the buckets numbered among those."""
    middle, farthest = len(buckets) // 2, min(longest, len(buckets) // 2)
    rows, renumbered = np.unique(buckets[middle - farthest : middle + farthest + 1], return_inverse=True)
    return rows, tuple(renumbered.tolist())
