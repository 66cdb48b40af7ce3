"""A random BERT and random texts, for benchmarks without a network or data."""

import json
from dataclasses import replace

import numpy as np
from safetensors.numpy import save_file

from jaxplain.models.loading import read_config
from jaxplain.models.parts import block_parts, body_parts, head_parts

_WORDS = [f"w{number}" for number in range(30517)]


def write_random_bert(folder, width=768, layers=12, heads=12):
    sizes = {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
    raw = {"model_type": "bert", "vocab_size": len(vocabulary), "max_position_embeddings": 512, **sizes}
    (folder / "config.json").write_text(
        json.dumps(raw | {"architectures": ["BertForSequenceClassification"]})
    )
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    config, generator = replace(read_config(folder)[0], labels=("0", "1")), np.random.default_rng(0)
    groups = [
        body_parts(config),
        head_parts(config, tied=True),
        *(block_parts(config, layer) for layer in range(layers)),
    ]
    tensors = {
        name: 0.02 * generator.standard_normal(shape, np.float32)
        + np.float32(name.endswith("LayerNorm.weight"))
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
    return [" ".join(generator.choice(_WORDS[:2000], size)) for size in lengths], generator.integers(
        2, size=count
    ).tolist()
