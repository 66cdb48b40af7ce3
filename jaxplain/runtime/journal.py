"""Finished chunks of a long run, saved so that the run can go on after a kill."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxplain.atomic import cannot_write, replacing
from jaxplain.errors import JaxplainError, check_format_version, warn

FORMAT = 1
_MANIFEST = "jaxplain-run.json"


def check_same_run(folder: Path, identity: Mapping[str, str], resume: bool) -> bool:
    """Whether `folder` holds an earlier start of this run. With `resume`, another run's is refused."""
    path = folder / _MANIFEST
    if not (resume and path.exists()):
        return False
    saved = _read(path)
    check_format_version(saved.get("format"), FORMAT, path)
    if changed := [part for part, value in identity.items() if saved["identity"].get(part) != value]:
        raise JaxplainError(
            f"Cannot resume: the {' and '.join(changed)} changed since {folder} was written. "
            "Go back to what that run used, or start again without --resume."
        )
    return True


def start_run(folder: Path, identity: Mapping[str, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error
    _write(folder / _MANIFEST, {"format": FORMAT, "identity": identity})


def end_run(folder: Path) -> None:
    """Remove our files, and the folder if nothing else is in it."""
    for pattern in ("chunk-*.json", ".chunk-*.tmp.json", _MANIFEST):
        for path in sorted(folder.glob(pattern), reverse=True):
            path.unlink()
    with suppress(OSError):
        folder.rmdir()


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise JaxplainError(f"Cannot read {path} ({error}). Start again without --resume.") from error


def _write(path: Path, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content), encoding="utf-8")


class Journal:
    """One file a chunk, named by its first row."""

    def __init__(self, folder: str | Path, identity: Mapping[str, str], resume: bool) -> None:
        self._folder = Path(folder).expanduser()
        # A run that saved nothing leaves nothing to protect.
        if not check_same_run(self._folder, identity, resume and self._path(0).exists()):
            if self._path(0).exists():
                warn(f"Starting again, without the results saved in {folder}. --resume would have used them.")
            end_run(self._folder)
            start_run(self._folder, identity)

    def _path(self, first_row: int) -> Path:
        return self._folder / f"chunk-{first_row:012d}.json"

    def saved(self, first_row: int) -> list[Any] | None:
        return _read(path) if (path := self._path(first_row)).exists() else None

    def save(self, first_row: int, results: list[Any]) -> None:
        _write(self._path(first_row), results)
