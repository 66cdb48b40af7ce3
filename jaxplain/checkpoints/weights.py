"""Reading a checkpoint's tensors."""

from pathlib import Path

import jax.numpy as jnp  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import safe_open

from jaxplain.checkpoints.hub import WEIGHT_FILES, corrupt, shards_of
from jaxplain.checkpoints.torch_file import read_torch_file
from jaxplain.errors import JaxplainError


def weight_files(folder: Path) -> list[Path]:
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            return shards_of(folder / name)
    raise JaxplainError(
        f"{folder} has no model.safetensors or pytorch_model.bin. Save the model in one of these formats."
    )


def read_tensors(folder: Path) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    for path in weight_files(folder):
        try:
            if path.suffix == ".safetensors":
                with safe_open(path, "numpy") as file:
                    tensors |= {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            else:
                tensors |= read_torch_file(path)
        except JaxplainError:
            raise
        except Exception as error:  # a damaged file can fail in any way
            raise corrupt(path, error) from error
    return {_modern_name(name): tensor for name, tensor in tensors.items()}


def _modern_name(name: str) -> str:
    stem, _, last = name.rpartition(".")
    return {"gamma": f"{stem}.weight", "beta": f"{stem}.bias"}.get(last, name)
