"""What a pass can see and disturb inside the model."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

Kind = Literal[
    "hidden",
    "attention_input",
    "values",
    "heads",
    "attended",
    "context",
    "column_sums",
    "preactivation",
    "neurons",
    "fed_forward",
    "embeddings",
    "embedded",
    "routing",
    "carried",
]
Site = tuple[Kind, int]
Value = TypeVar("Value")


@jax.tree_util.register_dataclass
@dataclass(eq=False)
class Taps:
    """Records the value at each site and adds its probe there: a zero to differentiate by.

    A patch is a weight, and another value towards which it moves the site's own.
    """

    probes: dict[Site, Array] = field(default_factory=dict)
    dropout_key: PRNGKeyArray | None = None
    patches: dict[Site, tuple[Array, Array]] = field(default_factory=dict)
    seen: dict[Site, Any] = field(default_factory=dict)

    def record(self, kind: Kind, layer: int, x: Value) -> Value:
        self.seen[kind, layer] = x
        return x

    def __call__(self, kind: Kind, layer: int, x: Array) -> Array:
        if (kind, layer) in self.patches:
            weight, other = self.patches[kind, layer]
            x = (1 - weight) * x + weight * other
        self.record(kind, layer, x)
        return x + self.probes[kind, layer] if (kind, layer) in self.probes else x

    def renumbered(self, layer: int, number: int) -> "Taps":
        """Those inside one block, as if it were another."""

        def inside(sites: dict[Site, Value]) -> dict[Site, Value]:
            return {
                (kind, number): own for (kind, at), own in sites.items() if at == layer and kind != "hidden"
            }

        return Taps(inside(self.probes), self.dropout_key, inside(self.patches))

    def take_over(self, inner: "Taps", layer: int) -> None:
        """What `renumbered` taps have seen, and where their dropout has got to."""
        self.seen |= {(kind, layer): own for (kind, _), own in inner.seen.items()}
        self.dropout_key = inner.dropout_key

    def drops(self, rate: float) -> bool:
        return self.dropout_key is not None and rate > 0

    def dropout(self, x: Array, rate: float) -> Array:
        if not self.drops(rate):
            return x
        assert self.dropout_key is not None
        self.dropout_key, key = jax.random.split(self.dropout_key)
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)
