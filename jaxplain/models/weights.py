"""Reading a checkpoint's tensors."""

from pathlib import Path

import jax.numpy as jnp  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import safe_open

from jaxplain.errors import JaxplainError
from jaxplain.models.hub import WEIGHT_FILES, corrupt, read_json
from jaxplain.models.torch_file import read_torch_file


def weight_files(folder: Path) -> list[Path]:
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            shards = sorted(set(read_json(index).get("weight_map", {}).values()))
            if any(Path(shard).name != shard for shard in shards):
                raise corrupt(index, "it names a shard outside its folder")
            return [folder / shard for shard in shards]
    raise JaxplainError(
        f"{folder} has no {' or '.join(WEIGHT_FILES)}. Save the model in one of these formats."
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
