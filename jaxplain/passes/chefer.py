"""Relevance rules of Chefer, Gur and Wolf (2021), and Mask-LRP's changes to them."""

from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxplain.models.arithmetic import Activation
from jaxplain.models.layers import Linear, Norm
from jaxplain.models.row import same_segment, segment_total
from jaxplain.models.rules import Rules
from jaxplain.passes.backward import on_the_way_back, unchanged, with_backward
from jaxplain.passes.numerics import negative, positive

RuleSet = Literal["chefer", "plain"]
ProjectionRule = Literal["alpha_beta", "conv1d"]
QASeed = Literal["position", "broadcast"]
OFFSET = 1e-9


def divide(a: Array, b: Array) -> Array:
    """The authors' safe division. Its offset has no sign."""
    shifted = jnp.where(b + OFFSET == 0, OFFSET, b + OFFSET)
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, shifted))


def _total(x: Float[Array, "*H n k"], segments: Int[Array, " n"]) -> Float[Array, "n 1"]:
    """The sum over the whole tensor of one text, at each of its tokens."""
    return segment_total(x.sum(-1).reshape(-1, len(segments)).sum(0), segments)[:, None]


def _clone(relevance: Array, x: Array) -> Array:
    return x * divide(relevance, x)


@dataclass(frozen=True, eq=False)
class CheferRules(Rules):
    alpha: float = 1.0
    rule_set: RuleSet = "chefer"
    projection_rule: ProjectionRule = "alpha_beta"
    qa_seed: QASeed = "position"

    def linear(self, layer: Linear, x: Array) -> Array:
        kernel, bias = layer.arrays
        if self.projection_rule == "alpha_beta" or self.in_head:
            return with_backward(jnp.matmul, self._alpha_beta)(x, kernel) + bias
        z = with_backward(jnp.matmul, lambda r, z, x, w: (0.5 * x * (divide(r, z) @ w.T),))(x, kernel)
        return self.add(z, jnp.broadcast_to(bias, z.shape))

    def _alpha_beta(self, relevance: Array, z: Array, x: Array, w: Array) -> tuple[Array]:
        activating = self.alpha * self._contributions(+1, relevance, z, x, w)
        if self.alpha == 1:
            return (activating,)
        return (activating - (self.alpha - 1) * self._contributions(-1, relevance, z, x, w),)

    def _contributions(self, sign: int, relevance: Array, z: Array, x: Array, w: Array) -> Array:
        """Relevance shared among the products x[i] w[i, j] that have this sign."""
        if self.rule_set == "chefer" and not self.in_head:
            # x⁺W⁺ + x⁻W⁻ = (xW + |x||W|) / 2, and xW is known: three products instead of four.
            y = divide(relevance, (z + sign * abs(x) @ abs(w)) / 2)
            return (x * (y @ w.T) + sign * abs(x) * (y @ abs(w).T)) / 2
        # The head goes the long way, where a class with no positive product gives exactly 0.
        pairs = list(zip((positive(x), negative(x)), (positive(w), negative(w))[::sign], strict=True))
        sums = [x @ w for x, w in pairs]
        if self.rule_set == "chefer":
            sums = [sums[0] + sums[1]] * 2
        first, second = (x * (divide(relevance, s) @ w.T) for (x, w), s in zip(pairs, sums, strict=True))
        return first + second

    def add(self, branch: Array, skip: Array, ends_block: bool = False) -> Array:
        # A broadcast seed is on every row, while its total stays that of one row.
        one_row = self.qa_seed == "broadcast" and ends_block and self.layer == self.config.layers - 1
        return with_backward(
            lambda a, b, _: a + b, lambda r, _, a, b, segments: self._split(r, a, b, segments, one_row)
        )(branch, skip, self.segments)

    def _split(
        self, relevance: Array, a: Array, b: Array, segments: Array, one_row: bool = False
    ) -> tuple[Array, Array]:
        y = divide(relevance, a + b)
        to_a, to_b = a * y, b * y
        if self.rule_set == "plain":
            return to_a, to_b
        sum_a, sum_b, whole = (_total(x, segments) for x in (to_a, to_b, relevance))
        if one_row:
            whole /= jnp.maximum(same_segment(segments).sum(-1, keepdims=True), 1)
        size = abs(sum_a) + abs(sum_b)
        return (
            to_a * divide(divide(abs(sum_a), size) * whole, sum_a),
            to_b * divide(divide(abs(sum_b), size) * whole, sum_b),
        )

    def matmul(self, a: Array, b: Array, scale: float = 1) -> Array:
        def halves(relevance: Array, z: Array, a: Array, b: Array) -> tuple[Array, Array]:
            y = divide(relevance, z / scale)
            return 0.5 * a * (y @ b.mT), 0.5 * b * (a.mT @ y)

        return with_backward(lambda a, b: (scale * a) @ b, halves)(a, b)

    def softmax(self, scores: Array, visible: Bool[Array, "T T"]) -> Array:
        def through_mask(
            relevance: Array, _: Array, scores: Array, __: Array, segments: Array
        ) -> tuple[Array]:
            relevance, _ = self._split(relevance, scores, jnp.zeros_like(scores), segments)
            return (_clone(relevance, scores) if self.projection_rule == "conv1d" else relevance,)

        return with_backward(lambda s, visible, _: Rules.softmax(self, s, visible), through_mask)(
            scores, visible, self.segments
        )

    def norm(self, layer: Norm, x: Array) -> Array:
        return unchanged(lambda x, layer: Rules.norm(self, layer, x), x, layer)

    def activation(self, function: Activation, z: Array) -> Array:
        return unchanged(function, z)

    def fork(self, x: Array) -> Array:
        return on_the_way_back(x, _clone)

    def readout(self, x: Array) -> Array:
        if not self.config.answers_questions:
            return self.fork(x)
        if self.qa_seed == "position":
            return x
        return on_the_way_back(x, lambda r, _, segments: same_segment(segments) @ r, self.segments)


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadMaskRules(CheferRules):
    head_mask: Float[Array, "L H"]

    @property
    def _kept(self) -> Float[Array, "H 1 1"]:
        return self.head_mask[self.layer, :, None, None]

    def _thinned(self, x: Float[Array, "H T k"]) -> Array:
        return on_the_way_back(x, lambda relevance, _, kept: kept * relevance, self._kept)


class MaskLRPCodeRules(HeadMaskRules):
    """The mask acts below the attention matrix, so it thins only what flows to earlier blocks."""

    def softmax(self, scores: Array, visible: Bool[Array, "T T"]) -> Array:
        return self._thinned(super().softmax(scores, visible))

    def mix(self, attention: Array, values: Array) -> Array:
        return super().mix(attention, self._thinned(values))


class MaskLRPPaperRules(HeadMaskRules):
    """The mask acts above the attention matrix, and the total is restored."""

    def mix(self, attention: Array, values: Array) -> Array:
        def restored(relevance: Array, _: Array, kept: Array, segments: Array) -> Array:
            return kept * relevance * divide(_total(relevance, segments), _total(kept * relevance, segments))

        return on_the_way_back(super().mix(attention, values), restored, self._kept, self.segments)
