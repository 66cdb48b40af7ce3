"""Write `families/`: tiny tokenizers, and what PyTorch `transformers` gives for tiny random models.

Run `python -m tests.reference.make_families`, with PyTorch installed. It adds only what is missing.
"""

import json
import string
from copy import deepcopy
from itertools import product

import numpy as np
import torch
import transformers as hf

from tests.families import (
    FAMILIES,
    FOLDER,
    HEADS,
    PAIRS,
    RECENT_FAMILIES,
    TEXTS,
    VOCABULARY_SIZE,
    WITHOUT_PEER,
    draw,
)
from tests.peers.classes import classifier_class

WORDS = "the a film is was good bad fine dull not and plot cast who what where in of it ann paris lives cue".split()  # noqa: SIM905
CLASSES = {"qa": "ForQuestionAnswering", "lm": "ForMaskedLM"}
SETTINGS = {
    "classifier": {"id2label": {0: "bad", 1: "plain", 2: "good"}},
    "multi_label": {"num_labels": 3, "problem_type": "multi_label_classification"},
    "one_logit": {"num_labels": 1},
    "regression": {"num_labels": 1, "problem_type": "regression"},
}


DECODERS = ("gpt2", *FAMILIES[FAMILIES.index("llama") :])
_DECODER = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6, "rms_norm_eps": 1e-2}
_TRAINED = {"rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 16}
# Far from the defaults, and with windows and buckets that texts of a dozen tokens outgrow.
UNUSUAL = {
    "distilbert": {"hidden_dim": 24},
    "gpt2": {"n_inner": 24},
    "electra": {"embedding_size": 12},
    "deberta-v2": {
        "relative_attention": True,
        "share_att_key": True,
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": 6,
        "max_relative_positions": 10,
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    },
    "modernbert": {"local_attention": 6, "classifier_pooling": "mean", "classifier_activation": "silu"},
    "llama": _DECODER
    | {
        "rope_parameters": _TRAINED | {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0}
    },
    "mistral": _DECODER | {"sliding_window": 4, "num_key_value_heads": 1},
    "qwen2": _DECODER | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": _DECODER | {"rope_parameters": _TRAINED | {"rope_type": "yarn"}, "tie_word_embeddings": True},
    "gemma3_text": _DECODER
    | {
        "sliding_window": 3,
        "layer_types": ["sliding_attention", "full_attention"],
        "query_pre_attn_scalar": 11,
        "final_logit_softcapping": 2.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "phi3": {
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-2,
        "sliding_window": 6,
        "original_max_position_embeddings": 48,
        "rope_parameters": {
            "rope_type": "longrope",
            "rope_theta": 50.0,
            "partial_rotary_factor": 0.75,
            "short_factor": [1.1, 1.5, 2.0],
            "long_factor": [3.0, 5.0, 9.0],
        },
    },
    "smollm3": _DECODER
    | {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 4, "mlp_bias": True},
    "olmo3": _DECODER
    | {
        "sliding_window": 4,
        "layer_types": ["sliding_attention", "full_attention"],
        "attention_bias": True,
        "rope_scaling": _TRAINED | {"rope_type": "yarn", "attention_factor": 1.2},
    },
    "granite": _DECODER
    | {
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.2,
        "residual_multiplier": 0.6,
        "logits_scaling": 4.0,
        "tie_word_embeddings": True,
    },
}
_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 10}
_HYBRID = _DECODER | {
    "head_dim": 8,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 5,
    "linear_value_head_dim": 3,
    "rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.5},
}
UNUSUAL |= {
    "mixtral": _DECODER | {"num_local_experts": 4, "num_experts_per_tok": 3, "sliding_window": 5},
    "granitemoe": UNUSUAL["granite"] | {"num_local_experts": 5, "attention_bias": True},
    "qwen3_moe": _DECODER
    | _EXPERTS
    | {"mlp_only_layers": [0], "use_sliding_window": True, "sliding_window": 4},
    "qwen3_5_text": _HYBRID | {"attention_bias": True},
    "qwen3_5_moe_text": _HYBRID
    | _EXPERTS
    | {"shared_expert_intermediate_size": 7, "linear_conv_kernel_dim": 3},
    "gemma4_text": _DECODER
    | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 3,
        "global_head_dim": 8,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 3,
        "vocab_size_per_layer_input": VOCABULARY_SIZE,
        "final_logit_softcapping": 2.0,
    },
}


