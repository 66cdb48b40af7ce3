"""Where each part of a model lies in a checkpoint. Loading and saving both follow this list."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np

from jaxplain.families import FAMILIES
from jaxplain.models.config import Config
from jaxplain.models.layers import Linear, Norm, Table, value
from jaxplain.tasks.task import all_tasks

_BAND = 64  # rows


@dataclass(frozen=True)
class Part:
    """One module of the model, and the tensors of a checkpoint that fill it."""

    kind: Literal["table", "norm", "linear", "bias"]
    names: tuple[str, ...]  # several are joined along the output
    size: tuple[int, ...]  # of our main array
    transposed: bool = False
    has_bias: bool = True

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The checkpoint's tensors for this part."""
        size = (*self.size[:-1], self.size[-1] // len(self.names))
        own = {} if self.kind == "bias" else {"weight": size[::-1] if self.transposed else size}
        if self.kind != "table" and self.has_bias:
            own["bias"] = size[-1:]
        return {f"{name}.{suffix}": shape for name in self.names for suffix, shape in own.items()}

    def build(self, tensors: Mapping[str, np.ndarray], config: Config) -> Any:
        def joined(suffix: str) -> Any:
            pieces = [tensors[f"{name}.{suffix}"] for name in self.names]
            if self.transposed:
                # A band at a time stays in the processor's cache.
                pieces = [
                    piece[row : row + _BAND].T for piece in pieces for row in range(0, len(piece), _BAND)
                ]
            whole = np.empty((*pieces[0].shape[:-1], self.size[-1]), config.float_type)
            return jnp.asarray(np.concatenate(pieces, -1, out=whole, casting="unsafe"))

        match self.kind:
            case "table":
                return Table(joined("weight"))
            case "norm":
                return Norm(joined("weight"), joined("bias"), config.epsilon)
            case "linear":
                return Linear(joined("weight"), joined("bias") if self.has_bias else None)
            case "bias":
                return joined("bias")

    def tensors(self, built: Any) -> dict[str, np.ndarray]:
        """The inverse of `build`."""
        if self.kind in ("table", "bias"):
            arrays = {"weight": value(built.embedding)} if self.kind == "table" else {"bias": value(built)}
        else:
            arrays = dict(zip(("weight", "bias")[: 1 + self.has_bias], built.arrays, strict=False))
        return {
            # safetensors scrambles a transposed view.
            f"{name}.{suffix}": np.ascontiguousarray(piece.T if self.transposed else piece)
            for suffix, array in arrays.items()
            for name, piece in zip(self.names, np.split(np.asarray(array), len(self.names), -1), strict=True)
        }


def body_parts(config: Config) -> dict[str, Part]:
    family = FAMILIES[config.family]
    rows = {
        "words": config.vocabulary_size,
        "positions": config.position_rows,
        "token_types": config.token_types,
    }
    return {
        part: Part("table", (family.prefix + name,), (rows[part], config.width))
        if part in rows
        else Part("norm", (family.prefix + name,), (config.width,))
        for part, name in family.body.items()
    }


def block_parts(config: Config, layer: int) -> dict[str, Part]:
    family, width, inner = FAMILIES[config.family], config.width, config.feed_forward_width
    kernels = {"qkv": (width, 3 * width), "out": (width, width), "up": (width, inner), "down": (inner, width)}
    parts = {}
    for part, local in family.block.items():
        names = tuple(
            f"{family.prefix}{family.blocks}{layer}.{name}"
            for name in ([local] if isinstance(local, str) else local)
        )
        parts[part] = (
            Part("linear", names, kernels[part], transposed=not family.conv1d)
            if part in kernels
            else Part("norm", names, (width,))
        )
    return parts


def head_parts(config: Config, tied: bool) -> dict[str, Part]:
    family, width, vocabulary = FAMILIES[config.family], config.width, config.vocabulary_size
    shapes: dict[str, tuple[Any, tuple[int, ...]]] = {
        "pool": ("linear", (width, width)),
        "output": ("linear", (width, len(config.labels))),
        "dense": ("linear", (width, width)),
        "norm": ("norm", (width,)),
        "decoder": ("table", (vocabulary, width)),
        "bias": ("bias", (vocabulary,)),
    }
    parts = {}
    for part, name in all_tasks()[config.task].head_names(family).items():
        kind, size = shapes[part]
        if not (tied and part == "decoder"):
            parts[part] = Part(kind, (name,), size, kind == "linear", name not in family.without_bias)
    return parts
