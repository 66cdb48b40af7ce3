"""The tables of T5, BART and Marian."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxplain.basics.errors import JaxplainError
from jaxplain.models.block import Branch
from jaxplain.models.branches.attention import Attention
from jaxplain.models.branches.attention_kinds import CrossAttention
from jaxplain.models.branches.feed_forward import FeedForward
from jaxplain.models.checkpoints.weights import Stored
from jaxplain.models.config import Config, Layout
from jaxplain.models.families.family import PLAIN, Family, Json, Names, spelled, unreproducible
from jaxplain.models.families.positions import t5_buckets

_UNREAD = re.compile(r"\.(version|EncDecAttention\.relative_attention_bias\.weight)$")
_T5_BUCKETS = {"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128}
_LONGEST_T5_TEXT = 16384  # it has no limit of its own


def _stacks(layout: Layout, encoder_layers: int, decoder_layers: int, **changes: Any) -> dict[str, Any]:
    own = ("layout", replace(layout, causal=True)), *changes.items()
    blocks = ((),) * encoder_layers + (own, (*own, ("reads_encoder", True))) * decoder_layers
    counts = {"encoder_layers": encoder_layers, "layers": len(blocks)}
    return counts | {"layout": layout, "block_changes": blocks}


def _branches(config: Config, layer: int) -> tuple[type[Branch], ...]:
    if config.reads_encoder:
        return CrossAttention, FeedForward
    return (Attention,) if config.layout.causal else (Attention, FeedForward)


def _stack_and_number(config: Config, layer: int) -> tuple[str, int]:
    return ("decoder", (layer - config.encoder_layers) // 2) if config.layout.causal else ("encoder", layer)


def _one_table(config: Config, tensors: Mapping[str, Stored], prefix: str) -> dict[str, Stored]:
    """A checkpoint may store the shared word embeddings under any of three names."""
    names = [f"{prefix}{own}.weight" for own in ("shared", "encoder.embed_tokens", "decoder.embed_tokens")]
    copies = [tensors[name] for name in names if name in tensors]
    if not all(own.equals(copies[0]) for own in copies):
        raise JaxplainError(
            f"The two stacks of {config.name} have their own embeddings. Choose another model."
        )
    others = {name: own for name, own in tensors.items() if not (name in names or _UNREAD.search(name))}
    return others | dict(zip(names, copies[:1], strict=False))


def _t5_settings(config: Json) -> dict[str, Any]:
    kind = config["feed_forward_proj"]
    is_gated = config.get("is_gated_act", kind.startswith("gated-"))
    buckets = [config[f"relative_attention_{name}"] for name in ("num_buckets", "max_distance")]
    layers = config["num_layers"], config.get("num_decoder_layers", config["num_layers"])
    scales = config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False)
    layout, one_way = replace(T5.layout, gated=is_gated), t5_buckets(buckets[0], buckets[1], both_ways=False)
    return _stacks(layout, *layers, offset_buckets=one_way) | {
        "vocabulary_size": config["vocab_size"],
        "width": config["d_model"],
        "heads": config["num_heads"],
        "head_size": config["d_kv"],
        "feed_forward_width": config["d_ff"],
        "position_rows": _LONGEST_T5_TEXT,
        "offset_rows": buckets[0],
        "offset_buckets": t5_buckets(*buckets),
        "unbiased": ("qkv", "q", "kv", "out", "up", "down"),
        "scale_by_width": False,
        "logit_scale": config["d_model"] ** -0.5 if scales else 1.0,
        "decoder_start": config.get("decoder_start_token_id", config.get("pad_token_id", 0)),
        "epsilon": config.get("layer_norm_epsilon", 1e-6),
        "activation": config.get("dense_act_fn", "gelu_new" if kind == "gated-gelu" else kind.split("-")[-1]),
        **dict.fromkeys(("hidden_dropout", "attention_dropout"), config.get("dropout_rate", 0.1)),
        "head_dropout": config.get("classifier_dropout", 0.0),
    }


def _t5_block(config: Config, layer: int) -> tuple[str, Names]:
    stack, number = _stack_and_number(config, layer)
    place, attention = (1, "1.EncDecAttention") if config.reads_encoder else (0, "0.SelfAttention")
    q, k, v, out = (f"{attention}.{name}" for name in "qkvo")
    dense = f"{place + 1}.DenseReluDense"
    return f"{stack}.block.{number}.layer", {
        **{"qkv": (q, k, v), "q": q, "kv": (k, v), "out": out, "attention_norm": f"{place}.layer_norm"},
        "up": (f"{dense}.wi_0", f"{dense}.wi_1") if config.layout.gated else f"{dense}.wi",
        "down": f"{dense}.wo",
        "output_norm": f"{place + 1}.layer_norm",
    }


def _t5_as_stored(config: Config, tensors: dict[str, Any]) -> dict[str, Any]:
    prefix = T5.prefix if config.predicts_next_token else ""
    return {name.removeprefix(prefix): own for name, own in tensors.items()}


T5: Family = Family(
    layout=Layout(encoder_decoder=True, pre_norm=True, rms_norm=True, reads_last=True),
    architecture="T5",
    prefix="transformer.",
    settings=_t5_settings,
    defaults=_T5_BUCKETS | {"feed_forward_proj": "relu"},
    aliases={"hidden_size": "d_model", "num_attention_heads": "num_heads", "num_hidden_layers": "num_layers"},
    only=PLAIN | {"is_decoder": False, "is_encoder_decoder": True},
    special_tokens=spelled(pad="<pad>", unk="<unk>")
    | {"mask": ("unk", "<unk>"), "cls": ("eos", "</s>"), "sep": ("eos", "</s>")},
    body={
        "words": "shared",
        "encoder_offset_bias": "encoder.block.0.layer.0.SelfAttention.relative_attention_bias",
        "encoder_norm": "encoder.final_layer_norm",
        "offset_bias": "decoder.block.0.layer.0.SelfAttention.relative_attention_bias",
        "norm": "decoder.final_layer_norm",
    },
    blocks="",
    block={},
    stored_block=_t5_block,
    branches=_branches,
    as_listed=lambda config, tensors: _one_table(config, tensors, T5.prefix),
    as_stored=_t5_as_stored,
    classifier={"pool": "classification_head.dense", "output": "classification_head.out_proj"},
    language_model={"decoder": "lm_head"},
    language_model_class="ForConditionalGeneration",
    always_ties=True,
    head_activation_is_module=False,
)
MT5 = replace(
    T5,
    architecture="MT5",
    settings=lambda config: _t5_settings(config) | {"logit_scale": 1.0},
    defaults=_T5_BUCKETS | {"feed_forward_proj": "gated-gelu"},
)


def _bart_settings(config: Json, offset: int = 2) -> dict[str, Any]:
    if config["decoder_attention_heads"] != config["encoder_attention_heads"]:
        raise unreproducible("decoder_attention_heads", config["decoder_attention_heads"])
    layers = config["encoder_layers"], config["decoder_layers"]
    return _stacks(BART.layout, *layers, feed_forward_width=config["decoder_ffn_dim"]) | {
        "vocabulary_size": config["vocab_size"],
        "width": config["d_model"],
        "heads": config["encoder_attention_heads"],
        "feed_forward_width": config["encoder_ffn_dim"],
        "position_rows": config.get("max_position_embeddings", 1024) + offset,
        "position_offset": offset,
        "word_scale": config["d_model"] ** 0.5 if config.get("scale_embedding") else 1.0,
        "decoder_start": config["decoder_start_token_id"],
        "epsilon": 1e-5,
        "activation": config.get("activation_function", "gelu"),
        "hidden_dropout": config.get("dropout", 0.1),
        "attention_dropout": config.get("attention_dropout", 0.0),
        "head_dropout": config.get("classifier_dropout", 0.0),
    }


def _bart_block(config: Config, layer: int) -> tuple[str, Names]:
    stack, number = _stack_and_number(config, layer)
    attention = "encoder_attn" if config.reads_encoder else "self_attn"
    q, k, v, out = (f"{attention}.{name}_proj" for name in ("q", "k", "v", "out"))
    names: Names = {"qkv": (q, k, v), "q": q, "kv": (k, v), "out": out, "up": "fc1", "down": "fc2"}
    norms = {"attention_norm": f"{attention}_layer_norm", "output_norm": "final_layer_norm"}
    return f"{stack}.layers.{number}", {**names, **norms}


def _bart_as_listed(config: Config, tensors: Mapping[str, Stored]) -> dict[str, Stored]:
    bias = tensors.get("final_logits_bias") or Stored.of(np.zeros(config.vocabulary_size))
    return _one_table(config, tensors, BART.prefix) | {"final_logits.bias": Stored.of(bias.read().ravel())}


def _bart_as_stored(config: Config, tensors: dict[str, Any]) -> dict[str, Any]:
    if config.predicts_next_token:
        tensors["final_logits_bias"] = tensors.pop("final_logits.bias")[None]
    return {name: own for name, own in tensors.items() if name != "lm_head.bias"}


def _marian_as_listed(config: Config, tensors: Mapping[str, Stored]) -> dict[str, Stored]:
    """Its positions are sines and then cosines, which a checkpoint need not store."""
    angles = np.arange(config.position_rows)[:, None] / 1e4 ** (np.arange(0, config.width, 2) / config.width)
    table = Stored.of(np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)[:, : config.width])
    positions = {f"model.{stack}.embed_positions.weight": table for stack in ("encoder", "decoder")}
    return positions | _bart_as_listed(config, tensors)


BART: Family = replace(
    T5,
    layout=Layout(encoder_decoder=True, reads_last=True),
    architecture="Bart",
    prefix="model.",
    settings=_bart_settings,
    defaults={"decoder_start_token_id": 2, "forced_eos_token_id": 2},
    aliases={"hidden_size": "d_model", "num_attention_heads": "encoder_attention_heads"},
    special_tokens=spelled(pad="<pad>", mask="<mask>", cls="<s>", sep="</s>", unk="<unk>"),
    body={
        "words": "shared",
        "encoder_positions": "encoder.embed_positions",
        "encoder_norm": "encoder.layernorm_embedding",
        "positions": "decoder.embed_positions",
        "norm": "decoder.layernorm_embedding",
    },
    stored_block=_bart_block,
    as_listed=_bart_as_listed,
    as_stored=_bart_as_stored,
    language_model={"decoder": "lm_head", "bias": "final_logits"},
    always_ties=False,
)
MARIAN = replace(
    BART,
    architecture="Marian",
    settings=lambda config: _bart_settings(config, offset=0),
    defaults={"decoder_start_token_id": 58100, "forced_eos_token_id": 0},
    only={**BART.only, "share_encoder_decoder_embeddings": True},
    special_tokens=T5.special_tokens,
    body={part: name for part, name in BART.body.items() if "norm" not in part},
    as_listed=_marian_as_listed,
    language_model_class="MTModel",
)
