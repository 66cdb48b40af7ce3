"""Matrix products at a chosen precision, and the activations."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

Activation = Callable[[Array], Array]


def _gelu(x: Array) -> Array:
    # jax.nn.gelu goes through erfc, which costs more than erf.
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def _gelu_tanh(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=True)


ACTIVATIONS: dict[str, Activation] = {
    "gelu": _gelu,
    "gelu_python": _gelu,
    "gelu_new": _gelu_tanh,
    "gelu_fast": _gelu_tanh,
    "gelu_pytorch_tanh": _gelu_tanh,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "tanh": jnp.tanh,
}


def product(a: Float[Array, "*H m k"], b: Float[Array, "*H k n"], dtype: str) -> Float[Array, "*H m n"]:
    if dtype != "bfloat16":
        # Accelerators round float32 inputs unless told not to.
        return jnp.matmul(a, b, precision="highest")
    return _bfloat16_product(a, b) + _weight_path(a, b) if b.ndim == 2 else _bfloat16_product(a, b)


def _rounded_product(a: Array, b: Array, result: DTypeLike) -> Array:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.matmul(a, b, precision="default", preferred_element_type=result)


@jax.custom_vjp
def _bfloat16_product(a: Array, b: Array) -> Array:
    """Rounded inputs and float32 sums. Left to autodiff, the backward products would run in float32."""
    return _rounded_product(a, b, jnp.float32)


def _bfloat16_backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array | None]:
    a, b = inputs
    return product(cotangent, b.mT, "bfloat16"), None if b.ndim == 2 else product(a.mT, cotangent, "bfloat16")


_bfloat16_product.defvjp(lambda a, b: (_bfloat16_product(a, b), (a, b)), _bfloat16_backward)


@jax.custom_jvp
def _weight_path(x: Float[Array, "m k"], kernel: Float[Array, "k n"]) -> Float[Array, "m n"]:
    """Zero, with the derivative of x @ kernel by the kernel.

    From a custom_vjp under vmap, that gradient would be made once for every row and then summed.
    """
    return jnp.zeros_like(x, shape=(len(x), kernel.shape[1]))


_weight_path.defjvps(None, lambda change, _, x, __: _rounded_product(x, change, jnp.bfloat16).astype(x.dtype))
