"""One table a family: how it is wired, and where Hugging Face keeps its settings and weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jaxplain.models.config import Layout

Json = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Family:
    """All that sets a family apart. No other code asks which family a model is of."""

    layout: Layout = Layout()
    architecture: str  # how its class names begin
    prefix: str  # on the weights of the body, when the checkpoint has a head
    settings: Callable[[Json], dict[str, Any]]  # config.json to fields of Config
    only: Json  # options that we can reproduce at this one value
    special_tokens: Mapping[str, tuple[str, str]]  # for each role, the tokenizer's name and usual spelling
    body: Mapping[str, str]
    blocks: str
    block: Mapping[str, str | tuple[str, ...]]  # several names are joined along the output
    classifier: Mapping[str, str]
    language_model: Mapping[str, str]
    language_model_class: str = "ForMaskedLM"
    language_model_activation: str | None = None  # where it is not that of the blocks
    conv1d: bool = False  # its blocks' projections are PyTorch Conv1D, which stores [in, out]
    head_activation_is_module: bool = True  # DeepLIFT's original set-up sees no other
    embeds_token_types_as_words: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names in config.json, which win
    without_bias: frozenset[str] = field(default_factory=frozenset)


def _bert_settings(config: Json) -> dict[str, Any]:
    hidden_dropout = config.get("hidden_dropout_prob", 0.1)
    head_dropout = config.get("classifier_dropout")
    return {
        "vocabulary_size": config["vocab_size"],
        "width": config["hidden_size"],
        "heads": config["num_attention_heads"],
        "layers": config["num_hidden_layers"],
        "feed_forward_width": config["intermediate_size"],
        "position_rows": config["max_position_embeddings"],
        "token_types": config.get("type_vocab_size", 2),
        "epsilon": config.get("layer_norm_eps", 1e-12),
        "activation": config.get("hidden_act", "gelu"),
        "hidden_dropout": hidden_dropout,
        "attention_dropout": config.get("attention_probs_dropout_prob", 0.1),
        "head_dropout": hidden_dropout if head_dropout is None else head_dropout,
    }


def _distilbert_settings(config: Json) -> dict[str, Any]:
    return {
        "vocabulary_size": config["vocab_size"],
        "width": config["dim"],
        "heads": config["n_heads"],
        "layers": config["n_layers"],
        "feed_forward_width": config["hidden_dim"],
        "position_rows": config["max_position_embeddings"],
        "epsilon": 1e-12,
        "activation": config.get("activation", "gelu"),
        "head_activation": "relu",
        "hidden_dropout": config.get("dropout", 0.1),
        "attention_dropout": config.get("attention_dropout", 0.1),
        "head_dropout": config.get("seq_classif_dropout", 0.2),
    }


def _gpt2_settings(config: Json) -> dict[str, Any]:
    return {
        "vocabulary_size": config["vocab_size"],
        "width": config["n_embd"],
        "heads": config["n_head"],
        "layers": config["n_layer"],
        "feed_forward_width": config.get("n_inner") or 4 * config["n_embd"],
        "position_rows": config["n_positions"],
        "epsilon": config.get("layer_norm_epsilon", 1e-5),
        "activation": config.get("activation_function", "gelu_new"),
        "scale_by_width": config.get("scale_attn_weights", True),
        "scale_by_depth": config.get("scale_attn_by_inverse_layer_idx", False),
        "hidden_dropout": config.get("resid_pdrop", 0.1),
        "attention_dropout": config.get("attn_pdrop", 0.1),
        "head_dropout": 0.0,
    }


def _spelled(**spellings: str) -> dict[str, tuple[str, str]]:
    return {role: (role, spelling) for role, spelling in spellings.items()}


_PLAIN = {
    "add_cross_attention": False,
    "pruned_heads": {},
    "quantization_config": None,
    "auto_map": None,
    "per_layer_config": None,
    "configuration_files": None,
    "transformers_weights": "model.safetensors",
    "is_causal": False,
}

_BERT = Family(
    architecture="Bert",
    prefix="bert.",
    settings=_bert_settings,
    only=_PLAIN | {"position_embedding_type": "absolute", "is_decoder": False},
    special_tokens=_spelled(pad="[PAD]", mask="[MASK]", cls="[CLS]", sep="[SEP]", unk="[UNK]"),
    body={
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
    },
    blocks="encoder.layer.",
    block={
        "qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
        "out": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
        "output_norm": "output.LayerNorm",
    },
    classifier={"pool": "bert.pooler.dense", "output": "classifier"},
    language_model={
        "dense": "cls.predictions.transform.dense",
        "norm": "cls.predictions.transform.LayerNorm",
        "decoder": "cls.predictions.decoder",
        "bias": "cls.predictions",
    },
)

_ROBERTA = replace(
    _BERT,
    layout=Layout(positions_follow_padding=True),
    architecture="Roberta",
    prefix="roberta.",
    special_tokens=_spelled(pad="<pad>", mask="<mask>", cls="<s>", sep="</s>", unk="<unk>"),
    classifier={"pool": "classifier.dense", "output": "classifier.out_proj"},
    language_model={
        "dense": "lm_head.dense",
        "norm": "lm_head.layer_norm",
        "decoder": "lm_head.decoder",
        "bias": "lm_head",
    },
    language_model_activation="gelu",
    head_activation_is_module=False,
)

_DISTILBERT = Family(
    architecture="DistilBert",
    prefix="distilbert.",
    settings=_distilbert_settings,
    aliases={"hidden_size": "dim", "num_attention_heads": "n_heads", "num_hidden_layers": "n_layers"},
    only=_PLAIN,
    special_tokens=_BERT.special_tokens,
    body={part: name for part, name in _BERT.body.items() if part != "token_types"},
    blocks="transformer.layer.",
    block={
        "qkv": ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        "out": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
    classifier={"pool": "pre_classifier", "output": "classifier"},
    language_model={
        "dense": "vocab_transform",
        "norm": "vocab_layer_norm",
        "decoder": "vocab_projector",
        "bias": "vocab_projector",
    },
)

_GPT2 = Family(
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
    only=_PLAIN | {"is_causal": True},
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

FAMILIES = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, architecture="XLMRoberta"),
    "distilbert": _DISTILBERT,
    "gpt2": _GPT2,
}

# The usual pre-trained checkpoint, by family, vocabulary size, width and depth.
BASE_MODELS = {
    ("bert", 30522, 768, 12): "google-bert/bert-base-uncased",
    ("bert", 28996, 768, 12): "google-bert/bert-base-cased",
    ("bert", 119547, 768, 12): "google-bert/bert-base-multilingual-cased",
    ("bert", 30522, 1024, 24): "google-bert/bert-large-uncased",
    ("distilbert", 30522, 768, 6): "distilbert/distilbert-base-uncased",
    ("distilbert", 28996, 768, 6): "distilbert/distilbert-base-cased",
    ("roberta", 50265, 768, 6): "distilbert/distilroberta-base",
    ("roberta", 50265, 768, 12): "FacebookAI/roberta-base",
    ("roberta", 50265, 1024, 24): "FacebookAI/roberta-large",
    ("xlm-roberta", 250002, 768, 12): "FacebookAI/xlm-roberta-base",
    ("gpt2", 50257, 768, 6): "distilbert/distilgpt2",
    ("gpt2", 50257, 768, 12): "openai-community/gpt2",
}
