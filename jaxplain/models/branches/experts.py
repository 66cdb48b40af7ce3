"""A mixture of experts, of which each token runs only its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxplain.models.arithmetic import ACTIVATIONS
from jaxplain.models.block import Branch, Sizes
from jaxplain.models.branches.feed_forward import FeedForward, gated_network
from jaxplain.models.config import Config
from jaxplain.models.layers import Linear, Norm, Stack, Weights
from jaxplain.models.rules import Rules, scaled
from jaxplain.models.taps import Taps


def _summed(x: Float[Array, "n K D"]) -> Float[Array, "n D"]:
    return x.sum(1)


class Experts(Branch):
    """With `shared_up`, every token also runs one expert that has a gate of its own."""

    prefix = "output"

    def __init__(self, config: Config, layer: int, parts: Mapping[str, Any]) -> None:
        super().__init__(config, layer, parts)
        self.router: Linear = parts["router"]
        self.experts_up: Stack = parts["experts_up"]
        self.experts_down: Stack = parts["experts_down"]
        self.shared_up, self.shared_down = parts.get("shared_up"), parts.get("shared_down")
        self.shared_gate = parts.get("shared_gate")

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        assert config.routing
        width, count, inner, shared = config.width, *config.routing[:3]
        return super().sizes(config) | {
            "router": ("linear", width, count),
            "experts_up": ("stack", count, 2 * inner, width),
            "experts_down": ("stack", count, width, inner),
            "shared_up": ("linear", width, shared, shared),
            "shared_down": ("linear", shared, width),
            "shared_gate": ("linear", width, 1),
        }

    def _routed(
        self, x: Float[Array, "n D"], rules: Rules, taps: Taps
    ) -> tuple[Int[Array, "n K"], Float[Array, "n K"]]:
        """Which experts a token takes has no derivative, and their weights have."""
        config = rules.config
        assert config.routing and rules.membership is not None
        logits = replace(rules, config=config.unrounded()).linear(
            self.router, x
        )  # rounding would change experts
        chosen = jax.lax.top_k(jax.lax.stop_gradient(logits), config.routing.chosen)[1]
        weights = rules.route(logits, chosen)
        chosen = jnp.where(
            rules.membership.any(0)[:, None], chosen, config.routing.experts
        )  # padding takes none
        return taps.record("routing", rules.layer, (chosen, weights))

    def _mixed(
        self, x: Float[Array, "n D"], chosen: Int[Array, "n K"], weights: Float[Array, "n K"], rules: Rules
    ) -> Float[Array, "n D"]:
        copies = jnp.broadcast_to(x[:, None], (*chosen.shape, x.shape[-1]))
        z, gated = jnp.split(rules.experts(self.experts_up, copies, chosen), 2, -1)
        inner = rules.gate(rules.activation(ACTIVATIONS[rules.config.activation], z), gated)
        # The weights come before the last product, which is linear, so that its result need not be kept.
        return rules.mix(
            _summed, rules.experts(self.experts_down, rules.gate(weights[..., None], inner), chosen)
        )

    def __call__(
        self, x: Float[Array, "n D"], places: object, rules: Rules, taps: Taps, only: object
    ) -> Float[Array, "n D"]:
        mixed = self._mixed(x, *self._routed(x, rules, taps), rules)
        if self.shared_up is None or self.shared_down is None or self.shared_gate is None:
            return mixed
        shared = gated_network(self.shared_up, self.shared_down, x, rules)
        return rules.add(mixed, rules.sigmoid_gate(rules.linear(self.shared_gate, x), shared), False)


class ExpertsBesideDense(Experts):
    """Gemma 4's: each of the two has its own norms, and the router reads the residual stream."""

    def __init__(self, config: Config, layer: int, parts: Mapping[str, Any]) -> None:
        super().__init__(config, layer, parts)
        self.norm = None
        self.up: Linear = parts["up"]
        self.down: Linear = parts["down"]
        self.dense_norm, self.dense_branch_norm = parts["dense_norm"], parts["dense_branch_norm"]
        self.experts_norm, self.experts_branch_norm = parts["experts_norm"], parts["experts_branch_norm"]
        self.router_scale: Weights = parts["router_scale"]
        self.expert_scales: Weights = parts["expert_scales"]

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        assert config.routing
        norms = "dense_norm", "dense_branch_norm", "experts_norm", "experts_branch_norm"
        sizes = (
            super().sizes(config)
            | FeedForward.sizes(config)
            | dict.fromkeys(norms, ("norm", None, config.width))
        )
        del sizes["output_norm"]
        return sizes | {
            "router_scale": ("array", config.width),
            "expert_scales": ("array", config.routing.experts),
        }

    def __call__(
        self, x: Float[Array, "n D"], places: object, rules: Rules, taps: Taps, only: object
    ) -> Float[Array, "n D"]:
        config = rules.config
        dense = gated_network(self.up, self.down, rules.norm(self.dense_norm, x), rules)
        router_norm = Norm(self.router_scale.array, None, config.epsilon, centres=False)
        chosen, weights = self._routed(
            scaled(rules.norm(router_norm, x), config.width**-0.5, rules), rules, taps
        )
        weights = rules.mix(jnp.multiply, weights, jnp.take(self.expert_scales.array, chosen, mode="clip"))
        mixed = self._mixed(rules.norm(self.experts_norm, x), chosen, weights, rules)
        return rules.add(
            rules.norm(self.dense_branch_norm, dense), rules.norm(self.experts_branch_norm, mixed), False
        )
