"""A checkpoint's tensors, each read only when it is wanted."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from safetensors import safe_open

from jaxplain.basics.errors import JaxplainError
from jaxplain.models.checkpoints.hub import WEIGHT_FILES, shards_of
from jaxplain.models.checkpoints.json_file import corrupt
from jaxplain.models.checkpoints.torch_file import read_torch_file

_FLOATS = {"BF16": jnp.bfloat16, "F16": np.float16, "F32": np.float32, "F64": np.float64}
_EIGHT_BIT_FLOATS = {"F8_E4M3": jnp.float8_e4m3fn, "F8_E5M2": jnp.float8_e5m2, "F8_E8M0": jnp.float8_e8m0fnu}


class Stored(NamedTuple):
    shape: tuple[int, ...]
    holds_floats: bool
    read: Callable[[], np.ndarray]
    is_eight_bit_float: bool = False  # which means nothing without its scales

    @classmethod
    def of(cls, array: np.ndarray) -> "Stored":
        return cls(array.shape, array.dtype.kind not in "iub", lambda: array)

    def equals(self, other: "Stored") -> bool:
        return self is other or np.array_equal(self.read(), other.read())


def stored_tensors(folder: Path, files: Sequence[str] = WEIGHT_FILES) -> dict[str, Stored]:
    if not (found := [folder / name for name in files if (folder / name).exists()]):
        wanted = " or ".join(name for name in files if not name.endswith(".json"))
        raise JaxplainError(f"{folder} has no {wanted}. Save the model in one of these formats.")
    tensors: dict[str, Stored] = {}
    for path in shards_of(found[0]):
        try:
            if path.suffix == ".safetensors":
                tensors |= _listed(path)
            else:
                tensors |= {name: Stored.of(array) for name, array in read_torch_file(path).items()}
        except JaxplainError:
            raise
        except Exception as error:  # a damaged file can fail in any way
            raise corrupt(path, error) from error
    return {_modern_name(name): tensor for name, tensor in tensors.items()}


def _listed(path: Path) -> dict[str, Stored]:
    """The library checks that the tensors lie one after another, up to the end of the file."""
    tensors, start = {}, path.stat().st_size
    with safe_open(path, "numpy") as file:
        for name in reversed(file.offset_keys()):
            unread = file.get_slice(name)
            shape, dtype = tuple(unread.get_shape()), unread.get_dtype()
            bits = 8 if dtype == "BOOL" else int(re.findall(r"\d+", dtype)[0])
            start -= math.prod(shape) * bits // 8
            read = partial(_read, path, name, shape, dtype, start)
            tensors[name] = Stored(shape, dtype in _FLOATS, read, dtype in _EIGHT_BIT_FLOATS)
    return dict(sorted(tensors.items()))


def _read(path: Path, name: str, shape: tuple[int, ...], dtype: str, start: int) -> np.ndarray:
    """The library would copy a tensor. Each is mapped apart, or all that was read would stay in memory."""
    if (kind := (_FLOATS | _EIGHT_BIT_FLOATS).get(dtype)) and 0 not in shape:
        return np.asarray(np.memmap(path, kind, "r", start, shape))
    with safe_open(path, "numpy") as file:
        return file.get_tensor(name)


def _modern_name(name: str) -> str:
    stem, _, last = name.rpartition(".")
    return {"gamma": f"{stem}.weight", "beta": f"{stem}.bias"}.get(last, name)
