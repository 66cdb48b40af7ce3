"""Gated DeltaNet (Yang et al. 2025), which keeps a state of fixed size in the place of attention's keys."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxplain.models.arithmetic import ACTIVATIONS
from jaxplain.models.attention.heads import per_query_head
from jaxplain.models.attention.mask import Reach
from jaxplain.models.block import Branch, Places, Sizes
from jaxplain.models.branches.attention import side_by_side, split_heads
from jaxplain.models.config import Config
from jaxplain.models.layers import Linear, Norm, Weights
from jaxplain.models.recurrence import Order, Updates, previous
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps


def _order(places: Places, like: Array) -> Order:
    segments, positions, is_shown = places.mask.keys
    real = segments >= 0
    before = previous(real)
    weights = is_shown.astype(like.dtype) * (1 if places.key_weights is None else places.key_weights)
    return Order(real, real & ((before < 0) | (segments[before] != segments)), positions, weights)


class DeltaNet(Branch):
    """`into` makes the queries, keys and values, the output's gate, and each head's rate and decay."""

    prefix = "attention"

    def __init__(self, config: Config, layer: int, parts: Mapping[str, Any]) -> None:
        super().__init__(config, layer, parts)
        self.reach: Reach = Reach(causal=True)
        self.into: Linear = parts["into"]
        self.convolution: Weights = parts["convolution"]
        self.log_decay_scales: Weights = parts["log_decay_scales"]
        self.decay_biases: Weights = parts["decay_biases"]
        self.state_norm: Norm = parts["state_norm"]
        self.state_out: Linear = parts["state_out"]

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        assert (own := config.recurrence)
        values = own.value_heads * own.value_size
        return super().sizes(config) | {
            "into": ("linear", config.width, own.channels, values, own.value_heads, own.value_heads),
            "convolution": ("array", own.channels, 1, own.convolution),
            "log_decay_scales": ("array", own.value_heads),
            "decay_biases": ("array", own.value_heads),
            "state_norm": ("norm", None, own.value_size),
            "state_out": ("linear", values, config.width),
        }

    def __call__(
        self,
        x: Float[Array, "T D"],
        places: Mapping[Reach, Places],
        rules: Rules,
        taps: Taps,
        only: Int[Array, " S"] | None,
    ) -> Float[Array, "T_or_S D"]:
        own, order = rules.config.recurrence, _order(places[self.reach], x)
        assert own
        ends = np.cumsum([own.channels, own.value_heads * own.value_size, own.value_heads])
        mixed, gates, rates, decays = jnp.split(
            rules.linear(self.into, taps("attention_input", rules.layer, x)), ends, -1
        )
        convolved = rules.convolve(mixed, self.convolution.array[:, 0], order)
        activated = rules.activation(ACTIVATIONS[rules.config.activation], convolved)
        queries, keys, values = jnp.split(activated, own.key_heads * own.key_size * np.array([1, 2]), -1)
        queries, keys = (
            per_query_head(split_heads(each, own.key_size), own.value_heads) for each in (queries, keys)
        )
        log_decays = -jnp.exp(self.log_decay_scales.array) * jax.nn.softplus(decays + self.decay_biases.array)
        updates = Updates(
            queries, keys, split_heads(values, own.value_size), jax.nn.sigmoid(rates).T, log_decays.T
        )
        outputs, state = rules.recur(updates, order)
        taps.record("carried", rules.layer, (mixed, state))
        if only is not None:
            outputs, gates, rules = outputs[:, only], gates[only], rules.at_readouts()
        outputs = side_by_side(rules.norm(self.state_norm, outputs))
        return rules.linear(self.state_out, rules.gate(rules.activation(jax.nn.silu, gates), outputs))
