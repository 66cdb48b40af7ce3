"""Matrices that are kept in one byte a weight, with a scale for each output."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int8

from jaxplain.models.arithmetic import plain_product
from jaxplain.models.config import Arithmetic
from jaxplain.models.halved import zero_from

_LARGEST = 127


def quantised(matrix: Float[np.ndarray, "..."], axis: int) -> tuple[Int8[np.ndarray, "..."], np.ndarray]:
    """Whole numbers, and the scale of each line along `axis`. A weight that is not finite spoils its scale."""
    scales = np.maximum(matrix.max(axis, keepdims=True), -matrix.min(axis, keepdims=True)) / np.float32(
        _LARGEST
    )
    with np.errstate(invalid="ignore"):
        scaled = matrix / np.where(scales == 0, 1, scales)
        return np.rint(scaled, out=scaled).astype(np.int8), scales.squeeze(axis)


def _widened_late(
    x: Float[Array, "m k"], kernel: Array, *, transposed: bool, arithmetic: Arithmetic
) -> Array:
    """Unless it seems to depend on x, XLA widens every matrix at the start, and keeps them all."""
    kernel, zero = jax.lax.optimization_barrier((kernel, zero_from(x[0, 0])))
    kernel |= zero.astype(jnp.int8)
    return plain_product(x, kernel.T if transposed else kernel, arithmetic)


def _back(incoming: Any, _: Any, kernel: Array, *, transposed: bool, **how: Any) -> Any:
    return _product.bind(ad.instantiate_zeros(incoming), kernel, transposed=not transposed, **how), None


def _of_many(arrays: Sequence[Array], axes: Sequence[Any], **how: Any) -> tuple[Array, int]:
    if axes[1] is not None:
        return jax.vmap(partial(_widened_late, **how), tuple(axes))(*arrays), 0
    x = jnp.moveaxis(arrays[0], axes[0], 0)
    return _product.bind(jax.lax.collapse(x, 0, 2), arrays[1], **how).reshape(*x.shape[:2], -1), 0


# As a primitive, its derivatives of every order keep the whole numbers and not their widened copy.
_product = Primitive("quantised_product")
_product.def_abstract_eval(
    lambda x, kernel, transposed, **_: x.update(shape=(x.shape[0], kernel.shape[0 if transposed else 1]))
)
_product.def_impl(lambda *arrays, **how: jax.jit(partial(_product.bind, **how))(*arrays))
mlir.register_lowering(_product, mlir.lower_fun(_widened_late, multiple_results=False))
ad.defjvp(_product, lambda change, _, kernel, **how: _product.bind(change, kernel, **how), None)
ad.primitive_transposes[_product] = _back
batching.primitive_batchers[_product] = _of_many


def quantised_product(
    x: Float[Array, "m k"], kernel: Int8[Array, "k n"], scales: Float[Array, " n"], arithmetic: Arithmetic
) -> Float[Array, "m n"]:
    return _product.bind(x, kernel, transposed=False, arithmetic=arithmetic) * scales
