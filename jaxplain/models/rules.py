"""The operations that the model is written in. Subclasses change only how they pass values back."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import wraps
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxplain.basics.errors import Unsupported
from jaxplain.basics.platforms import platform
from jaxplain.models.arithmetic import Activation, frozen_product, left_product, product, standardised
from jaxplain.models.attention.attending import attend
from jaxplain.models.attention.heads import Heads
from jaxplain.models.attention.softmax import Attended
from jaxplain.models.config import Config
from jaxplain.models.grouped import product_by_group
from jaxplain.models.layers import Linear, Norm, Stack, value
from jaxplain.models.quantised import quantised_product
from jaxplain.models.recurrence import Order, Recurred, Updates, convolved, delta_rule

Operation = TypeVar("Operation", bound=Callable[..., Any])


def operation(ordinary: Operation) -> Operation:
    """A rule set must override it or list it as `ordinary`, since a wrong rule gives plausible scores."""
    name = ordinary.__name__

    @wraps(ordinary)
    def if_stated(rules: "Rules", *arguments: Any) -> Any:
        is_inherited = getattr(type(rules), name) is if_stated
        if is_inherited and rules.ordinary is not None and name not in rules.ordinary:
            raise Unsupported(
                f"{rules.config.name} uses the operation {name!r}, for which {type(rules).__name__} states "
                "no rule. Choose another method."
            )
        return ordinary(rules, *arguments)

    return cast(Operation, if_stated)


class Lent(NamedTuple):
    """What a block reads beside the residual stream."""

    token_input: Float[Array, "n P"] | None = None
    keys_and_values: tuple[Float[Array, "h T d"], Float[Array, "h T d"]] | None = None
    encoded: Float[Array, "E D"] | None = None  # an encoder's output

    def at(self, places: Int[Array, " S"]) -> "Lent":
        return self if self.token_input is None else self._replace(token_input=self.token_input[places])


@dataclass(frozen=True)
class Rules:
    """Ordinary arithmetic. The model keeps `layer`, `membership` and `lent` up to date as it goes.

    Methods that ask for equal rule sets share one pass.
    """

    varies_by_block: ClassVar[bool] = False  # if not, `layer` may be that of an earlier, similar block
    ordinary: ClassVar[tuple[str, ...] | None] = None  # the operations that it leaves as they are; or all

    config: Config
    _: KW_ONLY
    layer: int = -1  # -1 in the embeddings, and `config.layers` in the head
    membership: Bool[Array, "S n"] | None = None  # the text of each vector now in flight
    lent: Lent = Lent()

    def __init_subclass__(cls) -> None:
        if cls.ordinary is None and "ordinary" not in vars(cls):
            cls.ordinary = ()  # a subclass inherits a list of names, but never "all"

    @property
    def in_head(self) -> bool:
        return self.layer == self.config.layers

    @property
    def _keeps_bfloat16(self) -> bool:
        """Whether a product's result is rounded too. That halves an accelerator's traffic, and would slow a CPU."""
        return self.config.dtype == "bfloat16" and not (self.in_head or platform().is_cpu)

    def in_block(self, layer: int) -> Self:
        return replace(self, layer=layer, config=self.config.for_block(layer))

    def at_readouts(self) -> Self:
        """For one vector a text."""
        assert self.membership is not None
        return replace(self, membership=jnp.eye(len(self.membership), dtype=bool))

    @operation
    def linear(self, layer: Linear, x: Float[Array, "n in"]) -> Float[Array, "n out"]:
        (kernel, bias), arithmetic = layer.arrays, self.config.arithmetic
        kept = jnp.bfloat16 if self._keeps_bfloat16 else jnp.float32
        if arithmetic == "rounded" and layer.rounded is not None:
            kernel, transposed = layer.rounded
            return frozen_product(x, kernel, kernel.T if transposed is None else transposed, kept) + bias
        if layer.steps is not None:
            return quantised_product(x, value(layer.kernel), value(layer.steps), arithmetic) + bias
        if layer.transposed is not None:
            return left_product(x, layer.transposed, kernel) + bias
        return product(x, kernel, arithmetic, kept) + bias

    @operation
    def attend(self, heads: Heads, probe: Float[Array, "H T"] | None) -> Attended:
        """A backward rule may send the `probe` column sums that it gathers on its way."""
        return attend(heads)

    @operation
    def route(self, logits: Float[Array, "n E"], chosen: Int[Array, "n K"]) -> Float[Array, "n K"]:
        """The weights of each token's experts."""
        assert self.config.routing
        if self.config.routing.normalises:
            return jax.nn.softmax(jnp.take_along_axis(logits, chosen, -1))
        return jnp.take_along_axis(jax.nn.softmax(logits), chosen, -1)

    @operation
    def experts(
        self, stack: Stack, x: Float[Array, "n K in"], chosen: Int[Array, "n K"]
    ) -> Float[Array, "n K out"]:
        flat = product_by_group(
            jax.lax.collapse(x, 0, 2), value(stack.kernel), chosen.ravel(), self.config.arithmetic
        )
        results = flat.reshape(*chosen.shape, -1)
        return (
            results if stack.steps is None else results * jnp.take(value(stack.steps), chosen, 0, mode="clip")
        )

    @operation
    def convolve(
        self, x: Float[Array, "T C"], kernel: Float[Array, "C K"], order: Order
    ) -> Float[Array, "T C"]:
        return convolved(x, kernel, order)

    @operation
    def recur(self, updates: Updates, order: Order) -> Recurred:
        return delta_rule(updates, order, self.config)

    @operation
    def sigmoid_gate(self, z: Float[Array, "n #I"], x: Float[Array, "n I"]) -> Float[Array, "n I"]:
        return jax.nn.sigmoid(z) * x

    @operation
    def add(self, branch: Float[Array, "n D"], skip: Float[Array, "n D"], ends_block: bool) -> Array:
        return branch + skip

    @operation
    def norm(self, layer: Norm, x: Float[Array, "n D"]) -> Float[Array, "n D"]:
        scale, bias = layer.arrays
        return standardised(x, layer.epsilon, layer.centres) * scale + bias

    @operation
    def activation(self, function: Activation, z: Float[Array, "n I"]) -> Float[Array, "n I"]:
        return function(z)

    @operation
    def gate(self, gate: Float[Array, "n I"], x: Float[Array, "n I"]) -> Float[Array, "n I"]:
        return gate * x

    @operation
    def match(self, a: Float[Array, "n E"], b: Float[Array, "n E"]) -> Float[Array, "n E"]:
        """A product in which neither factor is the gate: that of two texts' embeddings."""
        return self.gate(a, b)

    @operation
    def mix(self, function: Callable[..., Array], x: Array, *constants: Array) -> Array:
        """A linear map of x that has no weights, such as a rotation or a mean."""
        return function(x, *constants)

    def fork(self, x: Float[Array, "n D"]) -> Float[Array, "n D"]:
        """Marks a value that is about to be used more than once."""
        return x

    def context(self, x: Float[Array, "H n d"]) -> Float[Array, "H n d"]:
        """Marks the heads' outputs."""
        return x

    def readout(self, x: Float[Array, "n D"]) -> Float[Array, "n D"]:
        """Marks the vectors that enter the head."""
        return x


def normed(norm: Norm | None, x: Float[Array, "... D"], rules: Rules) -> Float[Array, "... D"]:
    return x if norm is None else rules.norm(norm, x)


def scaled(x: Float[Array, "n D"], factor: float, rules: Rules) -> Float[Array, "n D"]:
    return x if factor == 1 else rules.mix(lambda x: factor * x, x)
