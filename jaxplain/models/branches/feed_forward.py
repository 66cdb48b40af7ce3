"""The feed-forward network."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplain.models.arithmetic import ACTIVATIONS
from jaxplain.models.block import Branch, Sizes
from jaxplain.models.config import Config
from jaxplain.models.layers import Linear
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps


def gated_network(up: Linear, down: Linear, x: Float[Array, "n D"], rules: Rules) -> Float[Array, "n D"]:
    """One that stands beside experts, and so has no tap."""
    z, gated = jnp.split(rules.linear(up, x), 2, -1)
    return rules.linear(down, rules.gate(rules.activation(ACTIVATIONS[rules.config.activation], z), gated))


class FeedForward(Branch):
    prefix = "output"

    def __init__(self, config: Config, layer: int, parts: Mapping[str, Any]) -> None:
        super().__init__(config, layer, parts)
        self.up: Linear = parts["up"]
        self.down: Linear = parts["down"]

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        width, inner = config.width, config.feed_forward_width
        return super().sizes(config) | {
            "up": ("linear", width, inner, inner) if config.layout.gated else ("linear", width, inner),
            "down": ("linear", inner, width),
        }

    def __call__(
        self, x: Float[Array, "n D"], places: object, rules: Rules, taps: Taps, only: object
    ) -> Float[Array, "n D"]:
        z, activation = rules.linear(self.up, x), ACTIVATIONS[rules.config.activation]
        z, gated = jnp.split(z, 2, -1) if rules.config.layout.gated else (z, None)
        z = rules.activation(activation, taps("preactivation", rules.layer, z))
        neurons = taps("neurons", rules.layer, z if gated is None else rules.gate(z, gated))
        return taps.record("fed_forward", rules.layer, rules.linear(self.down, neurons))
