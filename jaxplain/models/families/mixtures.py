"""The tables of the decoders that have experts, and how their checkpoints name those."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxplain.models.block import Branch
from jaxplain.models.branches.attention import Attention
from jaxplain.models.branches.experts import Experts
from jaxplain.models.branches.feed_forward import FeedForward
from jaxplain.models.checkpoints.weights import Stored
from jaxplain.models.config import Config, Routing
from jaxplain.models.families.decoders import GRANITE, MISTRAL, QWEN3, windows_everywhere
from jaxplain.models.families.family import Json, unreproducible

_OLDER_NAMES = {
    ".block_sparse_moe.input_linear.weight": ".block_sparse_moe.experts.gate_up_proj",
    ".block_sparse_moe.output_linear.weight": ".block_sparse_moe.experts.down_proj",
    ".block_sparse_moe.router.layer.": ".block_sparse_moe.router.",
}
_OF_ONE_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(gate_proj|up_proj|down_proj|w[123])\.weight")
_PLACES = {"gate_proj": ("gate_up_proj", 0), "up_proj": ("gate_up_proj", 1), "down_proj": ("down_proj", 0)}
_PLACES |= {"w1": _PLACES["gate_proj"], "w3": _PLACES["up_proj"], "w2": _PLACES["down_proj"]}


def _stacked(pieces: Sequence[Stored], shape: tuple[int, ...]) -> np.ndarray:
    return np.stack([own.read() for own in pieces]).reshape(shape)


def with_stacked_experts(config: Config, tensors: Mapping[str, Stored]) -> dict[str, Stored]:
    """Most checkpoints hold each expert's matrices apart. A stack with a gap stays so, and is then refused."""
    found, stacks = dict(tensors), defaultdict[str, dict[tuple[int, int], str]](dict)
    for match in filter(None, map(_OF_ONE_EXPERT.fullmatch, tensors)):
        stack, half = _PLACES[match[3]]
        stacks[f"{match[1]}.{stack}"][int(match[2]), half] = match[0]
    for stack, names in stacks.items():
        count, halves = (1 + own for own in max(names))
        pieces = [tensors[names[own]] for own in sorted(names)]
        if len(names) == count * halves and len({own.shape for own in pieces}) == 1:
            shape = count, halves * pieces[0].shape[0], *pieces[0].shape[1:]
            found = {name: own for name, own in found.items() if name not in set(names.values())}
            found[stack] = Stored(
                shape, all(own.holds_floats for own in pieces), partial(_stacked, pieces, shape)
            )
    return found


def _renamed(tensors: Mapping[str, Stored], names: Mapping[str, str]) -> dict[str, Stored]:
    pattern = re.compile("|".join(map(re.escape, names)))
    return {pattern.sub(lambda own: names[own[0]], name): own for name, own in tensors.items()}


def routing(config: Json, count: str, chosen: str, width: str, **others: Any) -> Routing:
    """From the keys that hold those three numbers."""
    if not 0 < config[chosen] <= config[count]:
        raise unreproducible(chosen, config[chosen])
    return Routing(config[count], config[width], chosen=config[chosen], **others)


def feed_forward_of(config: Config) -> type[Branch]:
    return Experts if config.routing else FeedForward


def expert_parts(module: str, router: str = "gate") -> dict[str, str]:
    return {
        "router": f"{module}.{router}",
        "experts_up": f"{module}.experts.gate_up_proj",
        "experts_down": f"{module}.experts.down_proj",
    }


def _branches(config: Config, layer: int) -> Sequence[type[Branch]]:
    return Attention, feed_forward_of(config)


def _mixtral_routing(config: Json) -> dict[str, Any]:
    return {"routing": routing(config, "num_local_experts", "num_experts_per_tok", "intermediate_size")}


def _qwen_settings(config: Json) -> dict[str, Any]:
    dense, step = config.get("mlp_only_layers", ()), config["decoder_sparse_step"]
    are_dense = [layer in dense or (layer + 1) % step > 0 for layer in range(config["num_hidden_layers"])]
    keys = "num_experts", "num_experts_per_tok", "moe_intermediate_size"
    return QWEN3.settings({**config, "use_sliding_window": False, "layer_types": None}) | {
        "windows": windows_everywhere(config) if config.get("use_sliding_window") else (),
        "routing": routing(config, *keys, normalises=bool(config.get("norm_topk_prob"))),
        "block_changes": tuple((("routing", None),) if own else () for own in are_dense),
    }


UNBIASED = MISTRAL.without_bias | {"router", "shared_up", "shared_down", "shared_gate"}
_EIGHT_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}

MIXTRAL = replace(
    MISTRAL,
    architecture="Mixtral",
    settings=lambda config: MISTRAL.settings(config) | _mixtral_routing(config),
    defaults={"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1_000_000, **_EIGHT_EXPERTS},
    aliases={"num_experts": "num_local_experts"},
    branches=_branches,
    without_bias=UNBIASED,
    block={**MISTRAL.block, **expert_parts("mlp")},
    as_listed=lambda config, tensors: with_stacked_experts(
        config, _renamed(tensors, {".block_sparse_moe.": ".mlp."})
    ),
)

GRANITE_MOE = replace(
    GRANITE,
    architecture="GraniteMoe",
    settings=lambda config: GRANITE.settings(config) | _mixtral_routing(config),
    defaults=_EIGHT_EXPERTS,
    branches=_branches,
    without_bias=UNBIASED,
    block={**GRANITE.block, **expert_parts("block_sparse_moe", "router")},
    as_listed=lambda config, tensors: _renamed(tensors, _OLDER_NAMES),
)

QWEN3_MOE = replace(
    QWEN3,
    architecture="Qwen3Moe",
    settings=_qwen_settings,
    defaults={
        "sliding_window": 4096,
        "num_key_value_heads": 4,
        "decoder_sparse_step": 1,
        "num_experts_per_tok": 8,
    },
    aliases={"num_local_experts": "num_experts"},
    branches=_branches,
    without_bias=UNBIASED,
    block={**QWEN3.block, **expert_parts("mlp")},
    as_listed=with_stacked_experts,
)
