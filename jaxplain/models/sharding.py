"""Spreading one model's weights over the local devices. JAX's partitioner then divides the work to match."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from jaxplain.basics.memory import total_bytes
from jaxplain.basics.platforms import platform
from jaxplain.models.transformer import Transformer

_MOST_OF_A_DEVICE = 0.6  # that weights may take and leave room for a pass
# As in Megatron-LM: a branch's first matrix is split by its outputs, and its last by its inputs.
_SPLIT_BY_ROWS = ("out", "down", "state_out", "shared_down")
_SPLIT_AXES = {"experts_up": 1, "experts_down": 2}  # each expert alike, so that the devices' loads are even


def weights_mesh(size: int, shard: bool | None) -> Mesh | None:
    """For weights of this many bytes; or None, where each device keeps them all."""
    if shard is None:
        shard = not platform().is_cpu and size > _MOST_OF_A_DEVICE * total_bytes()
    devices = jax.local_devices()
    return Mesh(np.array(devices), ("weights",)) if shard and len(devices) > 1 else None


def sharding_of(mesh: Mesh, part: str, shape: tuple[int, ...]) -> NamedSharding:
    if part in _SPLIT_AXES:
        axes = [_SPLIT_AXES[part]] if len(shape) == 3 else []
    else:
        axes = [] if len(shape) != 2 else [0, 1] if part in _SPLIT_BY_ROWS else [1, 0]
    even = [axis for axis in axes if shape[axis] % mesh.size == 0]
    return NamedSharding(mesh, Spec(*[None] * even[0], "weights") if even else Spec())


def placed(mesh: Mesh | None, part: str, array: np.ndarray) -> jax.Array:
    return jax.device_put(array, mesh and sharding_of(mesh, part, array.shape), may_alias=True)


def mesh_of(model: Transformer) -> Mesh | None:
    """That over which `load_model` has spread the weights."""
    first = next(iter(jax.tree.leaves(model)), None)
    mesh = getattr(getattr(first, "sharding", None), "mesh", None)
    return mesh if mesh and mesh.axis_names == ("weights",) else None
