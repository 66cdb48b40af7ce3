"""Running a part of the model again in the backward pass, in place of keeping its values."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jaxtyping import Array

Extras = TypeVar("Extras")


def recomputed(part: Callable[[Array], tuple[Array, Extras]], x: Array) -> tuple[Array, Extras]:
    """`part(x)`, as under `jax.checkpoint`.

    On a CPU, XLA drops that function's barrier and does the second run early, which saves nothing. Here the
    second run reads the incoming gradient, and so must wait for it.
    """
    traced, shapes = jax.make_jaxpr(part, return_shape=True)(x)

    def run(x: Array, captured: list[Any]) -> tuple[Array, Extras]:
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, captured, x))

    def save(*inputs: Any) -> tuple[Any, Any]:
        # Differentiating unwraps the rules inside, so that an outer gradient is the true one.
        return jax.vjp(run, *inputs)[0], inputs

    def pass_back(inputs: Any, incoming: tuple[Array, Extras]) -> Any:
        (x, captured), zero = inputs, 0 * incoming[0].ravel()[0]
        # Biases wait too, or XLA would spread them over the tokens once for both runs, and keep that.
        captured = [own + zero if own.ndim == 1 and own.dtype == zero.dtype else own for own in captured]
        return jax.vjp(run, x + zero, captured)[1](incoming)

    operation = jax.custom_vjp(run)
    operation.defvjp(save, pass_back)
    return operation(x, traced.consts)
