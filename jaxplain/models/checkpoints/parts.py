"""Where each part of a model lies in a checkpoint. Loading and saving both follow this list."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import numpy as np

from jaxplain.basics.arrays import aligned_empty, transposed_bands
from jaxplain.models.block import Block
from jaxplain.models.checkpoints.weights import Stored
from jaxplain.models.config import Config
from jaxplain.models.families.table import FAMILIES
from jaxplain.models.heads import LMHead
from jaxplain.models.layers import Linear, Norm, Stack, Table, Weights, value
from jaxplain.models.quantised import quantised
from jaxplain.models.targets.task import all_tasks

Kind = Literal["table", "norm", "linear", "bias"]


@dataclass(frozen=True)
class Part:
    """One module of the model, and the tensors of a checkpoint that fill it."""

    kind: Kind
    outputs: Mapping[str, int]  # the width of each of the checkpoint's modules, which are joined along it
    rows: int | None = None  # of a matrix
    transposed: bool = False
    has_bias: bool = True
    offset: int = 0  # added to the stored weight

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The checkpoint's tensors for this part."""
        shapes: dict[str, tuple[int, ...]] = {}
        for name, width in self.outputs.items():
            size = (width,) if self.rows is None else (self.rows, width)
            if self.kind != "bias":
                shapes[f"{name}.weight"] = size[::-1] if self.transposed else size
            if self.kind != "table" and self.has_bias:
                shapes[f"{name}.bias"] = (width,)
        return shapes

    def build(self, tensors: Mapping[str, Stored], config: Config, matrix_type: Any, place: Any) -> Any:
        """`place` takes a NumPy array to the devices."""

        def joined(suffix: str) -> Any:
            pieces = [tensors[f"{name}.{suffix}"].read() for name in self.outputs]
            if self.transposed:
                pieces = [band for piece in pieces for band in transposed_bands(piece)]
            dtype = matrix_type if pieces[0].ndim > 1 and matrix_type != "int8" else config.float_type
            whole = aligned_empty((*pieces[0].shape[:-1], sum(self.outputs.values())), dtype)
            np.concatenate(pieces, -1, out=whole, casting="unsafe")
            return whole + self.offset if self.offset else whole

        def matrix(axis: int) -> Any:
            """With its steps, if it has any."""
            arrays = quantised(joined("weight"), axis) if matrix_type == "int8" else (joined("weight"), None)
            return jax.tree.map(place, arrays)

        bias = place(joined("bias")) if self.kind != "table" and self.has_bias else None
        match self.kind:
            case "table":
                return Table(*matrix(axis=1))
            case "norm":
                return Norm(place(joined("weight")), bias, config.epsilon, centres=not config.layout.rms_norm)
            case "linear":
                kernel, steps = matrix(axis=0)
                return Linear(kernel, bias, steps)
            case "bias":
                return bias

    def tensors(self, built: Any) -> dict[str, np.ndarray]:
        """The inverse of `build`."""
        if self.kind in ("table", "bias"):
            arrays = {"weight": built.array} if self.kind == "table" else {"bias": value(built)}
        else:
            arrays = dict(zip(("weight", "bias")[: 1 + self.has_bias], built.arrays, strict=False))
        ends = np.cumsum(list(self.outputs.values()))[:-1]
        return {
            # safetensors scrambles a transposed view.
            f"{name}.{suffix}": np.ascontiguousarray(piece.T if self.transposed else piece)
            for suffix, array in arrays.items()
            for name, piece in zip(
                self.outputs, np.split(np.asarray(array - self.offset), ends, -1), strict=True
            )
        }


@dataclass(frozen=True)
class ArrayPart:
    """As `Part`, for one tensor that the model keeps in its stored shape."""

    kind: Literal["stack", "array"]
    name: str
    shape: tuple[int, ...]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {self.name: self.shape}

    def build(self, tensors: Mapping[str, Stored], config: Config, matrix_type: Any, place: Any) -> Any:
        is_quantised = self.kind == "stack" and matrix_type == "int8"
        whole = aligned_empty(
            self.shape, config.float_type if self.kind == "array" or is_quantised else matrix_type
        )
        whole[...] = tensors[self.name].read()
        if is_quantised:
            return Stack(*map(place, quantised(whole, axis=2)))
        return (Stack if self.kind == "stack" else Weights)(place(whole))

    def tensors(self, built: Any) -> dict[str, np.ndarray]:
        return {self.name: np.asarray(built.array)}


