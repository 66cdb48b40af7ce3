"""Loading a checkpoint's tokenizer."""

import logging
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from jaxplain.basics.errors import JaxplainError, check_choice, summary
from jaxplain.inputs.text.embedder import Formatting
from jaxplain.inputs.text.encoding import Tokenizer, without_offsets
from jaxplain.inputs.text.readers import formatting_of
from jaxplain.models.checkpoints.adapters import Adapter, architecture_of
from jaxplain.models.checkpoints.cached_tokenizer import CachedTokenizer, cached_tokenizer
from jaxplain.models.checkpoints.config_file import read_config
from jaxplain.models.checkpoints.generation_file import decoder_start, generation_settings
from jaxplain.models.checkpoints.hub import SENTENCEPIECE_FILES, locate
from jaxplain.models.checkpoints.json_file import corrupt, optional_json
from jaxplain.models.checkpoints.sentence_transformers import Modules
from jaxplain.models.config import SPECIAL_ROLES, Config
from jaxplain.models.families.family import spelled
from jaxplain.models.families.table import FAMILIES
from jaxplain.models.heads import LMHead
from jaxplain.models.similarity import SimilarityHead
from jaxplain.models.targets.task import all_tasks

_VOCABULARIES = [("tokenizer.json",), ("vocab.txt",), ("vocab.json", "merges.txt"), ("source.spm",)]
_VOCABULARIES += [(file,) for file in SENTENCEPIECE_FILES]
_REFUSED_SETTINGS = ("auto_map", "fast_tokenizer_files")  # code of its own, and files by library version


def _not_about_pytorch(record: logging.LogRecord) -> bool:
    return "PyTorch was not found" not in record.getMessage()


def _has_vocabulary(folder: Path) -> bool:
    return any(all((folder / file).exists() for file in files) for files in _VOCABULARIES)


def tokenizer_folder(name: str | Path, revision: str | None) -> Path:
    """The checkpoint's own; or for an adapter that has no tokenizer, its base's."""
    folder, adapter = locate(name, revision), Adapter.at(name, revision)
    return locate(*adapter.base) if adapter and not _has_vocabulary(folder) else folder


def load_tokenizer(
    name_or_folder: str | Path, *, revision: str | None = None, task: str | None = None
) -> Tokenizer:
    """The checkpoint's `transformers` tokenizer, with a `model_max_length` within the model's limit.

    With `task="similarity"`, `encode` keeps the two texts of a pair apart, as such a model needs.
    """
    config, raw = read_config(name_or_folder, revision)
    check_choice("task", task or config.task, all_tasks())
    if all_tasks()[task or config.task].head is SimilarityHead:
        config = replace(config, embedder=Modules(name_or_folder, revision).embedder())
    tokenizer = _through_transformers(tokenizer_folder(name_or_folder, revision), config)
    writes = architecture_of(raw).endswith(FAMILIES[config.family].language_model_class)
    if config.layout.encoder_decoder and (all_tasks()[task].head is LMHead if task else writes):
        settings = generation_settings(locate(name_or_folder, revision), raw)
        config = replace(config, reads_every_token=True, decoder_start=decoder_start(settings, config))
    return _fitted(tokenizer, config, Modules(name_or_folder, revision).formatting())


def quick_tokenizer(config: Config, revision: str | None) -> Tokenizer:
    """What encodes as the result of `load_tokenizer` does. Only `transformers` can fill a chat template."""
    folder = tokenizer_folder(config.name, revision)
    has_chats = config.predicts_next_token or (folder / "chat_template.jinja").exists()
    build = partial(_through_transformers, folder, config)
    tokenizer = build() if has_chats else cached_tokenizer(folder, config.family, build)
    return _fitted(tokenizer, config, Modules(config.name, revision).formatting())


def whole_tokenizer(tokenizer: Tokenizer, config: Config) -> Tokenizer:
    """That of `transformers`, from the files as they were when the model was loaded."""
    if not isinstance(tokenizer, CachedTokenizer):
        return tokenizer
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in tokenizer.files.items():
            (Path(scratch) / name).write_bytes(content)
        whole = _through_transformers(Path(scratch), config)
    whole.name_or_path = config.name
    return _fitted(whole, config, formatting_of(tokenizer))


def _fitted(tokenizer: Tokenizer, config: Config, formatting: Formatting) -> Tokenizer:
    tokenizer.model_max_length = default_length(tokenizer, config)
    tokenizer._embedder, tokenizer._formatting = config.embedder, formatting
    tokenizer._decoder_start = config.decoder_start if config.predicts_next_token else None
    return tokenizer


def _through_transformers(folder: Path, config: Config) -> Tokenizer:
    # Without this check, transformers would make a tokenizer that reads every word as unknown.
    if not _has_vocabulary(folder):
        raise JaxplainError(
            f"{config.name} has no vocabulary (tokenizer.json, vocab.txt, vocab.json and merges.txt, or a "
            "SentencePiece model). Save the tokenizer's files beside the model."
        )
    raw, settings = optional_json(folder / "config.json"), optional_json(folder / "tokenizer_config.json")
    if refused := [option for option in _REFUSED_SETTINGS if settings.get(option)]:
        raise JaxplainError(
            f"The tokenizer of {config.name} sets {refused[0]}, which jaxplain does not follow. "
            "Load it with transformers, and pass it to Explainer as the tokenizer."
        )
    logger = logging.getLogger("transformers")
    logger.addFilter(_not_about_pytorch)
    try:
        from transformers import AutoConfig, AutoTokenizer

        family = {} if raw.get("model_type") else {"config": AutoConfig.for_model(config.family)}
        tokenizer = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True, **family
        )
    except Exception as error:  # damaged files can fail in any way
        raise _why_not(
            folder, settings.get("tokenizer_class") or raw.get("tokenizer_class"), error
        ) from error
    finally:
        logger.removeFilter(_not_about_pytorch)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def _why_not(folder: Path, class_name: str | None, error: Exception) -> JaxplainError:
    import transformers

    kind = getattr(transformers, str(class_name), None)
    if isinstance(kind, type) and not issubclass(kind, transformers.PreTrainedTokenizerFast):
        return without_offsets(kind)
    return corrupt(folder, f"its tokenizer: {summary(error)}")


def default_length(tokenizer: Tokenizer, config: Config) -> int:
    """Where `transformers` cuts a text, unless the model cannot take that much."""
    own = (config.embedder and config.embedder.max_length) or tokenizer.model_max_length
    return (
        int(min(own, config.max_length)) if isinstance(own, int | float) and own >= 1 else config.max_length
    )


def check_feeds(tokenizer: Tokenizer, config: Config) -> None:
    if (
        not config.is_wrapped
        and FAMILIES[config.family].embeds_token_types_as_words
        and "token_type_ids" in tokenizer.model_input_names
    ):
        raise JaxplainError(
            f"The tokenizer lists token_type_ids in its model_input_names, and for {config.name} transformers "
            "would add them to the text as words. Remove that name in tokenizer_config.json."
        )


def special_ids_of(tokenizer: Tokenizer, config: Config) -> tuple[tuple[str, int], ...]:
    """The model's own, and the tokenizer's for any role that it lacks."""
    own_names = spelled(**dict.fromkeys(SPECIAL_ROLES, ""))
    roles = own_names if config.is_wrapped else FAMILIES[config.family].special_tokens
    ids = {role: getattr(tokenizer, f"{name}_token_id", None) for role, (name, _) in roles.items()}
    known = {role: index for role, index in ids.items() if index is not None} | dict(config.special_ids)
    return tuple(sorted(known.items()))
