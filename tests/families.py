"""Tiny random checkpoints of every family and head, with tokenizers."""

import json
import shutil
import tempfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import jaxplain as jx

FOLDER = Path(__file__).parent / "reference" / "families"
FIRST_FAMILIES = ("bert", "roberta", "xlm-roberta", "distilbert", "gpt2")
# Each borrows a tokenizer.
RECENT_FAMILIES = {
    "camembert": "xlm-roberta",
    "electra": "bert",
    "mpnet": "xlm-roberta",
    "deberta-v2": "bert",
    "modernbert": "roberta",
    "llama": "llama",
    "mistral": "llama",
    "qwen2": "gpt2",
    "qwen3": "gpt2",
    "gemma3_text": "llama",
    "phi3": "llama",
    "smollm3": "gpt2",
    "olmo3": "gpt2",
    "granite": "gpt2",
    "mixtral": "llama",
    "granitemoe": "gpt2",
    "qwen3_moe": "gpt2",
    "qwen3_5_text": "gpt2",
    "qwen3_5_moe_text": "gpt2",
    "gemma4_text": "llama",
}
FAMILIES = (*FIRST_FAMILIES, *RECENT_FAMILIES)
ENCODER_DECODERS = {
    "t5": "t5",
    "mt5": "t5",
    "bart": "roberta",
    "marian": "marian",
}  # Marian has no classifier
TOKENIZERS = RECENT_FAMILIES | ENCODER_DECODERS
HEADS = ("classifier", "multi_label", "one_logit", "regression", "qa", "lm")
VOCABULARY_SIZE = 330
_WITHOUT_READER = "gemma3_text phi3 olmo3 granite granitemoe qwen3_5_text qwen3_5_moe_text gemma4_text"
WITHOUT_PEER = {(family, "qa") for family in _WITHOUT_READER.split()}  # no such class
TEXTS = ("the film is good", "who lives in paris", "bad")
PAIRS = ("a plot", "ann lives in paris, ok", "it was not dull")
_SCRATCH = tempfile.TemporaryDirectory()


def draw(name, shape):
    """RandomState's streams never change, so the weights need not be stored."""
    values = 0.3 * np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return (values + (len(shape) == 1 and name.endswith(("weight", "scale", "scalar")))).astype(np.float32)


def checkpoint(family="bert", head="classifier"):
    if (folder := Path(_SCRATCH.name) / f"{family}-{head}").exists():
        return folder
    stored = json.loads((FOLDER / "checkpoints.json").read_text())[f"{family}/{head}"]
    shutil.copytree(FOLDER / TOKENIZERS.get(family, family), folder)
    (folder / "config.json").write_text(json.dumps(stored["config"]))
    save_file(
        {name: draw(name, shape) for name, shape in stored["shapes"].items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )
    return folder


@cache
def tokenizer(family="bert"):
    return jx.load_tokenizer(checkpoint(family, "lm" if family == "marian" else "classifier"))


@cache
def model(family="bert", head="classifier", dtype="float32"):
    return jx.load_model(checkpoint(family, head), dtype)


@cache
def explainer(family="bert", head="classifier", dtype="float32", **settings):
    return jx.Explainer(model(family, head, dtype), tokenizer(family), **settings)


def sentences(count, longest=12, seed=0):
    words = "the a film is was good bad fine dull not and plot cast xy zig".split()  # noqa: SIM905
    generator = np.random.default_rng(seed)
    return [" ".join(generator.choice(words, generator.integers(1, longest + 1))) for _ in range(count)]


def on_the_left(batch):
    """The same batch, with its padding in front."""
    shifts = (1 - batch["attention_mask"]).sum(-1)
    return {
        name: np.array([np.roll(row, shift) for row, shift in zip(rows, shifts, strict=True)])
        for name, rows in batch.items()
    }
