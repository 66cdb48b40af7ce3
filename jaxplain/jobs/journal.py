"""Finished chunks of a long run, saved so that the run can go on after a kill."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxplain.atomic import replacing
from jaxplain.errors import JaxplainError, check_format_version, warn
from jaxplain.jobs.fingerprint import digest
from jaxplain.places import as_place, writing_to

FORMAT = 2  # in format 1 a chunk is a bare list, and an identity has only the model, the data and the options
_MANIFEST = "jaxplain-run.json"


def saved_format(folder: Path) -> int | None:
    """That of the run in `folder`, if there is one."""
    if not (path := folder / _MANIFEST).exists():
        return None
    check_format_version(version := _manifest(folder).get("format"), FORMAT, path)
    return version


def first_format(folder: Path) -> int | None:
    """That in which the run in `folder` began, even if it has since been migrated."""
    version = saved_format(folder)
    return version and _manifest(folder).get("began_as", version)


def check_same_run(folder: Path, identity: Mapping[str, str], resume: bool) -> bool:
    """Whether `folder` holds an earlier start of this run. With `resume`, another run's is refused."""
    if not (resume and saved_format(folder)):
        return False
    if changed := _changed_parts(folder, identity):
        raise JaxplainError(
            f"Cannot resume: the {' and '.join(changed)} changed since {folder} was written. "
            "Go back to what that run used, or start again without --resume."
        )
    return True


def check_still_ours(folder: Path, identity: Mapping[str, str]) -> None:
    if not saved_format(folder) or _changed_parts(folder, identity):
        raise JaxplainError(f"Another run has taken over {folder}. Give each run an output of its own.")


def start_run(folder: Path, identity: Mapping[str, str], **more: Any) -> None:
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    _write(folder / _MANIFEST, {"format": FORMAT, "identity": identity, **more})


def end_run(folder: Path) -> None:
    """Remove our files, and the folder if nothing else is in it."""
    for pattern in ("chunk-*.json", ".chunk-*.tmp.json", _MANIFEST):
        for path in sorted(folder.glob(pattern), reverse=True):
            path.unlink()
    with suppress(OSError):
        if not any(folder.iterdir()):  # some file systems would remove a full folder
            folder.rmdir()


def _changed_parts(folder: Path, identity: Mapping[str, str]) -> list[str]:
    return [part for part, value in _manifest(folder)["identity"].items() if identity.get(part) != value]


def _manifest(folder: Path) -> dict[str, Any]:
    saved = _read(path := folder / _MANIFEST)
    if not (isinstance(saved, dict) and isinstance(saved.get("identity"), dict) and saved["identity"]):
        raise JaxplainError(f"{path} describes no run. Start again without --resume.")
    return saved


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise JaxplainError(f"Cannot read {path} ({error}). Start again without --resume.") from error


def _write(path: Path, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content), encoding="utf-8")


class Journal:
    """One file a chunk, named by its first row. Each says which run made it."""

    def __init__(self, folder: str | Path, identity: Mapping[str, str], resume: bool) -> None:
        self._folder, self._identity = as_place(folder), identity
        self._run = digest(sorted(identity.items()))
        # A run that saved nothing leaves nothing to protect.
        if not check_same_run(self._folder, identity, resume and self._path(0).exists()):
            if self._path(0).exists():
                warn(f"Starting again, without the results saved in {folder}. --resume would have used them.")
            end_run(self._folder)
            start_run(self._folder, identity)
        elif saved_format(self._folder) == 1:
            self._migrate()

    def _migrate(self) -> None:
        """The manifest goes last, so a kill on the way only means migrating again."""
        for path in list(self._folder.glob("chunk-*.json")):
            if isinstance(results := _read(path), list):
                _write(path, {"run": self._run, "results": results})
        start_run(self._folder, self._identity, began_as=1)

    def _path(self, first_row: int) -> Path:
        return self._folder / f"chunk-{first_row:012d}.json"

    def saved(self, first_row: int) -> list[Any] | None:
        if not (path := self._path(first_row)).exists():
            return None
        if isinstance(chunk := _read(path), dict) and chunk.get("run") == self._run:
            return chunk["results"]
        warn(f"{path} is from another run, so the rows from {first_row:,} on are done again.")
        return None

    def save(self, first_row: int, results: list[Any]) -> None:
        check_still_ours(self._folder, self._identity)
        _write(self._path(first_row), {"run": self._run, "results": results})
