"""Writing a file so that it is either whole or untouched, and by one run at a time."""

import glob
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxplain.errors import JaxplainError
from jaxplain.places import as_place, is_url, writing_to


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".{path.stem[:100]}.{secrets.token_hex(4)}.tmp{path.suffix}")


def _resolved(place: Path) -> Path:
    return place if is_url(place) else place.resolve()


def _is_stream(place: Path) -> bool:
    """A named pipe or a device, which must be written to and not replaced."""
    return not is_url(place) and place.exists() and not place.is_file()


def remove_leftovers(path: Path) -> None:
    """Delete what killed processes left of their attempts to write `path`."""
    path = _resolved(path)
    for scratch in path.parent.glob(f".{glob.escape(path.stem[:100])}.{'[0-9a-f]' * 8}.tmp{path.suffix}"):
        scratch.unlink(missing_ok=True)


def check_writable(path: str | Path) -> None:
    """Fail now, not after the work, if `path` cannot be written."""
    place = as_place(path)
    with writing_to(place):
        if place.is_dir():
            raise JaxplainError(f"{place} is a folder. Name a file to write.")
        if not _is_stream(place):
            scratch = _scratch_beside(_resolved(place))
            scratch.write_bytes(b"")
            scratch.unlink()


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a local scratch path with the same suffix, which replaces `path` if the block ends well."""
    place = as_place(path)
    check_writable(place)
    with _sent(place) if is_url(place) or _is_stream(place) else _renamed(place) as scratch:
        yield scratch


@contextmanager
def _renamed(path: Path) -> Iterator[Path]:
    final = path.resolve()
    scratch = _scratch_beside(final)
    try:
        with writing_to(path):
            if exists := final.exists():
                scratch.touch(0o600)  # the old file may be private
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if exists:
                shutil.copymode(final, scratch)
            scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _sent(place: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="jaxplain-") as folder:
        with writing_to(folder):
            yield (scratch := Path(folder) / place.name)
        target = _scratch_beside(place) if is_url(place) else place
        with writing_to(place):
            with scratch.open("rb") as source, target.open("wb") as sink:
                shutil.copyfileobj(source, sink)
            if target != place:
                target.rename(place)


@contextmanager
def owning(output: Path, is_folder: bool = False) -> Iterator[None]:
    """Refuse while another process is at work on `output`. The system frees the lock when a process dies.

    A URL has no locks. There, a run notices when another has taken its saved state over.
    """
    if is_url(output):
        yield
        return
    from filelock import FileLock, Timeout

    resolved = output.resolve()
    path = resolved / ".jaxplain.lock" if is_folder else resolved.with_name(f".{resolved.name[:200]}.lock")
    # Within one process the lock is shared, since an iterator that was left unfinished still holds it.
    lock = FileLock(path, timeout=0, thread_local=False, is_singleton=True)
    with writing_to(output):
        try:
            lock.acquire()
        except Timeout:
            raise JaxplainError(
                f"Another run is writing {output}. Wait for it, stop it, or choose another output."
            ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                path.unlink()
        lock.release()
