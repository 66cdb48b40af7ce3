"""Finding a checkpoint's files, in a folder or on the Hugging Face Hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxplain.errors import JaxplainError
from jaxplain.places import local_path

ADAPTER_FILE = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
MODULES_FILE = "modules.json"  # of sentence-transformers
SENTENCEPIECE_FILES = ("sentencepiece.bpe.model", "spm.model", "tokenizer.model")
# Settings come before the vocabulary, so that a download cut short cannot pass for a whole tokenizer.
_SMALL_FILES = (
    ADAPTER_FILE,
    "generation_config.json",
    "chat_template.jinja",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.json",
    "merges.txt",
    "vocab.txt",
    "vocab.json",
    *SENTENCEPIECE_FILES,
)
# In order of preference.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def locate(name: str | Path, revision: str | None = None, weights: bool = False) -> Path:
    """The folder that holds the checkpoint, downloaded if need be."""
    folder = local_path(name)
    if folder.is_dir():
        return folder
    if folder.is_file():
        raise JaxplainError(f"{name} is a file. Name the folder that holds config.json and the weights.")
    if isinstance(name, Path) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise JaxplainError(f"There is no folder {name}. Check the path.")
    with _clear_errors(name, revision):
        snapshot = _snapshot(name, revision)
        if weights:
            snapshot.fetch_weights()
    return snapshot.folder


def fetch(name: str | Path, revision: str | None, file: str, surely: bool = False) -> Path:
    """Where a further file of the checkpoint lies, if it has one. `surely` does not take the Hub's silence for a no."""
    if (folder := locate(name, revision)) != local_path(name):
        with _clear_errors(str(name), revision):
            snapshot = _snapshot(str(name), revision)
            if not snapshot.fetch(file) and surely:
                snapshot.check_absent(file)
    return folder / file


def commit_of(name: str | Path, folder: Path) -> str | None:
    """Of a checkpoint that `locate` found on the Hub."""
    return None if folder == local_path(name) else folder.name


def shards_of(path: Path) -> list[Path]:
    """The files that an index lists, or a file of weights itself."""
    if not path.name.endswith(".index.json"):
        return [path]
    shards = sorted(set(read_json(path).get("weight_map", {}).values()))
    if any(Path(shard).name != shard for shard in shards):
        raise corrupt(path, "it names a shard outside its folder")
    return [path.with_name(shard) for shard in shards]


class _Snapshot:
    """One commit's files, fetched one by one: `snapshot_download` waits for ever on a Hub that is silent."""

    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._first = name, "config.json"
        self._unreachable: Exception | None = None
        commit, self._listed = _listing(name, revision)
        self.folder = self._first_file(revision, commit).parent  # named by its commit
        if self.folder.name != commit:
            self._listed = None
        for file in _SMALL_FILES:
            if not (file in SENTENCEPIECE_FILES and (self.folder / "tokenizer.json").exists()):
                self.fetch(file)

    def _first_file(self, revision: str | None, commit: str | None) -> Path:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        if self._listed and self._first not in self._listed:
            self._first = ADAPTER_FILE
        cached = try_to_load_from_cache(self._name, self._first, revision=revision)
        if isinstance(cached, str) and Path(cached).parent.name == commit:
            return Path(cached)
        try:
            return Path(hf_hub_download(self._name, self._first, revision=revision))
        except errors.EntryNotFoundError as error:
            if not _is_missing(error):
                raise
            self._first = ADAPTER_FILE
            return Path(hf_hub_download(self._name, self._first, revision=revision))

    def fetch_weights(self) -> None:
        found = next((file for file in WEIGHT_FILES if self.fetch(file)), None)
        whole = found and all(self.fetch(shard.name) for shard in shards_of(self.folder / found))
        if (self.folder / ADAPTER_FILE).exists():
            whole = any(self.fetch(file) for file in ADAPTER_WEIGHTS)
        if not whole and (error := self._unreachable):
            _snapshots.clear()  # so that the next call asks again
            raise error

    def check_absent(self, file: str) -> None:
        from huggingface_hub import try_to_load_from_cache

        if self._unreachable and try_to_load_from_cache(self._name, file, revision=self.folder.name) is None:
            _snapshots.clear()
            raise self._unreachable

    @cached_property
    def _answers(self) -> bool:
        """Asked once, since for a file that is not cached the client would go on trying for minutes."""
        from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

        url = hf_hub_url(self._name, self._first, revision=self.folder.name)
        try:
            get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        except Exception as error:  # of the client, or of whichever HTTP library it uses
            self._unreachable = error
        return not self._unreachable

    def fetch(self, file: str) -> bool:
        """Whether the file is now in the folder. Once the Hub has not answered, only the cache counts."""
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        commit = self.folder.name
        is_unknown = try_to_load_from_cache(self._name, file, revision=commit) is None
        if (
            is_unknown
            and (self._answers if self._listed is None else file in self._listed)
            and not self._unreachable
        ):
            try:
                hf_hub_download(self._name, file, revision=commit)
            except errors.EntryNotFoundError as error:
                self._unreachable = None if _is_missing(error) else error
        return (self.folder / file).exists()


def _listing(name: str, revision: str | None) -> tuple[str | None, set[str] | None]:
    """The commit and its files, in one request. Without an answer, the files are asked for one by one."""
    from huggingface_hub import HfApi, constants

    try:
        found = HfApi().model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception:  # of the client, or of whichever HTTP library it uses
        return None, None
    return found.sha, {own.rfilename for own in found.siblings or ()} or None


_snapshots: dict[tuple[str, str | None], _Snapshot] = {}


def _snapshot(name: str, revision: str | None) -> _Snapshot:
    if (name, revision) not in _snapshots:
        found = _Snapshot(name, revision)
        _snapshots[name, revision] = _snapshots[name, found.folder.name] = found
    return _snapshots[name, revision]


def _is_missing(error: BaseException) -> bool:
    """Whether the Hub said that there is no such file. The client takes a mirror's bare 404 for an outage."""
    responses = (getattr(own, "response", None) for own in (error, error.__cause__))
    return any(response is not None and response.status_code == 404 for response in responses)


@contextmanager
def _clear_errors(name: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except JaxplainError:
        raise
    except errors.GatedRepoError as error:
        problem = "is gated. Accept its terms on huggingface.co, then run `hf auth login`"
        raise JaxplainError(f"The model {name} {problem}.") from error
    except errors.RevisionNotFoundError as error:
        raise JaxplainError(f"The model {name} has no revision {revision}. Check its spelling.") from error
    except Exception as error:  # the client raises errors of the system, of its own and of its HTTP library
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or _is_missing(error):
            raise JaxplainError(
                f"{name!r} is neither a folder nor a model on the Hub. Check its spelling, or for a private "
                "model run `hf auth login`."
            ) from error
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
