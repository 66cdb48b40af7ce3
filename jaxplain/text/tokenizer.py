"""Loading a checkpoint's tokenizer."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxplain.errors import JaxplainError
from jaxplain.models.config import Config
from jaxplain.models.config_file import read_config
from jaxplain.models.hub import corrupt, locate, read_json

Tokenizer = Any  # a `transformers` tokenizer; that package is imported late, since it takes seconds
_SENTENCEPIECE = "sentencepiece.bpe.model"
_VOCABULARIES = (("tokenizer.json",), ("vocab.txt",), ("vocab.json", "merges.txt"), (_SENTENCEPIECE,))
_REFUSED_SETTINGS = ("auto_map", "fast_tokenizer_files")  # code of its own, and files by library version


def _not_about_pytorch(record: logging.LogRecord) -> bool:
    return "PyTorch was not found" not in record.getMessage()


def load_tokenizer(name_or_folder: str | Path, *, revision: str | None = None) -> Tokenizer:
    """The checkpoint's `transformers` tokenizer, with a `model_max_length` within the model's limit."""
    config, raw = read_config(name_or_folder, revision)
    folder = locate(name_or_folder, revision)
    # Without this check, transformers would make a tokenizer that reads every word as unknown.
    if not any(all((folder / file).exists() for file in files) for files in _VOCABULARIES):
        raise JaxplainError(
            f"{name_or_folder} has no vocabulary (tokenizer.json, vocab.txt, or vocab.json and merges.txt). "
            "Save the tokenizer's files beside the model."
        )
    settings = read_json(path) if (path := folder / "tokenizer_config.json").exists() else {}
    if refused := [option for option in _REFUSED_SETTINGS if settings.get(option)]:
        raise JaxplainError(
            f"The tokenizer of {name_or_folder} sets {refused[0]}, which jaxplain does not follow. "
            "Load it with transformers, and pass it to Explainer as the tokenizer."
        )
    logger = logging.getLogger("transformers")
    logger.addFilter(_not_about_pytorch)
    try:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:  # damaged files can fail in any way
        raise _why_not(
            folder, settings.get("tokenizer_class") or raw.get("tokenizer_class"), error
        ) from error
    finally:
        logger.removeFilter(_not_about_pytorch)
    tokenizer.model_max_length = default_length(tokenizer, config)
    tokenizer._model_limit = config.max_length
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def _why_not(folder: Path, class_name: str | None, error: Exception) -> JaxplainError:
    import transformers

    kind = getattr(transformers, str(class_name), None)
    if isinstance(kind, type) and not issubclass(kind, transformers.PreTrainedTokenizerFast):
        return without_offsets(kind)
    needs_converting = (folder / _SENTENCEPIECE).exists() and not (folder / "tokenizer.json").exists()
    if needs_converting and not (find_spec("sentencepiece") and find_spec("google.protobuf")):
        return JaxplainError(
            f"{folder} has its vocabulary only as {_SENTENCEPIECE}. Run: pip install sentencepiece protobuf"
        )
    return corrupt(folder, f"its tokenizer: {error}")


def without_offsets(kind: type) -> JaxplainError:
    return JaxplainError(
        f"A {kind.__name__} is no fast tokenizer, so it cannot say where its tokens lie in a text. Use a fast "
        "one, as jaxplain.load_tokenizer gives for most models, or pass your own batches to the pure functions."
    )


def default_length(tokenizer: Tokenizer, config: Config) -> int:
    """Where `transformers` cuts a text, unless the model cannot take that much."""
    own = tokenizer.model_max_length
    return (
        int(min(own, config.max_length)) if isinstance(own, int | float) and own >= 1 else config.max_length
    )


def longest_length(tokenizer: Tokenizer) -> int:
    """The model's limit where it is known, which a tokenizer's own may fall short of."""
    return int(max(getattr(tokenizer, "_model_limit", 0), tokenizer.model_max_length))


def check_feeds(tokenizer: Tokenizer, config: Config) -> None:
    if config.is_decoder and "token_type_ids" in tokenizer.model_input_names:
        raise JaxplainError(
            f"The tokenizer lists token_type_ids in its model_input_names, and for {config.name} transformers "
            "would add them to the text as words. Remove that name in tokenizer_config.json."
        )


def special_ids_of(tokenizer: Tokenizer, is_decoder: bool) -> dict[str, int]:
    roles = (
        {"pad": "eos", "mask": "eos"} if is_decoder else {r: r for r in ("pad", "mask", "cls", "sep", "unk")}
    )
    ids = {role: getattr(tokenizer, f"{name}_token_id", None) for role, name in roles.items()}
    return {role: index for role, index in ids.items() if index is not None}
