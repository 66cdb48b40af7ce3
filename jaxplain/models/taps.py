"""What a pass can see and disturb inside the model."""

from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

Kind = Literal["hidden", "attention", "values", "preactivation"]
Site = tuple[Kind, int]


class Taps:
    """Records the value at each site and adds its probe there: a zero to differentiate by."""

    def __init__(
        self, probes: Mapping[Site, Array] | None = None, dropout_key: PRNGKeyArray | None = None
    ) -> None:
        self.probes = probes or {}
        self.seen: dict[Site, Array] = {}
        self._key = dropout_key

    def __call__(self, kind: Kind, layer: int, x: Array) -> Array:
        self.seen[kind, layer] = x
        return x + self.probes[kind, layer] if (kind, layer) in self.probes else x

    def dropout(self, x: Array, rate: float) -> Array:
        if self._key is None or rate == 0:
            return x
        self._key, key = jax.random.split(self._key)
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)
