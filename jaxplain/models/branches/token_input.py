"""Gemma 4's further way in for a token: an embedding for each block, which the residual stream gates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxtyping import Array, Float

from jaxplain.models.arithmetic import ACTIVATIONS
from jaxplain.models.block import Branch, Sizes
from jaxplain.models.config import Config
from jaxplain.models.layers import Linear
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps


class TokenInput(Branch):
    prefix = "token"

    def __init__(self, config: Config, layer: int, parts: Mapping[str, Any]) -> None:
        super().__init__(config, layer, parts)
        self.token_gate: Linear = parts["token_gate"]
        self.token_out: Linear = parts["token_out"]

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        return super().sizes(config) | {
            "token_gate": ("linear", config.width, config.token_input_width),
            "token_out": ("linear", config.token_input_width, config.width),
        }

    def __call__(
        self, x: Float[Array, "n D"], places: object, rules: Rules, taps: Taps, only: object
    ) -> Float[Array, "n D"]:
        assert rules.lent.token_input is not None
        # A rule that knows a block's activation by its layer means that of the feed-forward network.
        gate = replace(rules, layer=-1).activation(
            ACTIVATIONS[rules.config.activation], rules.linear(self.token_gate, x)
        )
        return rules.linear(self.token_out, rules.gate(gate, rules.lent.token_input))
