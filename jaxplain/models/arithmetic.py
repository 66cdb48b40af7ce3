"""Matrix products at a chosen precision, and the activations."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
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
    if dtype == "bfloat16":
        return _bfloat16_product(a, b)
    # Accelerators round float32 inputs unless told not to.
    return jnp.matmul(a, b, precision="highest")


@jax.custom_vjp
def _bfloat16_product(a: Array, b: Array) -> Array:
    """Rounded inputs and float32 sums. Left to autodiff, the backward products would run in float32."""
    return jnp.matmul(
        a.astype(jnp.bfloat16),
        b.astype(jnp.bfloat16),
        precision="default",
        preferred_element_type=jnp.float32,
    )


def _bfloat16_backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    a, b = inputs
    return _bfloat16_product(cotangent, b.mT), _bfloat16_product(a.mT, cotangent)


_bfloat16_product.defvjp(lambda a, b: (_bfloat16_product(a, b), (a, b)), _bfloat16_backward)
