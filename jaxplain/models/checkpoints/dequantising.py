"""Checkpoints that are stored quantised. Each tensor is read as the floats that it stands for."""

import json
import math
from collections.abc import Mapping
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxplain.basics.errors import JaxplainError
from jaxplain.models.checkpoints.weights import Stored
from jaxplain.models.families.family import Family, Json

_SCALES, _STATE = "_scale_inv", ".quant_state.bitsandbytes__"
_TABLES = ("absmax", "quant_map", "nested_absmax", "nested_quant_map")


def scheme_of(raw: Json) -> str | None:
    """It refuses any other than the two that it names."""
    if not (settings := raw.get("quantization_config")):
        return None
    scheme = settings.get("quant_method") or "bitsandbytes"
    if scheme == "fp8" or (
        scheme == "bitsandbytes" and (settings.get("load_in_4bit") or settings.get("_load_in_4bit"))
    ):
        return scheme
    raise JaxplainError(
        f"is quantised by {scheme}{' to 8 bits' * (scheme == 'bitsandbytes')}, as its quantization_config says. "
        "Choose a checkpoint in floats, FP8 or bitsandbytes' 4 bits. weight_dtype='int8' makes one small."
    )


def _from_blocks(weight: Stored, scales: Stored, block: list[int] | None) -> np.ndarray:
    values, factors = weight.read().astype(np.float32), np.atleast_2d(scales.read())
    factors = np.exp2(factors - 127.0) if factors.dtype == np.uint8 else factors  # which holds exponents
    for axis in (-2, -1):
        size = block[axis] if block else math.ceil(values.shape[axis] / factors.shape[axis])
        factors = factors.take(np.arange(values.shape[axis]) // size, axis, mode="clip")
    return values * factors.astype(np.float32)


def _from_fp8(tensors: Mapping[str, Stored], settings: Json) -> dict[str, Stored]:
    found = {name: own for name, own in tensors.items() if not name.endswith((_SCALES, "activation_scale"))}
    for name, weight in found.items():
        if weight.is_eight_bit_float and name + _SCALES in tensors:
            read = partial(_from_blocks, weight, tensors[name + _SCALES], settings.get("weight_block_size"))
            found[name] = Stored(weight.shape, True, read)
    return found


def _by_blocks(values: np.ndarray, scales: np.ndarray, size: int) -> np.ndarray:
    return values * np.repeat(scales, size)[: len(values)]


def _from_nibbles(
    packed: Stored, tables: Mapping[str, Stored], state: Json, is_transposed: bool
) -> np.ndarray:
    """Each nibble names an entry of a table, and each block has a scale, which may itself be stored in that way."""
    scales, pairs = tables["absmax"].read(), packed.read().ravel().view(np.uint8)
    if "nested_absmax" in tables:
        entries = tables["nested_quant_map"].read()[scales]
        scales = _by_blocks(entries, tables["nested_absmax"].read(), state["nested_blocksize"])
        scales += np.float32(state["nested_offset"])
    nibbles = np.stack([pairs >> 4, pairs & 15], -1).ravel()[: math.prod(state["shape"])]
    values = _by_blocks(tables["quant_map"].read()[nibbles], scales, state["blocksize"])
    matrix = values.astype(jnp.dtype(state["dtype"])).reshape(state["shape"])
    return matrix.T if is_transposed else matrix


def _from_four_bits(tensors: Mapping[str, Stored], family: Family) -> dict[str, Stored]:
    found = dict(tensors)
    for name in (own for own in tensors if _STATE in own):
        weight, state = name.partition(_STATE)[0], json.loads(found.pop(name).read().tobytes())
        tables = {own: found.pop(f"{weight}.{own}") for own in _TABLES if f"{weight}.{own}" in found}
        is_transposed = family.conv1d and family.blocks in weight  # bitsandbytes has made it a Linear
        read = partial(_from_nibbles, tensors[weight], tables, state, is_transposed)
        if {"absmax", "quant_map"} <= tables.keys():
            found[weight] = Stored(tuple(state["shape"][:: -1 if is_transposed else 1]), True, read)
    return found


def dequantised(tensors: Mapping[str, Stored], raw: Json, family: Family) -> dict[str, Stored]:
    """A tensor that lacks its scales stays as it is, and is then refused."""
    match scheme_of(raw):
        case "fp8":
            return _from_fp8(tensors, raw["quantization_config"])
        case "bitsandbytes":
            return _from_four_bits(tensors, family)
    return dict(tensors)
