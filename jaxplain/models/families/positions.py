"""How a config.json tells positions apart: rotations, windows, and buckets of offsets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxplain.models.config import Rotation
from jaxplain.models.families.family import Json, unreproducible

_LAYER_TYPES = ("full_attention", "sliding_attention")


def local_layers(config: Json, usual: Sequence[bool]) -> Sequence[bool]:
    """For each block, whether it sees only a window."""
    if (kinds := config.get("layer_types")) is None:
        return usual
    if len(kinds) != len(usual) or not set(kinds) <= set(_LAYER_TYPES):
        raise unreproducible("layer_types", kinds)
    return [kind == "sliding_attention" for kind in kinds]


def rope_parameters(config: Json) -> dict[str, Any]:
    """Where all blocks share them, from the keys of older files or of newer ones."""
    given = config.get("rope_scaling") or config.get("rope_parameters", {})
    given = {name: value for name, value in given.items() if value is not None}
    return {"rope_theta": config.get("rope_theta", 10_000), **given}


def layer_rotation(config: Json, layer_type: str, theta: float, scaling: Json, head_size: int) -> Rotation:
    """Where `rope_parameters` has an entry for each type of layer. Older files give `theta` and `scaling`."""
    if not set(by_type := config.get("rope_parameters", {})) <= set(_LAYER_TYPES):
        raise unreproducible("rope_parameters", by_type)
    stored = by_type.get(layer_type) or {"rope_type": "default"}
    return rotation(config, {"rope_theta": theta, **stored, **scaling}, head_size)


def rotation(config: Json, parameters: Json, head_size: int) -> Rotation:
    given = {name: value for name, value in parameters.items() if value is not None}
    if (share := given.get("partial_rotary_factor", config.get("partial_rotary_factor", 1))) != 1:
        raise unreproducible("partial_rotary_factor", share)
    if given.keys() & set(_LAYER_TYPES) or head_size % 2 or not given["rope_theta"] > 0:
        raise unreproducible("rope_parameters", parameters)
    frequencies, gain = float(given["rope_theta"]) ** -(np.arange(0, head_size, 2) / head_size), 1.0
    trained_length = {**given, **config}.get("original_max_position_embeddings") or config[
        "max_position_embeddings"
    ]
    kept: Any  # for each frequency, how much of it stays unscaled
    match given.get("rope_type", given.get("type", "default")):
        case "default" | "dynamic":  # the latter changes only texts past the model's limit
            kept, given = 1, {"factor": 1}
        case "linear":
            kept = 0
        case "llama3":
            low, high = given["low_freq_factor"], given["high_freq_factor"]
            kept = np.clip((trained_length * frequencies / (2 * np.pi) - low) / (high - low), 0, 1)
        case "yarn":
            given.setdefault("factor", config["max_position_embeddings"] / trained_length)
            kept, gain = _yarn(given, trained_length, head_size)
        case other:
            raise unreproducible("rope_type", other)
    return Rotation(tuple((frequencies * (kept + (1 - kept) / given["factor"])).tolist()), gain)


def _turning(config: Json, given: Json, head_size: int) -> int:
    """How many of a head's features turn."""
    share: Any = given.get("partial_rotary_factor", config.get("partial_rotary_factor", 1))
    if not 0 < share <= 1 or (turning := int(head_size * share)) % 2:
        raise unreproducible("partial_rotary_factor", share)
    return turning


def partial_rotation(config: Json, head_size: int) -> Rotation:
    given = rope_parameters(config)
    return rotation(config, {**given, "partial_rotary_factor": 1}, _turning(config, given, head_size))


def proportional_rotation(config: Json, given: Json, head_size: int) -> Rotation:
    """Where the type is that, a head's slowest features stand still, and the others turn as in a whole head."""
    if given.get("rope_type") != "proportional":
        return rotation(config, given, head_size)
    whole = rotation(
        config,
        {"rope_theta": given["rope_theta"], "rope_type": "linear", "factor": given.get("factor", 1)},
        head_size,
    )
    turning = int(given.get("partial_rotary_factor", 1) * head_size // 2)
    return Rotation(tuple(own * (place < turning) for place, own in enumerate(whole.frequencies)))


def phi3_rotation(config: Json, head_size: int) -> tuple[Rotation, int]:
    """With the longest text that gets it. LongRoPE (Ding et al. 2024) turns every token of a longer one otherwise."""
    given, longest = rope_parameters(config), config["max_position_embeddings"]
    turning = _turning(config, given, head_size)
    plain = rotation(config, {**given, "rope_type": "default", "partial_rotary_factor": 1}, turning)
    if (kind := given.get("rope_type", given.get("type", "default"))) == "default":
        return plain, longest
    if kind not in ("longrope", "su", "yarn"):  # the last two are its older names in this family
        raise unreproducible("rope_type", kind)
    trained_length = config["original_max_position_embeddings"]
    stretch = max(given.get("factor", longest / trained_length), 1)
    gain = given.get("attention_factor", math.sqrt(1 + math.log(stretch) / math.log(trained_length)))
    frequencies = (own / factor for own, factor in zip(plain.frequencies, given["short_factor"], strict=True))
    return Rotation(tuple(frequencies), gain), int(trained_length)


def _yarn(given: Json, trained_length: int, head_size: int) -> tuple[np.ndarray, float]:
    """Peng et al. (2023): frequencies that turn often within the trained length stay, and scores gain a factor."""
    if odd := given.keys() & {"mscale", "mscale_all_dim"}:
        raise unreproducible(min(odd), given[min(odd)])
    first, last = (
        head_size * math.log(trained_length / (2 * math.pi * turns), given["rope_theta"]) / 2
        for turns in (given.get("beta_fast") or 32, given.get("beta_slow") or 1)
    )
    if given.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_size - 1)
    kept = 1 - np.clip((np.arange(head_size // 2) - first) / (last - first or 0.001), 0, 1)
    return kept, given.get("attention_factor", 1 + 0.1 * math.log(max(given["factor"], 1)))


def t5_buckets(buckets: int = 32, farthest: int = 128, both_ways: bool = True) -> tuple[int, ...]:
    """For the offsets -farthest to farthest. Half of a side's buckets are exact, and the rest grow as a logarithm."""
    offsets, count = np.arange(-farthest, farthest + 1), buckets // 2 if both_ways else buckets
    distances, exact = abs(offsets) if both_ways else np.maximum(-offsets, 0), count // 2
    # In float32, as in `transformers`, since some distances lie just on a bucket's edge.
    logarithms = np.log(np.maximum(distances, exact).astype(np.float32) / exact, dtype=float).astype(
        np.float32
    )
    far = exact + (logarithms / math.log(farthest / exact) * (count - exact)).astype(int)
    own = np.where(distances < exact, distances, np.minimum(far, count - 1))
    return tuple((own + count * both_ways * (offsets > 0)).tolist())


def deberta_buckets(positions: int, buckets: int, farthest: int) -> tuple[int, ...]:
    """For the offsets -positions to positions. With `buckets`, the farther half of them grow as a logarithm."""
    behind = -np.arange(-positions, positions + 1)
    span, exact = buckets if buckets > 0 else farthest, buckets // 2
    if buckets > 0:
        growth = np.log(np.maximum(abs(behind), exact) / exact) / np.log((farthest - 1) / exact)
        behind = np.where(
            abs(behind) <= exact, behind, np.sign(behind) * (np.ceil(growth * (exact - 1)) + exact)
        )
    return tuple(np.clip(behind + span, 0, 2 * span - 1).astype(int).tolist())
