"""Random models and random texts, for benchmarks without a network or data."""

import json
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer

from jaxplain.models.checkpoints.config_file import read_config
from jaxplain.models.checkpoints.parts import block_parts, body_parts, head_parts

_WORDS = [f"w{number}" for number in range(30517)]
_VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
_WITHOUT_TYPES = {"model_input_names": ["input_ids", "attention_mask"]}
_SIZE = len(_VOCABULARY)


def write_random_bert(folder, width=768, layers=12, heads=12, positions=512, vocabulary_size=_SIZE):
    raw = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification"],
        "vocab_size": vocabulary_size,
        "max_position_embeddings": positions,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }
    return _write(folder, raw)


def write_random_gpt2(folder, width=768, layers=12, heads=12, positions=1024, vocabulary_size=_SIZE):
    """With BERT's tokenizer, so that both get the same tokens."""
    raw = {
        "model_type": "gpt2",
        "architectures": ["GPT2ForSequenceClassification"],
        "vocab_size": vocabulary_size,
        "n_positions": positions,
        "n_embd": width,
        "n_layer": layers,
        "n_head": heads,
        "activation_function": "gelu_pytorch_tanh",  # GPT-2's own, by the name that PyTorch runs fused
        "pad_token_id": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    return _write(folder, raw)


def write_random_modernbert(folder):
    """Of ModernBERT-base's size."""
    raw = {
        "model_type": "modernbert",
        "architectures": ["ModernBertForSequenceClassification"],
        "vocab_size": _SIZE,
        "max_position_embeddings": 8192,
        "hidden_size": 768,
        "intermediate_size": 1152,
        "num_hidden_layers": 22,
        "num_attention_heads": 12,
        "classifier_pooling": "mean",
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0),
    }
    _write(folder, raw)
    # For this family, transformers reads no vocab.txt.
    BertWordPieceTokenizer(str(folder / "vocab.txt")).save(str(folder / "tokenizer.json"))
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    (folder / "tokenizer_config.json").write_text(json.dumps(roles | _WITHOUT_TYPES))
    return folder


def llama_settings(width, layers):
    """With Llama 3's proportions: 2,048 wide and 16 deep is its 1B model, and 4,096 by 32 its 8B."""
    return {
        "model_type": "llama",
        "architectures": ["LlamaForSequenceClassification"],
        "vocab_size": 128_256,
        "max_position_embeddings": 131_072,
        "hidden_size": width,
        "intermediate_size": min(4 * width, 14_336),
        "num_hidden_layers": layers,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    }


def write_random_llama(folder, width, layers):
    return _write(folder, llama_settings(width, layers), jnp.bfloat16)


def write_random_writer(folder, layers=30, task="CausalLM"):
    """A language model with the blocks of SmolLM2-135M."""
    sizes = {
        "vocab_size": _SIZE,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    }
    head = {"architectures": [f"LlamaFor{task}"], "tie_word_embeddings": True}
    return _write(folder, llama_settings(576, layers) | sizes | head)


def write_random_hybrid(folder, width, layer_types, vocabulary_size=_SIZE):
    """A Qwen3.5 that writes. At a width of 1,024 its blocks are of the size of its smallest model's."""
    raw = llama_settings(width, len(layer_types)) | {
        "model_type": "qwen3_5_text",
        "architectures": ["Qwen3_5ForCausalLM"],
        "vocab_size": vocabulary_size,
        "tie_word_embeddings": True,
        "layer_types": layer_types,
        "intermediate_size": 7 * width // 2,
        "num_attention_heads": max(width // 128, 2),
        "num_key_value_heads": 2,
        "head_dim": min(width // 2, 256),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), max(width // 64, 2)),
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), min(width // 2, 128)),
    }
    return _write(folder, raw)


def write_random_experts(folder, layers):
    """With the blocks of granite-3.1-1b-a400m."""
    sizes = {"vocab_size": _SIZE, "intermediate_size": 512, "num_attention_heads": 16}
    experts = {"num_local_experts": 32, "num_experts_per_tok": 8}
    head = {
        "model_type": "granitemoe",
        "architectures": ["GraniteMoeForCausalLM"],
        "tie_word_embeddings": True,
    }
    return _write(folder, llama_settings(1024, layers) | sizes | experts | head, jnp.bfloat16)


def part_groups(folder):
    """The config of a classifier of two classes, and the parts of its body, its head and each block."""
    config = replace(read_config(folder)[0], labels=("0", "1"))
    blocks = [block_parts(config, layer) for layer in range(config.layers)]
    return config, [body_parts(config), head_parts(config, tied=True), *blocks]


def _write(folder, raw, dtype=np.float32):
    (folder / "config.json").write_text(json.dumps(raw))
    (folder / "vocab.txt").write_text("\n".join(_VOCABULARY[: raw["vocab_size"]]) + "\n")
    settings = {"tokenizer_class": "BertTokenizer"} | (_WITHOUT_TYPES if raw["model_type"] != "bert" else {})
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (_, groups), generator = part_groups(folder), np.random.default_rng(0)
    tensors = {
        name: (
            (0.5 if "conv1d" in name else 0.02) * generator.standard_normal(shape, np.float32)
            + np.float32(part.kind == "norm" and name.endswith("weight") and not part.offset)
            - np.float32(4 * name.endswith("dt_bias"))  # so that a state lasts some fifty tokens
        ).astype(dtype)
        for group in groups
        for part in group.values()
        for name, shape in part.shapes().items()
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def random_texts(count, shortest=3, longest=44):
    """By default, about as long as SST-2's sentences."""
    generator = np.random.default_rng(0)
    lengths = generator.integers(shortest, longest, count)
    texts = [" ".join(generator.choice(_WORDS[:2000], size)) for size in lengths]
    return texts, generator.integers(2, size=count).tolist()
