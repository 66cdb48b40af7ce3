"""Copies of a model whose kernels are laid out once for their products, and not in every call."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxplain.basics.arrays import aligned_empty, transposed_bands
from jaxplain.basics.memory import usable_bytes
from jaxplain.basics.platforms import platform
from jaxplain.models.layers import Linear, value
from jaxplain.models.sharding import mesh_of
from jaxplain.models.transformer import Transformer

FEW_ROWS = 64  # of a product, up to which the weights are better on the left
_SPARE_SHARE = 1 / 8  # of the working memory, for a second copy of the kernels
_ROUNDED_SHARE = 1 / 2  # and for a rounded one, which a call would otherwise make in that memory


def _linears(model: nnx.Module) -> Iterator[Linear]:
    """Weights that are kept in fewer bytes get no copy, since their point is to save memory."""
    layers = (layer for _, layer in nnx.iter_modules(model) if isinstance(layer, Linear))
    return (layer for layer in layers if value(layer.kernel).dtype.itemsize >= 4)


def with_rounded_kernels(model: Transformer) -> Transformer:
    """With memory to spare. Without the copies, each call rounds the kernels for itself."""
    is_cpu, mesh = platform().is_cpu, mesh_of(model)
    size = sum(value(layer.kernel).size for layer in _linears(model)) * (4 if is_cpu else 2)
    if (
        model.config.dtype != "bfloat16"
        or size / (mesh.size if mesh else 1) > _ROUNDED_SHARE * usable_bytes()
    ):
        return model
    model = nnx.clone(model)
    for layer in _linears(model):
        kernel = value(layer.kernel).astype(jnp.bfloat16)
        layer.rounded = kernel, kernel.T if is_cpu else None  # an accelerator reads one matrix both ways
    return model


def for_few_rows(model: Transformer) -> Transformer:
    """On a CPU with memory to spare, with each kernel's transpose beside it."""
    config, size = model.config, sum(value(layer.kernel).nbytes for layer in _linears(model))
    saves_memory = config.save_memory or mesh_of(model) or size > _SPARE_SHARE * usable_bytes()
    if not platform().is_cpu or config.dtype == "bfloat16" or saves_memory or not size:
        return model
    model = nnx.clone(model)
    for layer in _linears(model):
        kernel = value(layer.kernel)
        transposed = aligned_empty(kernel.shape[::-1], kernel.dtype)
        np.concatenate(transposed_bands(np.asarray(kernel)), -1, out=transposed)
        layer.transposed = jax.device_put(transposed, kernel.sharding, may_alias=True)
    return model
