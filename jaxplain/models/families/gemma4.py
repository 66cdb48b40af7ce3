"""The table of Gemma 4, whose blocks differ in their sizes and share keys."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jaxplain.models.block import Branch
from jaxplain.models.branches.attention_kinds import SharingAttention
from jaxplain.models.branches.experts import ExpertsBesideDense
from jaxplain.models.branches.feed_forward import FeedForward
from jaxplain.models.branches.token_input import TokenInput
from jaxplain.models.checkpoints.weights import Stored
from jaxplain.models.config import Config
from jaxplain.models.families.decoders import GEMMA3, LLAMA, attention_biases, llama_settings, windows_where
from jaxplain.models.families.family import Json, unreproducible
from jaxplain.models.families.mixtures import UNBIASED, routing
from jaxplain.models.families.positions import local_layers, proportional_rotation

_ROTATIONS = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 10_000},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1_000_000},
}
_HEAD_SIZES = {"head_dim": "head_size", "num_key_value_heads": "key_heads"}
_OF_KEYS = re.compile(r"model\.layers\.(\d+)\.self_attn\.[kv]_(proj|norm)\.")


def _head_sizes(config: Json, layer: int, is_local: bool) -> dict[str, int]:
    """Newer files list them for each block."""
    if "per_layer_config" in config:
        given = {int(number): own for number, own in config["per_layer_config"].items()}.get(layer, {})
    else:
        heads = config.get("num_global_key_value_heads") if config.get("attention_k_eq_v") else None
        given = {} if is_local else {"head_dim": config["global_head_dim"], "num_key_value_heads": heads}
    if not given.keys() <= _HEAD_SIZES.keys() or not all(own is None or own > 0 for own in given.values()):
        raise unreproducible("per_layer_config", config.get("per_layer_config"))
    return {_HEAD_SIZES[key]: own for key, own in given.items() if own}


def _block_changes(config: Json, is_local: Sequence[bool], layer: int) -> dict[str, Any]:
    changes: dict[str, Any] = _head_sizes(config, layer, is_local[layer])
    projection = "qk" if config.get("attention_k_eq_v") and not is_local[layer] else "qkv"
    absent = ["output_gain"] if config["hidden_size_per_layer_input"] else []
    if layer >= (first_sharing := len(is_local) - config.get("num_kv_shared_layers", 0)):
        if not (alike := [own for own in range(first_sharing) if is_local[own] == is_local[layer]]):
            raise unreproducible("num_kv_shared_layers", config["num_kv_shared_layers"])
        projection, absent, changes["keys_from"] = "q", [*absent, "key_norm"], alike[-1]
        changes["feed_forward_width"] = config["intermediate_size"] * (
            2 if config.get("use_double_wide_mlp") else 1
        )
    return changes | {"absent": (*absent, *(own for own in ("qkv", "qk", "q") if own != projection))}


def _settings(config: Json) -> dict[str, Any]:
    settings, token_width = (
        llama_settings(config, attention_biases(config)),
        config["hidden_size_per_layer_input"],
    )
    if config.get("use_bidirectional_attention") not in (None, False, "vision"):
        raise unreproducible("use_bidirectional_attention", config["use_bidirectional_attention"])
    if token_width and config["vocab_size_per_layer_input"] != config["vocab_size"]:
        raise unreproducible("vocab_size_per_layer_input", config["vocab_size_per_layer_input"])
    layers = range(settings["layers"])
    is_local = [
        *local_layers(config, [(layer + 1) % 6 > 0 for layer in layers])[:-1],
        False,
    ]  # as transformers does
    changes = [_block_changes(config, is_local, own) for own in layers]
    by_type = config.get("rope_parameters", _ROTATIONS)
    rotations = [
        proportional_rotation(
            config,
            by_type["sliding_attention" if local else "full_attention"],
            (settings | own)["head_size"],
        )
        for local, own in zip(is_local, changes, strict=True)
    ]
    experts = "num_experts", "top_k_experts", "moe_intermediate_size"
    return settings | {
        "windows": windows_where(config, is_local),
        "rotations": tuple(rotations),
        "block_changes": tuple(tuple(own.items()) for own in changes),
        "routing": routing(config, *experts) if config.get("enable_moe_block") else None,
        "token_input_width": token_width,
        "unbiased": (*settings["unbiased"], *["qk", "q"] * ("qkv" in settings["unbiased"])),
        "absent": () if token_width else ("token_inputs", "token_input_projection", "token_input_norm"),
        "scale_by_width": False,
        "word_scale": config["hidden_size"] ** 0.5,
        "logit_cap": config.get("final_logit_softcapping"),
        "activation": config.get("hidden_activation", "gelu_pytorch_tanh"),
    }


def _branches(config: Config, layer: int) -> Sequence[type[Branch]]:
    feed_forward = ExpertsBesideDense if config.routing else FeedForward
    return (SharingAttention, feed_forward, TokenInput)[: 3 if config.token_input_width else 2]


def _without_unused_keys(config: Config, tensors: Mapping[str, Stored]) -> dict[str, Stored]:
    """A block that shares another's keys may have stored projections for its own."""
    sharing = {str(layer) for layer in range(config.layers) if config.for_block(layer).keys_from is not None}
    return {
        name: own
        for name, own in tensors.items()
        if not ((match := _OF_KEYS.match(name)) and match[1] in sharing)
    }


GEMMA4 = replace(
    GEMMA3,
    architecture="Gemma4Text",
    language_model_architecture="Gemma4",
    settings=_settings,
    defaults={
        "sliding_window": 512,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 256,
        "vocab_size_per_layer_input": 262_144,
    },
    only={option: value for option, value in LLAMA.only.items() if option != "per_layer_config"},
    body={
        **GEMMA3.body,
        "token_inputs": "embed_tokens_per_layer",
        "token_input_projection": "per_layer_model_projection",
        "token_input_norm": "per_layer_projection_norm",
    },
    branches=_branches,
    block={
        **GEMMA3.block,
        "qk": ("self_attn.q_proj", "self_attn.k_proj"),
        "q": "self_attn.q_proj",
        "output_gain": "layer_scalar",
        "token_gate": "per_layer_input_gate",
        "token_out": "per_layer_projection",
        "token_branch_norm": "post_per_layer_input_norm",
        "token_gain": "layer_scalar",
        "router": "router.proj",
        "router_scale": "router.scale",
        "expert_scales": "router.per_expert_scale",
        "experts_up": "experts.gate_up_proj",
        "experts_down": "experts.down_proj",
        "dense_norm": "pre_feedforward_layernorm",
        "dense_branch_norm": "post_feedforward_layernorm_1",
        "experts_norm": "pre_feedforward_layernorm_2",
        "experts_branch_norm": "post_feedforward_layernorm_2",
    },
    without_bias=UNBIASED | {"token_gate", "token_out", "token_input_projection"},
    as_listed=_without_unused_keys,
    stores_scales_less_one=False,
)
