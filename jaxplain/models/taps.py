"""What a pass can see and disturb inside the model."""

from collections.abc import Callable, Mapping
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxplain.models.recomputing import recomputed

Kind = Literal["hidden", "attention", "values", "preactivation", "echo"]
Site = tuple[Kind, int]


@jax.custom_vjp
def _echoed(x: Array, probe: Array) -> Array:
    """x, which a backward pass sends to the probe. It can then be read without having been kept."""
    return x


_echoed.defvjp(lambda x, _: (x, x), lambda x, incoming: (incoming, x))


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
        if kind == "attention" and ("echo", layer) in self.probes:
            x = _echoed(x, self.probes["echo", layer])
        return x + self.probes[kind, layer] if (kind, layer) in self.probes else x

    def recomputing(self, part: Callable[..., Array], x: Array) -> Array:
        """`part(x, taps=self)`, of which a backward pass keeps only the input."""

        def run(x: Array) -> tuple[Array, tuple[dict[Site, Array], PRNGKeyArray | None]]:
            own = Taps(self.probes, self._key)
            return part(x, taps=own), (own.seen, own._key)

        x, (seen, self._key) = recomputed(run, x)
        self.seen |= seen
        return x

    def dropout(self, x: Array, rate: float) -> Array:
        if self._key is None or rate == 0:
            return x
        self._key, key = jax.random.split(self._key)
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)
