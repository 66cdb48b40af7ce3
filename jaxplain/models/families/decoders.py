"""The tables of the families whose tokens see only those before them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from jaxplain.models.config import Layout, Rotation
from jaxplain.models.families.family import PLAIN, Family, Json, sizes, unreproducible
from jaxplain.models.families.positions import (
    layer_rotation,
    local_layers,
    phi3_rotation,
    rope_parameters,
    rotation,
)


def _gpt2_settings(config: Json) -> dict[str, Any]:
    return sizes(config, config.get("n_inner") or 4 * config["n_embd"], GPT2.aliases) | {
        "epsilon": config.get("layer_norm_epsilon", 1e-5),
        "activation": config.get("activation_function", "gelu_new"),
        "scale_by_width": config.get("scale_attn_weights", True),
        "scale_by_depth": config.get("scale_attn_by_inverse_layer_idx", False),
        "hidden_dropout": config.get("resid_pdrop", 0.1),
        "attention_dropout": config.get("attn_pdrop", 0.1),
        "head_dropout": 0.0,
    }


GPT2: Family = Family(
    layout=Layout(causal=True, pre_norm=True, reads_last=True, framed=False),
    architecture="GPT2",
    prefix="transformer.",
    settings=_gpt2_settings,
    aliases={
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    },
    only=PLAIN | {"is_causal": True},
    special_tokens=dict.fromkeys(("pad", "mask"), ("eos", "<|endoftext|>")),
    body={"words": "wte", "positions": "wpe", "norm": "ln_f"},
    blocks="h.",
    block={
        "qkv": "attn.c_attn",
        "out": "attn.c_proj",
        "attention_norm": "ln_1",
        "up": "mlp.c_fc",
        "down": "mlp.c_proj",
        "output_norm": "ln_2",
    },
    classifier={"output": "score"},
    language_model={"decoder": "lm_head"},
    language_model_class="LMHeadModel",
    conv1d=True,
    embeds_token_types_as_words=True,
    without_bias=frozenset({"score"}),
)


def llama_settings(config: Json, biased: Collection[str]) -> dict[str, Any]:
    heads = config["num_attention_heads"]
    return sizes(config) | {
        "key_heads": config.get("num_key_value_heads", heads),
        "head_size": config.get("head_dim", config["hidden_size"] // heads),
        "unbiased": tuple(part for part in ("qkv", "out", "up", "down") if part not in biased),
        "epsilon": config.get("rms_norm_eps", 1e-6),
        "activation": config.get("hidden_act", "silu"),
        "hidden_dropout": 0.0,
        "attention_dropout": config.get("attention_dropout", 0.0),
        "head_dropout": 0.0,
    }


def attention_biases(config: Json) -> tuple[str, ...]:
    return ("qkv", "out") if config.get("attention_bias") else ()


def windows_where(config: Json, is_local: Sequence[bool]) -> tuple[int | None, ...]:
    """`sliding_window` counts the query itself."""
    return tuple(config["sliding_window"] - 1 if local else None for local in is_local)


def windows_everywhere(config: Json) -> tuple[int | None, ...]:
    return windows_where(config, ["sliding_window" in config] * config["num_hidden_layers"])


def _optional_windows(config: Json, usual: Sequence[bool]) -> tuple[int | None, ...]:
    """Where they must be switched on. `usual` then says which blocks have one, unless `layer_types` does."""
    slides = bool(config.get("use_sliding_window")) and "sliding_window" in config
    if any(is_local := local_layers(config, [slides and own for own in usual])) and not slides:
        raise unreproducible("layer_types", config["layer_types"])
    return windows_where(config, is_local)


def _rotating_alike(config: Json, biased: Collection[str]) -> dict[str, Any]:
    settings = llama_settings(config, biased)
    own = rotation(config, rope_parameters(config), settings["head_size"])
    return settings | {"rotations": (own,) * settings["layers"]}


def _rotating_by_window(config: Json, period: int, full_theta: float, local_theta: float) -> dict[str, Any]:
    """The last block of each `period` sees the whole text, and only its rotation may be scaled."""
    settings = llama_settings(config, attention_biases(config))
    is_local = local_layers(config, [(layer + 1) % period > 0 for layer in range(settings["layers"])])
    size, scaling = settings["head_size"], config.get("rope_scaling", {})
    full = layer_rotation(config, "full_attention", config.get("rope_theta", full_theta), scaling, size)
    local = layer_rotation(config, "sliding_attention", local_theta, {}, size)
    rotations = tuple(local if own else full for own in is_local)
    return settings | {"windows": windows_where(config, is_local), "rotations": rotations}


def _llama_itself(config: Json) -> dict[str, Any]:
    feed_forward_biases = ("up", "down") if config.get("mlp_bias") else ()
    return _rotating_alike(config, attention_biases(config) + feed_forward_biases)


def _qwen_settings(config: Json, biased: Collection[str]) -> dict[str, Any]:
    usual = [layer >= config.get("max_window_layers", 28) for layer in range(config["num_hidden_layers"])]
    return _rotating_alike(config, biased) | {"windows": _optional_windows(config, usual)}


def _gemma3_settings(config: Json) -> dict[str, Any]:
    period, local_theta = config.get("sliding_window_pattern", 6), config.get("rope_local_base_freq", 10_000)
    settings = _rotating_by_window(config, period, 1_000_000, local_theta)
    if config.get("use_bidirectional_attention"):  # EmbeddingGemma, whose window lies half on each side
        windows = tuple(None if own is None else config["sliding_window"] // 2 for own in settings["windows"])
        settings |= {"layout": replace(GEMMA3.layout, causal=False), "windows": windows}
    return settings | {
        "score_divisor": config.get("query_pre_attn_scalar", 256),
        "word_scale": config["hidden_size"] ** 0.5,
        "logit_cap": config.get("final_logit_softcapping"),
        "activation": config.get("hidden_activation", "gelu_pytorch_tanh"),
    }


def _phi3_settings(config: Json) -> dict[str, Any]:
    # Microsoft's checkpoints name a copy of the code that transformers has, which it passes over too.
    code = [own for role, own in config.get("auto_map", {}).items() if role != "AutoTokenizer"]
    if not all("_phi3.Phi3" in own for own in code):
        raise unreproducible("auto_map", config["auto_map"])
    settings = llama_settings(config, ())
    settings |= {"windows": windows_everywhere(config), "hidden_dropout": config.get("resid_pdrop", 0.0)}
    own, longest = phi3_rotation(config, settings["head_size"])
    if longest < settings["position_rows"]:
        settings |= {"position_rows": longest, "limit_reason": ", past which jaxplain cannot follow LongRoPE"}
    return settings | {"rotations": (own,) * settings["layers"]}


def _smollm3_settings(config: Json) -> dict[str, Any]:
    settings, period = _llama_itself(config), config.get("no_rope_layer_interval", 4)
    usual = [(layer + 1) % period for layer in range(settings["layers"])]
    rotates = config.get("no_rope_layers", usual)[: len(usual)]  # despite its name, 1 stands for a rotation
    rotations = zip(settings["rotations"], rotates, strict=True)
    return settings | {
        "rotations": tuple(own if is_used else Rotation(()) for own, is_used in rotations),
        "windows": _optional_windows(config, [not own for own in rotates]),
    }


def _granite_settings(config: Json) -> dict[str, Any]:
    def factor(option: str) -> float:
        if not 0 < (value := config.get(option, 1.0)) < math.inf:
            raise unreproducible(option, value)
        return value

    return _llama_itself(config) | {
        "input_scale": factor("embedding_multiplier"),
        "score_divisor": factor("attention_multiplier") ** -2,
        "branch_scale": factor("residual_multiplier"),
        "logit_scale": 1 / factor("logits_scaling"),
    }


def _ending_with(end: str, **others: tuple[str, str]) -> dict[str, tuple[str, str]]:
    """A decoder has no mask token and often no pad token, so its end of text stands in for both."""
    return dict.fromkeys(("pad", "mask"), ("eos", end)) | others


LLAMA = Family(
    layout=replace(GPT2.layout, rms_norm=True, gated=True),
    architecture="Llama",
    prefix="model.",
    settings=_llama_itself,
    only=GPT2.only,
    special_tokens=_ending_with("</s>", cls=("bos", "<s>")),
    body={"words": "embed_tokens", "norm": "norm"},
    blocks="layers.",
    block={
        "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "out": "self_attn.o_proj",
        "attention_norm": "input_layernorm",
        "up": ("mlp.gate_proj", "mlp.up_proj"),
        "down": "mlp.down_proj",
        "output_norm": "post_attention_layernorm",
    },
    classifier=GPT2.classifier,
    tagging=GPT2.classifier,
    question_answering_prefix="transformer.",
    language_model=GPT2.language_model,
    language_model_class="ForCausalLM",
    ties_by_default=False,
    without_bias=GPT2.without_bias,
)

MISTRAL = replace(
    LLAMA,
    architecture="Mistral",
    settings=lambda config: _rotating_alike(config, ()) | {"windows": windows_everywhere(config)},
    defaults={"sliding_window": 4096, "num_key_value_heads": 8},
    only={**LLAMA.only, "layer_types": None},  # with them, transformers loads another family
    question_answering_prefix=None,
)

QWEN2 = replace(
    LLAMA,
    architecture="Qwen2",
    settings=lambda config: _qwen_settings(config, biased=["qkv"]),
    defaults={"sliding_window": 4096, "num_key_value_heads": 32},
    special_tokens=_ending_with("<|endoftext|>"),
)

QWEN3 = replace(
    QWEN2,
    architecture="Qwen3",
    settings=lambda config: _qwen_settings(config, attention_biases(config)),
    defaults={**QWEN2.defaults, "head_dim": 128},
    block={**LLAMA.block, "query_norm": "self_attn.q_norm", "key_norm": "self_attn.k_norm"},
)

GEMMA3: Family = replace(
    QWEN3,
    layout=replace(LLAMA.layout, branch_norms=True),
    architecture="Gemma3Text",
    settings=_gemma3_settings,
    defaults={"sliding_window": 4096, "num_key_value_heads": 4, "head_dim": 256}
    | {"vocab_size": 262_208, "num_attention_heads": 8, "max_position_embeddings": 131_072},  # beside images
    only={**LLAMA.only, "attn_logit_softcapping": None},
    special_tokens=_ending_with("<eos>", cls=("bos", "<bos>")),
    block={
        **QWEN3.block,
        "attention_branch_norm": "post_attention_layernorm",
        "output_norm": "pre_feedforward_layernorm",
        "output_branch_norm": "post_feedforward_layernorm",
    },
    question_answering_prefix=None,
    language_model_architecture="Gemma3",
    ties_by_default=True,
    stores_scales_less_one=True,
)

PHI3 = replace(
    LLAMA,
    architecture="Phi3",
    settings=_phi3_settings,
    defaults={"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096},
    only={option: value for option, value in LLAMA.only.items() if option != "auto_map"},
    special_tokens=_ending_with("<|endoftext|>", cls=("bos", "<s>")),
    block={**LLAMA.block, "qkv": "self_attn.qkv_proj", "up": "mlp.gate_up_proj"},
    question_answering_prefix=None,
)

SMOLLM3 = replace(
    LLAMA,
    architecture="SmolLM3",
    settings=_smollm3_settings,
    defaults={"num_key_value_heads": 4, "rope_theta": 2_000_000},
    special_tokens=_ending_with("<|end_of_text|>"),
    ties_by_default=True,
)

OLMO3 = replace(
    QWEN2,
    layout=GEMMA3.layout,
    architecture="Olmo3",
    settings=lambda config: _rotating_by_window(config, period=4, full_theta=500_000, local_theta=500_000),
    defaults={"sliding_window": 4096, "rms_norm_eps": 1e-5},
    block={
        **{part: LLAMA.block[part] for part in ("qkv", "out", "up", "down")},
        "all_queries_norm": "self_attn.q_norm",
        "all_keys_norm": "self_attn.k_norm",
        "attention_branch_norm": "post_attention_layernorm",
        "output_branch_norm": "post_feedforward_layernorm",
    },
    question_answering_prefix=None,
)

GRANITE = replace(
    LLAMA,
    architecture="Granite",
    settings=_granite_settings,
    special_tokens=SMOLLM3.special_tokens,
    question_answering_prefix=None,
)
