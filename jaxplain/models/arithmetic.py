"""Matrix products at a chosen precision, the activations, and normalisation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxplain.basics.platforms import platform
from jaxplain.models.config import Arithmetic
from jaxplain.models.halved import not_before, would_be_widened

Activation = Callable[[Array], Array]
PRECISIONS: dict[str, Any] = {
    "exact": jax.lax.Precision.HIGHEST,  # accelerators round float32 inputs unless told not to
    "split": jax.lax.DotAlgorithmPreset.BF16_BF16_F32_X6,
    "rounded": jax.lax.Precision.DEFAULT,
}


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


def centred(x: Float[Array, "... D"], centres: bool = True) -> Float[Array, "... D"]:
    return x - x.mean(-1, keepdims=True) if centres else x


def inverse_deviation(
    x: Float[Array, "... D"], epsilon: float, centres: bool = True
) -> Float[Array, "... 1"]:
    return jax.lax.rsqrt(jnp.square(centred(x, centres)).mean(-1, keepdims=True) + epsilon)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def standardised(x: Float[Array, "... D"], epsilon: float, centres: bool) -> Float[Array, "... D"]:
    return centred(x, centres) * inverse_deviation(x, epsilon, centres)


@standardised.defjvp
def _standardised_change(epsilon: float, centres: bool, inputs: Any, changes: Any) -> tuple[Array, Array]:
    (x,), (change,) = inputs, changes
    y = standardised(x, epsilon, centres)
    # XLA repeats cheap steps inside each of their users, so every block would redo the backward steps of all
    # blocks above it. It does not repeat a division by a full array.
    change /= 1 / inverse_deviation(x, epsilon, centres) + 0 * x
    return y, centred(change, centres) - y * (y * change).mean(-1, keepdims=True)


def weighted_sums(x: Float[Array, "T D"], weights: Float[Array, "S T"]) -> Float[Array, "S D"]:
    return jnp.matmul(weights, x, precision="highest")


def rotated(x: Float[Array, "H T d"], cosines: Float[Array, "T F"], sines: Float[Array, "T F"]) -> Array:
    turning = 2 * cosines.shape[-1]
    first, second = jnp.split(x[..., :turning], 2, -1)
    turned = jnp.concatenate([first * cosines - second * sines, second * cosines + first * sines], -1)
    return turned if turning == x.shape[-1] else jnp.concatenate([turned, x[..., turning:]], -1)


def product(
    a: Float[Array, "*H m k"],
    b: Float[Array, "*H k n"],
    arithmetic: Arithmetic,
    kept: DTypeLike = jnp.float32,
) -> Float[Array, "*H m n"]:
    """A rounded product sums in float32. Its result and its gradient by a go to memory in the `kept` type."""
    # On a CPU, XLA widens stacks of bfloat16 matrices again, so rounding those would only cost time.
    if arithmetic == "rounded" and b.ndim > 2 and platform().is_cpu:
        arithmetic = "exact"
    exact, split = (partial(jnp.matmul, precision=PRECISIONS[own]) for own in ("exact", "split"))
    if arithmetic == "exact":
        return exact(a, b)
    if arithmetic == "split":  # a host with a GPU may still hold some arrays on its CPU
        return jax.lax.platform_dependent(a, b, cuda=split, default=exact)
    if would_be_widened(b):
        return _halved_product(a, b) + _weight_path(a, b)
    return (
        _bfloat16_product(a, b, kept) + _weight_path(a, b) if b.ndim == 2 else _bfloat16_product(a, b, kept)
    )


def plain_product(a: Float[Array, "m k"], b: Array, arithmetic: Arithmetic) -> Float[Array, "m n"]:
    """For the inside of a primitive, which has derivatives of its own. b may be of any type."""
    if arithmetic == "rounded":
        return _rounded_product(a, b, jnp.float32)
    return product(a, b.astype(a.dtype), arithmetic)


def grouped_product(
    a: Float[Array, "H m k"], b: Float[Array, "h k n"], arithmetic: Arithmetic
) -> Float[Array, "H m n"]:
    """All heads of a that share a head of b go into one product."""
    return product(a.reshape(len(b), -1, a.shape[-1]), b, arithmetic).reshape(*a.shape[:2], -1)


def _rounded_product(a: Array, b: Array, kept: DTypeLike) -> Array:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.matmul(a, b, precision=PRECISIONS["rounded"], preferred_element_type=kept).astype(jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _bfloat16_product(a: Array, b: Array, kept: DTypeLike) -> Array:
    """Left to autodiff, the backward products would run in float32."""
    return _rounded_product(a, b, kept)


def _bfloat16_backward(
    kept: DTypeLike, inputs: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array | None]:
    a, b = inputs
    to_a = _bfloat16_product(cotangent, b.astype(jnp.bfloat16).mT, kept)
    if b.ndim == 2:
        return to_a + _weight_path(cotangent, b.mT), None
    return to_a, _bfloat16_product(a.mT, cotangent, kept).astype(b.dtype)


_bfloat16_product.defvjp(lambda a, b, kept: (_bfloat16_product(a, b, kept), (a, b)), _bfloat16_backward)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _halved_product(x: Array, kernel: Array, transposed: bool = False) -> Array:
    """As `_bfloat16_product`, with a kernel that each direction widens only when it needs it."""
    late = not_before(kernel, x)
    return _rounded_product(x, late.T if transposed else late, jnp.float32)


def _halved_backward(transposed: bool, kernel: Array, cotangent: Array) -> tuple[Array, None]:
    to_kernel = _weight_path(cotangent, kernel if transposed else kernel.T)
    return _halved_product(cotangent, kernel, not transposed) + to_kernel, None


_halved_product.defvjp(
    lambda x, kernel, transposed: (_halved_product(x, kernel, transposed), kernel), _halved_backward
)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def frozen_product(
    x: Float[Array, "m k"], kernel: Float[Array, "k n"], transposed: Float[Array, "n k"], kept: DTypeLike
) -> Array:
    """In bfloat16, by a kernel that is already rounded and laid out for each direction, and is not trained."""
    return _rounded_product(x, kernel, kept)


frozen_product.defvjp(
    lambda x, kernel, transposed, kept: (frozen_product(x, kernel, transposed, kept), (transposed, kernel)),
    lambda kept, kernels, cotangent: (frozen_product(cotangent, *kernels, kept), None, None),
)


@jax.custom_vjp
def left_product(
    x: Float[Array, "m k"], transposed: Float[Array, "n k"], kernel: Float[Array, "k n"]
) -> Array:
    """x @ kernel for few rows, by a kernel that is not trained.

    A CPU packs the right operand anew for each product, so the weights go on the left in both directions.
    """
    barrier = jax.lax.optimization_barrier  # or XLA would undo the transposes
    return barrier(jnp.matmul(transposed, barrier(x.T), precision="highest")).T


left_product.defvjp(
    lambda x, transposed, kernel: (left_product(x, transposed, kernel), (kernel, transposed)),
    lambda kernels, cotangent: (left_product(cotangent, *kernels), None, None),
)


@jax.custom_jvp
def _weight_path(x: Float[Array, "m k"], kernel: Float[Array, "k n"]) -> Float[Array, "m n"]:
    """Zero, with the derivative of x @ kernel by the kernel.

    From a custom_vjp under vmap, that gradient would be made once for every row and then summed.
    """
    # It must depend on x, so that vmap batches it as it batches the derivative.
    return jnp.broadcast_to(jnp.where(False, x[:, :1], 0), (len(x), kernel.shape[1]))


_weight_path.defjvps(None, lambda change, _, x, __: _rounded_product(x, change, jnp.bfloat16))
