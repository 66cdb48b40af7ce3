"""Finding a checkpoint's files, in a folder or on the Hugging Face Hub."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from jaxplain.errors import JaxplainError

_SMALL_FILES = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "sentencepiece.bpe.model",
]
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in order of preference


def locate(name: str | Path, revision: str | None = None, weights: bool = False) -> Path:
    """The folder that holds the checkpoint, downloaded if need be."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if folder.is_file():
        raise JaxplainError(f"{name} is a file. Name the folder that holds config.json and the weights.")
    if isinstance(name, Path) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise JaxplainError(f"There is no folder {name}. Check the path.")
    if not weights:
        return _download(name, revision, *_SMALL_FILES)
    for file in WEIGHT_FILES:
        stem, suffix = file.split(".")
        folder = _download(name, revision, *_SMALL_FILES, file, f"{file}.index.json", f"{stem}-*.{suffix}")
        if (folder / file).exists() or (folder / f"{file}.index.json").exists():
            break
    return folder


@cache
def _download(name: str, revision: str | None, *patterns: str) -> Path:
    from huggingface_hub import errors, snapshot_download, utils

    class Patient(utils.tqdm):
        """No bar for files that are already here."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2})

    try:
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=list(patterns), tqdm_class=Patient)
        )
    except errors.GatedRepoError as error:
        problem = "is gated. Accept its terms on huggingface.co, then run `hf auth login`"
        raise JaxplainError(f"The model {name} {problem}.") from error
    except errors.RevisionNotFoundError as error:
        raise JaxplainError(f"The model {name} has no revision {revision}. Check its spelling.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise JaxplainError(
            f"{name!r} is neither a folder nor a model on the Hub. Check its spelling, or for a private "
            "model run `hf auth login`."
        ) from error
    except Exception as error:  # the client raises errors of the system, of its own and of its HTTP library
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        raise JaxplainError(
            f"Cannot download {name} ({cause}), and it is not in the cache. Check its spelling, the network "
            "and the free disk space, or name a local folder."
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError as error:
        raise JaxplainError(
            f"{path.parent} has no {path.name}. Name a Hugging Face model's folder."
        ) from error
    except (OSError, ValueError) as error:
        raise corrupt(path, error) from error
    if not isinstance(content, dict):
        raise corrupt(path, "not a JSON object")
    return content


def corrupt(path: Path, cause: object) -> JaxplainError:
    return JaxplainError(f"Cannot read {path} ({' '.join(str(cause).split())}). Download or save it again.")
