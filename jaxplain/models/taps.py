"""What a pass can see and disturb inside the model."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxplain.models.recomputing import recomputed

Kind = Literal[
    "hidden", "values", "heads", "attended", "context", "column_sums", "preactivation", "embeddings"
]
Site = tuple[Kind, int]
Value = TypeVar("Value")


class Taps:
    """Records the value at each site and adds its probe there: a zero to differentiate by."""

    def __init__(
        self, probes: Mapping[Site, Array] | None = None, dropout_key: PRNGKeyArray | None = None
    ) -> None:
        self.probes = probes or {}
        self.seen: dict[Site, Any] = {}
        self._key = dropout_key

    def record(self, kind: Kind, layer: int, x: Value) -> Value:
        self.seen[kind, layer] = x
        return x

    def __call__(self, kind: Kind, layer: int, x: Array) -> Array:
        self.record(kind, layer, x)
        return x + self.probes[kind, layer] if (kind, layer) in self.probes else x

    def recomputing(self, part: Callable[..., Array], x: Array) -> Array:
        """`part(x, taps=self)`, of which a backward pass keeps only the input."""

        def run(x: Array) -> tuple[Array, tuple[dict[Site, Any], PRNGKeyArray | None]]:
            own = Taps(self.probes, self._key)
            return part(x, taps=own), (own.seen, own._key)

        x, (seen, self._key) = recomputed(run, x)
        self.seen |= seen
        return x

    def drops(self, rate: float) -> bool:
        return self._key is not None and rate > 0

    def dropout(self, x: Array, rate: float) -> Array:
        if not self.drops(rate):
            return x
        assert self._key is not None
        self._key, key = jax.random.split(self._key)
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)