def _parts(
    config: Config, names: Mapping[str, Any], sizes: Mapping[str, Any], prefix: str = "", in_out: bool = False
) -> dict[str, Any]:
    """`sizes` holds a kind, the rows, and the widths of the joined outputs. Any other part is a norm of the width."""
    family, parts = FAMILIES[config.family], dict[str, Any]()
    for part, local in names.items():
        kind, rows, *widths = sizes.get(part, ("norm", None, config.width))
        if kind in ("stack", "array"):
            parts[part] = ArrayPart(kind, prefix + local, (rows, *widths))
            continue
        outputs = {local: sum(widths)} if isinstance(local, str) else dict(zip(local, widths, strict=True))
        lacks_bias = part in config.unbiased or bool({part, local} & family.without_bias)
        parts[part] = Part(
            kind,
            {prefix + name: width for name, width in outputs.items()},
            rows,
            transposed=kind == "linear" and not in_out,
            has_bias=not (lacks_bias or (kind == "norm" and config.layout.rms_norm)),
            offset=int(kind == "norm" and family.stores_scales_less_one and part not in family.whole_scales),
        )
    return {name: part for name, part in parts.items() if name not in config.absent}


def body_parts(config: Config) -> dict[str, Part]:
    family, narrow = FAMILIES[config.family], config.word_width
    sizes = {
        "words": ("table", config.vocabulary_size, narrow),
        "positions": ("table", config.position_rows, narrow),
        "token_types": ("table", config.token_types, narrow),
        "norm": ("norm", None, narrow),
        "projection": ("linear", narrow, config.width),
        "offset_bias": ("table", config.offset_rows, config.heads),
        "offsets": ("table", config.offset_rows, config.width),
        "token_inputs": ("table", config.vocabulary_size, config.input_width - narrow),
        "token_input_projection": ("linear", narrow, config.input_width - narrow),
        "token_input_norm": ("norm", None, config.token_input_width),
    }
    sizes |= {f"encoder_{name}": sizes[name] for name in ("positions", "offset_bias")}
    return _parts(config, family.body, sizes, family.prefix)


def block_parts(config: Config, layer: int) -> dict[str, Part]:
    family, config = FAMILIES[config.family], config.for_block(layer)
    sizes = ChainMap(*(kind.sizes(config) for kind in family.branches(config, layer)))
    lacking = () if layer else family.first_block_lacks
    stem, table = family.stored_block(config, layer) if family.stored_block else (str(layer), family.block)
    names = {part: name for part, name in table.items() if part in sizes and part not in lacking}
    return _parts(config, names, sizes, f"{family.prefix}{family.blocks}{stem}.", in_out=family.conv1d)


def block_of(config: Config, layer: int, built: Mapping[str, Any]) -> Block:
    config = config.for_block(layer)
    return Block([kind(config, layer, built) for kind in FAMILIES[config.family].branches(config, layer)])


def head_parts(config: Config, tied: bool) -> dict[str, Part]:
    task, width, narrow = all_tasks()[config.task], config.width, config.word_width
    sizes = {
        "pool": ("linear", width, width),
        "output": ("linear", width, len(config.labels)),
        "dense": ("linear", width, narrow),
        "norm": ("norm", None, narrow if task.head is LMHead else width),
        "decoder": ("table", config.vocabulary_size, narrow),
        "bias": ("bias", None, config.vocabulary_size),
    }
    parts = _parts(config, task.head_names(FAMILIES[config.family]), sizes)
    if config.reads_every_token and "output" in parts:
        parts["output"] = replace(parts["output"], has_bias="output" not in config.unbiased)
    return {name: part for name, part in parts.items() if not (tied and name == "decoder")}
