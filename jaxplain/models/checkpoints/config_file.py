"""Reading config.json. Each setting that changes the prediction is followed, or refused by name."""

import json
import re
from pathlib import Path
from typing import Any

from jaxplain.basics.errors import JaxplainError, check_choice
from jaxplain.models.arithmetic import ACTIVATIONS
from jaxplain.models.checkpoints.adapters import HEAD_TYPES, Adapter, architecture_of
from jaxplain.models.checkpoints.dequantising import scheme_of
from jaxplain.models.checkpoints.hub import commit_of, locate
from jaxplain.models.checkpoints.json_file import between, corrupt, read_json, with_types_checked
from jaxplain.models.checkpoints.text_model import text_settings
from jaxplain.models.config import Config
from jaxplain.models.families.family import Family, Json, unreproducible
from jaxplain.models.families.table import FAMILIES
from jaxplain.models.targets.task import all_tasks

BASE_MODEL_KEY = "jaxplain_base_model"
FRESH_WEIGHT_KEY = "jaxplain_fresh_weight"
USUAL_PROBLEM_TYPE = "single_label_classification"
_MOST_ROWS, _MOST_FEATURES, _MOST_PARTS = 100_000_000, 1_000_000, 10_000
_FRACTIONS = (
    "layer_norm_eps", "layer_norm_epsilon", "hidden_dropout_prob", "attention_probs_dropout_prob",
    "classifier_dropout", "dropout", "attention_dropout", "seq_classif_dropout", "resid_pdrop", "attn_pdrop",
    "norm_eps", "rms_norm_eps", "mlp_dropout", "cls_dropout",
)  # fmt: skip
_ROWS, _FEATURES, _PARTS = between(1, _MOST_ROWS), between(1, _MOST_FEATURES), between(1, _MOST_PARTS)
_TYPES = {
    **dict.fromkeys(("vocab_size", "max_position_embeddings", "n_positions"), _ROWS),
    **dict.fromkeys(("sliding_window", "local_attention"), _ROWS),
    **dict.fromkeys(("hidden_size", "dim", "n_embd", "intermediate_size", "hidden_dim"), _FEATURES),
    **dict.fromkeys(("d_model", "d_kv", "d_ff", "encoder_ffn_dim", "decoder_ffn_dim"), _FEATURES),
    **dict.fromkeys(("num_layers", "num_decoder_layers", "encoder_layers", "decoder_layers"), _PARTS),
    **dict.fromkeys(("num_heads", "encoder_attention_heads", "relative_attention_max_distance"), _PARTS),
    "decoder_start_token_id": between(0, _MOST_ROWS),
    **dict.fromkeys(("head_dim", "attention_head_size", "embedding_size"), _FEATURES),
    **dict.fromkeys(("num_hidden_layers", "n_layers", "n_layer"), _PARTS),
    **dict.fromkeys(("num_attention_heads", "n_heads", "n_head", "num_key_value_heads"), _PARTS),
    **dict.fromkeys(("global_attn_every_n_layers", "sliding_window_pattern"), _PARTS),
    **dict.fromkeys(("position_buckets", "max_relative_positions"), between(-1, _MOST_FEATURES)),
    **dict.fromkeys(("num_experts", "num_local_experts", "num_experts_per_tok", "top_k_experts"), _PARTS),
    **dict.fromkeys(("decoder_sparse_step", "full_attention_interval", "linear_conv_kernel_dim"), _PARTS),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads", "num_global_key_value_heads"), _PARTS),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "global_head_dim"), _FEATURES),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), _FEATURES),
    **dict.fromkeys(("text_config", "quantization_config"), dict),
    "hidden_size_per_layer_input": between(0, _MOST_FEATURES),
    "num_kv_shared_layers": between(0, _MOST_PARTS),
    "max_window_layers": between(0, _MOST_PARTS),
    "n_inner": between(0, _MOST_FEATURES),
    "type_vocab_size": between(0, _MOST_ROWS),
    "pad_token_id": between(-_MOST_ROWS, _MOST_ROWS),
    **dict.fromkeys(_FRACTIONS, between(0, 1, float)),
    **dict.fromkeys(("query_pre_attn_scalar", "final_logit_softcapping", FRESH_WEIGHT_KEY), float),
    **dict.fromkeys(("scale_attn_weights", "scale_attn_by_inverse_layer_idx"), bool | int),
    "tie_word_embeddings": bool | int,
    **dict.fromkeys(("model_type", BASE_MODEL_KEY), str),
    **HEAD_TYPES,
}


def read_config(name: str | Path, revision: str | None = None) -> tuple[Config, Json]:
    folder = locate(name, revision)
    adapter = Adapter.at(name, revision)
    path = (locate(*adapter.base) if adapter else folder) / "config.json"
    raw = with_types_checked(text_settings(read_json(path, _TYPES)), _TYPES, path)
    raw = adapter.settings_over(raw) if adapter else raw
    if raw.get("problem_type"):
        known = [task.problem_type for task in all_tasks().values() if task.problem_type]
        check_choice(f"problem_type in {name}:", raw["problem_type"], known)
    family = raw.get("model_type") or _unnamed_family(raw)
    if family not in FAMILIES:
        raise JaxplainError(f"{name} is of the family {family!r}. Choose a model of: {', '.join(FAMILIES)}.")
    try:
        settings = _settings(FAMILIES[family], raw)
    except JaxplainError as error:
        raise JaxplainError(f"{name} {error}") from None
    except KeyError as error:
        raise corrupt(path, f"it has no {error}") from error
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise corrupt(path, f"a setting has the wrong form: {error}") from error
    config = Config(
        family=family,
        name=str(name),
        revision=commit_of(name, folder),
        base_model=raw.get(BASE_MODEL_KEY),
        checkpoint_config=json.dumps(raw),
        **settings,
    )
    for activation in (config.activation, config.head_activation):
        check_choice(f"activation in {name}:", activation, ACTIVATIONS)
    if config.heads % (config.key_heads or 1):
        raise corrupt(path, f"{config.key_heads} key heads do not divide its {config.heads} heads")
    if config.width % config.heads and not config.head_size:
        raise corrupt(path, f"{config.heads} heads do not divide the width {config.width}")
    if not 0 <= config.position_offset < config.position_rows:
        raise corrupt(path, "its pad_token_id leaves no positions")
    return config, raw


def _unnamed_family(raw: Json) -> str | None:
    """Old checkpoints have no `model_type`. The oldest name no class either, and are BERT's."""
    if not raw.get("architectures"):
        return None if raw.get("type_vocab_size") is None else "bert"
    named = re.sub("(For[A-Z].*|LMHeadModel|MTModel|Model)$", "", architecture_of(raw))
    return next((name for name, family in FAMILIES.items() if family.architecture == named), named)


def _settings(family: Family, raw: Json) -> dict[str, Any]:
    given = {key: value for key, value in {**family.defaults, **raw}.items() if value is not None}
    scheme_of(raw)
    for option, expected in family.only.items():
        if (value := given.get(option, expected)) != expected and (value or expected):
            raise unreproducible(option, value)
    given |= {own: given[alias] for alias, own in family.aliases.items() if alias in given}
    offset = given.get("pad_token_id", 1) + 1 if family.layout.positions_follow_padding else 0
    return {"layout": family.layout, "position_offset": offset} | family.settings(given)