def tokenizers():
    letters = [*string.ascii_lowercase, *string.digits]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *string.punctuation, "很"]
    pieces = {
        piece: index for index, piece in enumerate(dict.fromkeys([*pieces, *(f"##{x}" for x in letters)]))
    }
    corpus = [" " + " ".join(WORDS)] * 4
    unigrams = [
        *(f"▁{word}" for word in WORDS),
        "▁",
        *string.ascii_letters,
        *string.digits,
        *string.punctuation,
        "é",
        "很",
    ]
    controls = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    return {
        "bert": hf.BertTokenizer(vocab=pieces),
        "distilbert": hf.DistilBertTokenizer(vocab=pieces),
        "roberta": hf.RobertaTokenizer().train_new_from_iterator(corpus, VOCABULARY_SIZE),
        "gpt2": hf.GPT2Tokenizer().train_new_from_iterator(corpus, VOCABULARY_SIZE),
        "llama": hf.AutoTokenizer.from_pretrained(FOLDER / "gpt2", bos_token="<s>", add_bos_token=True),
        "xlm-roberta": hf.XLMRobertaTokenizer(
            vocab=[*controls, *((piece, -2.0) for piece in unigrams), ("<mask>", 0.0)]
        ),
    }


def configured(family, head, tokenizer):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "vocab_size": VOCABULARY_SIZE,
    }
    own = ({} if family in ("distilbert", "gpt2") else {"intermediate_size": 24}) | UNUSUAL.get(family, {})
    has_offset = family in ("roberta", "xlm-roberta", "camembert", "mpnet")
    own["max_position_embeddings"] = 64 + (tokenizer.pad_token_id + 1 if has_offset else 0)
    own |= {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos")}
    return hf.AutoConfig.for_model(family, **deepcopy(sizes | own | SETTINGS.get(head, {})))


def outputs_of(model, tokenizer, head, with_insides):
    for row, (text, pair) in enumerate(zip(TEXTS, PAIRS, strict=True)):
        inputs = tokenizer(text, pair, return_tensors="pt")
        with torch.no_grad():
            out = model.double().eval()(**inputs, output_attentions=True, output_hidden_states=True)
        logits = torch.stack([out.start_logits, out.end_logits], -1) if head == "qa" else out.logits
        found = {"input_ids": inputs["input_ids"][0], "logits": logits[0]}
        if with_insides:
            found |= {"attentions": torch.cat(out.attentions), "hidden_states": torch.cat(out.hidden_states)}
        yield from ((f"{row}/{name}", value.float().numpy()) for name, value in found.items())


def main():
    checkpoints = json.loads((FOLDER / "checkpoints.json").read_text())
    outputs = dict(np.load(FOLDER / "outputs.npz"))
    for name, tokenizer in tokenizers().items():
        if not (path := FOLDER / name / "tokenizer.json").exists():
            tokenizer.save_pretrained(path.parent)
            path.write_text(json.dumps(json.loads(path.read_text())) + "\n")
    for family, head in product(FAMILIES, HEADS):
        if (key := f"{family}/{head}") in checkpoints or (family, head) in WITHOUT_PEER:
            continue
        tokenizer = hf.AutoTokenizer.from_pretrained(FOLDER / RECENT_FAMILIES.get(family, family))
        assert len(tokenizer) <= VOCABULARY_SIZE
        is_causal = head == "lm" and family in DECODERS
        kind, config = "ForCausalLM" if is_causal else CLASSES.get(head), configured(family, head, tokenizer)
        make = getattr(hf, f"AutoModel{kind}").from_config if kind else classifier_class(config)._from_config
        model = make(config, attn_implementation="eager", experts_implementation="eager")
        shapes = {name: list(weight.shape) for name, weight in model.named_parameters()}
        shapes |= {name: [1] for name in model.state_dict() if name.endswith("layer_scalar")}  # a buffer
        weights = {name: torch.tensor(draw(name, shape)) for name, shape in shapes.items()}
        model.load_state_dict(weights, strict=False)
        stored = model.config.to_diff_dict() | {"architectures": [type(model).__name__]}
        checkpoints[key] = {"config": stored, "shapes": shapes}
        with_insides = head == "classifier" or family not in RECENT_FAMILIES
        outputs |= {f"{key}/{name}": own for name, own in outputs_of(model, tokenizer, head, with_insides)}
    (FOLDER / "checkpoints.json").write_text(json.dumps(checkpoints) + "\n")
    np.savez_compressed(FOLDER / "outputs.npz", **outputs)


if __name__ == "__main__":
    main()
