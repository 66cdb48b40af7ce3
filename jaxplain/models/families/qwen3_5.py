"""The tables of Qwen3.5, most of whose blocks are recurrent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxplain.models.block import Branch
from jaxplain.models.branches.attention_kinds import GatedAttention
from jaxplain.models.branches.delta_net import DeltaNet
from jaxplain.models.config import Config, Recurrence
from jaxplain.models.families.decoders import QWEN3, attention_biases, llama_settings
from jaxplain.models.families.family import Json, unreproducible
from jaxplain.models.families.mixtures import (
    UNBIASED,
    expert_parts,
    feed_forward_of,
    routing,
    with_stacked_experts,
)
from jaxplain.models.families.positions import partial_rotation

_RECURRENCE = {
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}  # in the order of its fields


def _settings(config: Json) -> dict[str, Any]:
    settings, period = (
        llama_settings(config, attention_biases(config)),
        config.get("full_attention_interval", 4),
    )
    usual = [
        "linear_attention" if (layer + 1) % period else "full_attention"
        for layer in range(settings["layers"])
    ]
    kinds = config.get("layer_types", usual)
    if len(kinds) != len(usual) or not set(kinds) <= {"linear_attention", "full_attention"}:
        raise unreproducible("layer_types", kinds)
    recurrence = Recurrence(*(config[key] for key in _RECURRENCE))
    if recurrence.value_heads % recurrence.key_heads:
        raise unreproducible("linear_num_key_heads", recurrence.key_heads)
    return settings | {
        "rotations": (partial_rotation(config, settings["head_size"]),) * settings["layers"],
        "recurrence": recurrence,
        "block_changes": tuple((("recurrence", None),) if own == "full_attention" else () for own in kinds),
    }


def _with_experts(config: Json) -> dict[str, Any]:
    keys, shared = (
        ("num_experts", "num_experts_per_tok", "moe_intermediate_size"),
        "shared_expert_intermediate_size",
    )
    settings = _settings({**config, "intermediate_size": config[shared]})
    return settings | {"routing": routing(config, *keys, shared_width=config[shared])}


def _branches(config: Config, layer: int) -> Sequence[type[Branch]]:
    return DeltaNet if config.recurrence else GatedAttention, feed_forward_of(config)


QWEN3_5 = replace(
    QWEN3,
    architecture="Qwen3_5Text",
    language_model_architecture="Qwen3_5",
    settings=_settings,
    defaults={"num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25, **_RECURRENCE},
    branches=_branches,
    block={
        **QWEN3.block,
        "into": tuple(f"linear_attn.in_proj_{own}" for own in ("qkv", "z", "b", "a")),
        "convolution": "linear_attn.conv1d.weight",
        "log_decay_scales": "linear_attn.A_log",
        "decay_biases": "linear_attn.dt_bias",
        "state_norm": "linear_attn.norm",
        "state_out": "linear_attn.out_proj",
    },
    question_answering_prefix=None,
    stores_scales_less_one=True,
    without_bias=UNBIASED | {"into", "state_out"},
    whole_scales=("state_norm",),
)

QWEN3_5_MOE = replace(
    QWEN3_5,
    architecture="Qwen3_5MoeText",
    language_model_architecture="Qwen3_5Moe",
    settings=_with_experts,
    defaults={**QWEN3_5.defaults, "num_key_value_heads": 2, "num_experts_per_tok": 8},
    block={
        **QWEN3_5.block,
        **expert_parts("mlp"),
        "shared_up": ("mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"),
        "shared_down": "mlp.shared_expert.down_proj",
        "shared_gate": "mlp.shared_expert_gate",
    },
    as_listed=with_stacked_experts,
)
