"""Finding a checkpoint's files, in a folder or on the Hugging Face Hub."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub as client  # each of its parts is imported on first use

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.places import local_path
from jaxplain.models.checkpoints.json_file import corrupt, read_json

ADAPTER_FILE = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
GENERATION_FILE = "generation_config.json"
MODULES_FILE = "modules.json"  # of sentence-transformers
MODEL_FILE, BODY_FILE = "config_sentence_transformers.json", "sentence_bert_config.json"
SENTENCEPIECE_FILES = (
    "sentencepiece.bpe.model",
    "spm.model",
    "tokenizer.model",
    "spiece.model",
    "source.spm",
    "target.spm",
)
# Settings come before the vocabulary, so that a download cut short cannot pass for a whole tokenizer.
TOKENIZER_FILES = (
    "chat_template.jinja",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.json",
    "merges.txt",
    "vocab.txt",
    "vocab.json",
    *SENTENCEPIECE_FILES,
    "source.spm",
    "target.spm",
)
_SETTINGS_FILES = ("config.json", ADAPTER_FILE, GENERATION_FILE, MODULES_FILE, MODEL_FILE, BODY_FILE)
# In order of preference.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def locate(name: str | Path, revision: str | None = None, weights: Sequence[str] = ()) -> Path:
    """The folder that holds the checkpoint, downloaded if need be, with the first of `weights` that it has."""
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
            snapshot.fetch_weights(weights)
    return snapshot.folder


def fetch(name: str | Path, revision: str | None, file: str, surely: bool = False) -> Path:
    """Where a further file of the checkpoint lies, if it has one. `surely` does not take the Hub's silence for a no."""
    if (folder := locate(name, revision)) != local_path(name):
        with _clear_errors(str(name), revision, file):
            snapshot = _snapshot(str(name), revision)
            if not snapshot.fetch(file) and surely:
                snapshot.check_absent(file)
    return folder / file


def commit_of(name: str | Path, folder: Path) -> str | None:
    """Of a checkpoint that `locate` found on the Hub."""
    return None if folder == local_path(name) else folder.name


def origin(name: str | Path) -> str:
    """A name that finds the same checkpoint from any working directory."""
    folder = local_path(name)
    return str(folder.resolve()) if folder.is_dir() else str(name)


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)) and not Path(name).is_dir()


def shards_of(path: Path) -> list[Path]:
    """The files that an index lists, or a file of weights itself."""
    if not path.name.endswith(".index.json"):
        return [path]
    shards = sorted(set(read_json(path, {"weight_map": dict[str, str]}).get("weight_map", {}).values()))
    if any(Path(shard).name != shard for shard in shards):
        raise corrupt(path, "it names a shard outside its folder")
    return [path.with_name(shard) for shard in shards]


class _Snapshot:
    """One commit's files, fetched one by one: `snapshot_download` waits for ever on a Hub that is silent."""

    def __init__(self, name: str, revision: str | None) -> None:
        self._name = name
        commit, self._listed = _listing(name, revision)
        self._first = self._first_file(revision, commit)
        self.folder = self._first.parent  # named by its commit
        if self.folder.name != commit:
            self._listed = None
        # What the Hub said that it lacks. The client notes neither a listing nor a mirror's 404.
        self._absent = self.folder.parents[1] / ".jaxplain_absent" / self.folder.name
        for file in (*_SETTINGS_FILES, *TOKENIZER_FILES):
            if not (file in SENTENCEPIECE_FILES and (self.folder / "tokenizer.json").exists()):
                self.fetch(file)

    def _cached(self, file: str, revision: str | None) -> Any:
        """Its path; or a mark, where the client has noted that there is none; or else None."""
        return client.try_to_load_from_cache(self._name, file, revision=revision)

    def _first_file(self, revision: str | None, commit: str | None) -> Path:
        """A model's settings, or an adapter's."""
        files = "config.json", ADAPTER_FILE
        cached = {file: Path(path) for file in files if isinstance(path := self._cached(file, revision), str)}
        first, second = sorted(files, key=lambda file: file not in (self._listed or cached))
        if first in cached and cached[first].parent.name == commit:
            return cached[first]
        with _unless_missing():
            return Path(client.hf_hub_download(self._name, first, revision=revision))
        return Path(client.hf_hub_download(self._name, second, revision=revision))

    def fetch_weights(self, files: Sequence[str]) -> None:
        found = next((file for file in files if self.fetch(file)), None)
        if not (found and all(self.fetch(shard.name) for shard in shards_of(self.folder / found))):
            self._check_answers()

    def check_absent(self, file: str) -> None:
        """Passes if the Hub says, or once said, that there is no such file."""
        is_noted = self._cached(file, self.folder.name) is not None
        # Clients fetch an embedder's modules after its settings, so a cache with those has all of these.
        came_earlier = (
            "/" not in file
            and (self.folder / MODULES_FILE).exists()
            and any(self.folder.glob("*/config.json"))
        )
        if not (is_noted or came_earlier or (self._absent / file).exists()):
            self._check_answers()

    def _check_answers(self) -> None:
        if self._outage:
            _snapshots.clear()  # so that the next call asks again
            raise self._outage

    @cached_property
    def _outage(self) -> Exception | None:
        """Asked once, since for a file that is not cached the client would go on trying for minutes."""
        from huggingface_hub import constants

        if self._listed is None:
            url = client.hf_hub_url(self._name, self._first.name, revision=self.folder.name)
            try:
                client.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
            except Exception as error:  # of the client, or of whichever HTTP library it uses
                return error
        return None

    def fetch(self, file: str) -> bool:
        """Whether the file is now in the folder. A download that fails raises. In an outage, the cache counts."""
        commit = self.folder.name
        if (self.folder / file).exists():
            return True
        if self._listed is None and (self._cached(file, commit) or self._outage):
            return False
        if self._listed is None or file in self._listed:
            with _unless_missing():
                client.hf_hub_download(self._name, file, revision=commit)
                return True
            if self._listed:
                raise JaxplainError(
                    f"Cannot download {file} of {self._name}, though the Hub lists it. Try again later, or "
                    "name a local folder."
                )
        with suppress(OSError):  # a cache may be read-only
            (self._absent / file).parent.mkdir(parents=True, exist_ok=True)
            (self._absent / file).touch()
        return False


def _listing(name: str, revision: str | None) -> tuple[str | None, set[str] | None]:
    """The commit and its files, in one request. Without an answer, the files are asked for one by one."""
    from huggingface_hub import constants

    try:
        found = client.HfApi().model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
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
def _unless_missing() -> Iterator[None]:
    """Leave the block in silence if its file is not on the Hub."""
    from huggingface_hub import errors

    try:
        yield
    except errors.EntryNotFoundError as error:
        if not _is_missing(error):
            raise


@contextmanager
def _clear_errors(name: str, revision: str | None, file: str | None = None) -> Iterator[None]:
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
        what = f"{file} of {name}" if file else name
        raise JaxplainError(
            f"Cannot download {what} ({cause}), and it is not in the cache. Check its spelling, the network "
            "and the free disk space, or name a local folder."
        ) from error
