"""Loading a checkpoint's tokenizer."""

import logging
from pathlib import Path
from typing import Any

from jaxplain.errors import JaxplainError
from jaxplain.models.hub import corrupt, locate
from jaxplain.models.loading import read_config

Tokenizer = Any  # a `transformers` tokenizer; that package is imported late, since it takes seconds
_VOCABULARIES = (
    ("tokenizer.json",),
    ("vocab.txt",),
    ("vocab.json", "merges.txt"),
    ("sentencepiece.bpe.model",),
)


def _not_about_pytorch(record: logging.LogRecord) -> bool:
    return "PyTorch was not found" not in record.getMessage()


def load_tokenizer(name_or_folder: str | Path, *, revision: str | None = None) -> Tokenizer:
    """The checkpoint's `transformers` tokenizer, with `model_max_length` set to the model's own limit."""
    config, _ = read_config(name_or_folder, revision)
    folder = locate(name_or_folder, revision)
    # Without this check, transformers would make a tokenizer that reads every word as unknown.
    if not any(all((folder / file).exists() for file in files) for files in _VOCABULARIES):
        raise JaxplainError(
            f"{name_or_folder} has no vocabulary (tokenizer.json, vocab.txt, or vocab.json and merges.txt). "
            "Save the tokenizer's files beside the model."
        )
    logger = logging.getLogger("transformers")
    logger.addFilter(_not_about_pytorch)
    try:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:  # damaged files can fail in any way
        raise corrupt(folder, f"its tokenizer: {error}") from error
    finally:
        logger.removeFilter(_not_about_pytorch)
    tokenizer.model_max_length = config.max_length
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def special_ids_of(tokenizer: Tokenizer, is_decoder: bool) -> dict[str, int]:
    roles = (
        {"pad": "eos", "mask": "eos"} if is_decoder else {r: r for r in ("pad", "mask", "cls", "sep", "unk")}
    )
    ids = {role: getattr(tokenizer, f"{name}_token_id", None) for role, name in roles.items()}
    return {role: index for role, index in ids.items() if index is not None}
