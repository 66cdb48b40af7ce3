"""Writing a file so that it is either whole or untouched."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxplain.errors import JaxplainError


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".{path.stem[:100]}.{secrets.token_hex(4)}.tmp{path.suffix}")


def remove_leftovers(path: Path) -> None:
    """Delete what killed processes left of their attempts to write `path`."""
    path = path.resolve()
    for scratch in path.parent.glob(f".{glob.escape(path.stem[:100])}.{'[0-9a-f]' * 8}.tmp{path.suffix}"):
        scratch.unlink(missing_ok=True)


def cannot_write(path: str | Path, error: OSError) -> JaxplainError:
    return JaxplainError(
        f"Cannot write {path}: {error.strerror or error}. Choose a writable folder with free space."
    )


def check_writable(path: str | Path) -> None:
    """Fail now, not after the work, if `path` cannot be written."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise JaxplainError(f"{path} is a folder. Name a file to write.")
    scratch = _scratch_beside(path.resolve())
    try:
        scratch.touch()
        scratch.unlink()
    except OSError as error:
        raise cannot_write(path, error) from error


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` if the block ends well."""
    check_writable(path)
    final = Path(path).expanduser().resolve()
    scratch = _scratch_beside(final)
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(final)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        scratch.unlink(missing_ok=True)
