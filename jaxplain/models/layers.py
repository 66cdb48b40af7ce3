"""The parts that hold weights. A rule set does their arithmetic."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxplain.models.halved import rows_by_bits, rows_of, would_be_widened


def _optional(array: Array | None) -> nnx.Param[Any] | None:
    return None if array is None else nnx.Param(array)


class Linear(nnx.Module):
    """With `steps`, the kernel holds whole numbers of each output's step. The like holds for a table and a stack."""

    def __init__(
        self,
        kernel: Float[Array, "in out"],
        bias: Float[Array, " out"] | None,
        steps: Float[Array, " out"] | None = None,
    ) -> None:
        self.kernel, self.steps = nnx.Param(kernel), _optional(steps)
        self.bias = None if bias is None else nnx.Param(bias)
        # Only the engine's own copies of a model have these: the kernel in bfloat16, on a CPU with its
        # transpose; or for few rows its transpose.
        self.rounded: tuple[Float[Array, "in out"], Float[Array, "out in"] | None] | None = nnx.data(None)
        self.transposed: Float[Array, "out in"] | None = nnx.data(None)

    @property
    def arrays(self) -> tuple[Float[Array, "in out"], Float[Array, " out"]]:
        kernel = value(self.kernel) if self.steps is None else value(self.kernel) * value(self.steps)
        return kernel, jnp.zeros(kernel.shape[1], kernel.dtype) if self.bias is None else value(self.bias)


class Norm(nnx.Module):
    """LayerNorm, or RMSNorm where it `centres` nothing."""

    def __init__(
        self, scale: Float[Array, " D"], bias: Float[Array, " D"] | None, epsilon: float, centres: bool = True
    ) -> None:
        self.scale = nnx.Param(scale)
        self.bias = None if bias is None else nnx.Param(bias)
        self.epsilon, self.centres = epsilon, centres

    @property
    def arrays(self) -> tuple[Float[Array, " D"], Float[Array, " D"]]:
        scale = value(self.scale)
        return scale, jnp.zeros_like(scale) if self.bias is None else value(self.bias)


class Table(nnx.Module):
    def __init__(self, embedding: Float[Array, "rows D"], steps: Float[Array, " rows"] | None = None) -> None:
        self.factor = 1.0
        self.embedding, self.steps = nnx.Param(embedding), _optional(steps)

    @property
    def array(self) -> Float[Array, "rows D"]:
        return (
            value(self.embedding)
            if self.steps is None
            else value(self.embedding) * value(self.steps)[:, None]
        )

    def as_linear(self, bias: Float[Array, " rows"] | None) -> Linear:
        return Linear(value(self.embedding).T, bias, None if self.steps is None else value(self.steps))

    def __call__(self, indices: ArrayLike) -> Float[Array, "... D"]:
        table = value(self.embedding)
        rows = (rows_by_bits if would_be_widened(table) else rows_of)(table, jnp.asarray(indices))
        if self.steps is not None:
            rows *= rows_of(value(self.steps), jnp.asarray(indices))[..., None]
        return self.factor * rows.astype(jnp.promote_types(rows.dtype, jnp.float32))


class Stack(nnx.Module):
    """A matrix for each expert, laid out as checkpoints have them."""

    def __init__(self, kernel: Float[Array, "E out in"], steps: Float[Array, "E out"] | None = None) -> None:
        self.kernel, self.steps = nnx.Param(kernel), _optional(steps)

    @property
    def array(self) -> Float[Array, "E out in"]:
        return value(self.kernel) if self.steps is None else value(self.kernel) * value(self.steps)[..., None]


class Weights(nnx.Module):
    """Any other array."""

    def __init__(self, array: Float[Array, "..."]) -> None:
        self.weights = nnx.Param(array)

    @property
    def array(self) -> Float[Array, "..."]:
        return value(self.weights)


def value(param: nnx.Param[Any]) -> Array:
    return jnp.asarray(param.get_value())
