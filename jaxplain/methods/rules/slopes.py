"""Rule sets that keep the gradient's form and change some of its slopes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxplain.basics.arrays import negative, positive, ratio
from jaxplain.methods.rules.backward import on_the_way_back, unchanged, with_backward
from jaxplain.methods.rules.gradient import GradientRules
from jaxplain.models.arithmetic import Activation, centred, inverse_deviation
from jaxplain.models.attention.attending import attend
from jaxplain.models.attention.backward import through_attention
from jaxplain.models.attention.heads import Heads
from jaxplain.models.attention.softmax import Attended
from jaxplain.models.layers import Linear, Norm
from jaxplain.models.recurrence import Order, Recurred, Updates
from jaxplain.models.rules import Rules

_GIM_TEMPERATURE = 2


@dataclass(frozen=True)
class _SecantRules(GradientRules):
    """A norm's divisor is a constant, and an activation is the line through the origin."""

    ordinary: ClassVar[tuple[str, ...]] = ("linear", "add", "mix", "match", "route", "experts", "convolve")

    offset: float = 1e-10

    def norm(self, layer: Norm, x: Array) -> Array:
        def backward(gradient: Array, _: Array, x: Array, layer: Norm) -> tuple[Array]:
            return (
                centred(gradient * layer.arrays[0], layer.centres)
                * inverse_deviation(x, layer.epsilon, layer.centres),
            )

        return with_backward(lambda x, layer: Rules.norm(self, layer, x), backward)(x, layer)

    def activation(self, function: Activation, z: Array) -> Array:
        return with_backward(function, lambda gradient, out, z: (gradient * ratio(out, z + self.offset),))(z)

    def sigmoid_gate(self, z: Array, x: Array) -> Array:
        """A sigmoid has no line through the origin, so the gate is a constant (Arras et al. 2017)."""
        return Rules(self.config).sigmoid_gate(_scaled_back(z, 0), x)

    def recur(self, updates: Updates, order: Order) -> Recurred:
        """The outputs are linear in the values. A key acts in any number of factors, and so has no fixed share."""
        held = _scaled_back(updates, 0)._replace(values=updates.values)
        return Rules(self.config).recur(held, order)


def _scaled_back(arrays: PyTree, factor: float) -> PyTree:
    """The arrays themselves, which pass back this factor of their gradient."""

    def scaled(gradient: Array, _: Array) -> Array | None:
        return factor * gradient if factor else None

    return jax.tree.map(lambda x: on_the_way_back(x, scaled), arrays)


def _shared_evenly(heads: Heads) -> Heads:
    """The queries and keys lie behind two products. The values and the scores' other terms lie behind one."""
    queries, keys = _scaled_back((heads.queries, heads.keys), 1 / 4)
    values, by_offset, key_bias = _scaled_back((heads.values, heads.by_offset, heads.key_bias), 1 / 2)
    return replace(heads, queries=queries, keys=keys, values=values, by_offset=by_offset, key_bias=key_bias)


class AttnLRPRules(_SecantRules):
    """Achtibat et al. (2024): each factor of a product of activations gets half."""

    def attend(self, heads: Heads, probe: Array | None) -> Attended:
        return super().attend(_shared_evenly(heads), probe)

    def gate(self, gate: Array, x: Array) -> Array:
        return _scaled_back(gate * x, 1 / 2)


class GIMRules(AttnLRPRules):
    """Edin et al. (2025): as AttnLRP, but an activation keeps its slope, and the softmax has a softer one's."""

    def activation(self, function: Activation, z: Array) -> Array:
        return function(z)

    def attend(self, heads: Heads, probe: Array | None) -> Attended:
        return with_backward(lambda heads, _: attend(heads), _through_softer_softmax)(
            _shared_evenly(heads), probe
        )


def _through_softer_softmax(
    incoming: Attended, attended: Attended, heads: Heads, probe: Array | None
) -> tuple[Heads, Array | None]:
    """The values get their gradient. The scores get that of softmax(scores / T) by its argument."""
    true, sums = through_attention(heads, attended, incoming.context)
    terms = heads.queries, heads.by_offset, heads.key_bias
    queries, by_offset, key_bias = jax.tree.map(lambda x: x / _GIM_TEMPERATURE, terms)
    softer = replace(heads, queries=queries, by_offset=by_offset, key_bias=key_bias)
    sent, _ = through_attention(softer, attend(softer), incoming.context)
    return replace(
        sent, keys=_GIM_TEMPERATURE * sent.keys, values=true.values
    ), None if probe is None else sums


class RelevancePatchingRules(_SecantRules):
    """Jafari et al. (2025): attention keeps its gradient, since a patch also acts through queries and keys."""

    ordinary = (*_SecantRules.ordinary, "attend")

    def gate(self, gate: Array, x: Array) -> Array:
        return _scaled_back(gate * x, 1 / 2)


class ConservativeRules(_SecantRules):
    """Ali et al. (2022): attention and gates are constants."""

    def attend(self, heads: Heads, probe: Array | None) -> Attended:
        queries, keys, by_offset = _scaled_back((heads.queries, heads.keys, heads.by_offset), 0)
        return super().attend(replace(heads, queries=queries, keys=keys, by_offset=by_offset), probe)

    def gate(self, gate: Array, x: Array) -> Array:
        return _scaled_back(gate, 0) * x

    def match(self, a: Array, b: Array) -> Array:
        return _scaled_back(a * b, 1 / 2)


class LibraRules(ConservativeRules):
    """Mehri et al. (2025): attention is a constant, and each factor of a gate gets half."""

    def gate(self, gate: Array, x: Array) -> Array:
        return _scaled_back(gate * x, 1 / 2)


RuleName = Literal["gradient", "cp", "attn_lrp", "gim", "libra"]
NAMED_RULES: dict[RuleName, type[GradientRules]] = {
    "gradient": GradientRules,
    "cp": ConservativeRules,
    "attn_lrp": AttnLRPRules,
    "gim": GIMRules,
    "libra": LibraRules,
}


@dataclass(frozen=True, kw_only=True)
class RescaleRules(GradientRules):
    """DeepLIFT: an activation's slope is that of the line to its value in a baseline's pass."""

    varies_by_block = True
    ordinary = ("linear", "attend", "add", "norm", "gate", "match", "mix")

    baselines: Mapping[int, Float[Array, "n I"]]  # pre-activations, for the layers to rescale

    def activation(self, function: Activation, z: Array) -> Array:
        if self.layer not in self.baselines:
            return function(z)

        def backward(gradient: Array, out: Array, z: Array, baseline: Array) -> tuple[Array]:
            # Below this gap the difference of two activations is mostly rounding error.
            close = abs(z - baseline) < (1e-10 if z.dtype == jnp.float64 else 1e-4)
            secant = (out - function(baseline)) / jnp.where(close, 1, z - baseline)
            tangent = jax.jvp(function, (z,), (jnp.ones_like(z),))[1]
            return (gradient * jnp.where(close, tangent, secant),)

        return with_backward(lambda z, _: function(z), backward)(z, self.baselines[self.layer])


class WuOngRules(GradientRules):
    """Wu and Ong's (2021) rule in the head. In the blocks their code reduces to the plain gradient."""

    ordinary = (
        "attend",
        "add",
        "norm",
        "gate",
        "match",
        "mix",
        "route",
        "experts",
        "convolve",
        "recur",
        "sigmoid_gate",
    )

    def linear(self, layer: Linear, x: Array) -> Array:
        if not self.in_head:
            return super().linear(layer, x)

        def backward(relevance: Array, _: Array, x: Array, layer: Linear) -> tuple[Array]:
            (w, b), epsilon = layer.arrays, 1e-7
            activating = (relevance / (x @ positive(w) + positive(b) + epsilon)) @ positive(w).T
            inhibiting = (relevance / (x @ negative(w) + negative(b) - epsilon)) @ negative(w).T
            size = abs(x * (activating + inhibiting) / 2)
            total = relevance.sum(-1, keepdims=True)
            return (size * (total + epsilon) / (size.sum(-1, keepdims=True) + epsilon),)

        return with_backward(lambda x, layer: Rules.linear(self, layer, x), backward)(x, layer)

    def activation(self, function: Activation, z: Array) -> Array:
        return unchanged(function, z) if self.in_head else function(z)
