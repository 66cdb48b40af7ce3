"""Where results go: a local path, or a URL such as gs://bucket/name, which fsspec reaches."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxplain.errors import JaxplainError, summary

_URL = re.compile(r"([A-Za-z][\w+.-]+):/(/?)")  # a drive has one letter


def is_url(place: Any) -> bool:
    return _URL.match(str(place)) is not None


def as_place(given: str | Path) -> Path:
    """A path, or for a URL an object with a path's methods."""
    if not (url := _URL.match(str(given))):
        return Path(given).expanduser()
    if not url[2]:
        raise JaxplainError(
            f"{given} looks like a URL that has lost a slash. Give a URL as a string, not a Path."
        )
    from upath import UPath

    try:
        place: Any = UPath(given)
        place.fs  # noqa: B018  (imports the protocol's package)
    except (ImportError, ValueError) as error:
        raise JaxplainError(
            f"Cannot reach {given}: {error}. gs:// needs gcsfs, and s3:// needs s3fs."
        ) from error
    return place


def local_path(given: str | Path) -> Path:
    """For what is read, and not written."""
    if is_url(given):
        raise JaxplainError(
            f"{given} is a URL, to which jaxplain only writes. Copy it to this machine first."
        )
    return Path(given).expanduser()


@contextmanager
def writing_to(place: str | Path) -> Iterator[None]:
    """Turn a failure of the storage into one line. Each cloud's client has errors of its own."""
    failures = Exception if is_url(place) else OSError
    try:
        yield
    except JaxplainError:
        raise
    except failures as error:
        raise cannot_write(place, error) from error


def cannot_write(place: str | Path, error: BaseException) -> JaxplainError:
    return JaxplainError(f"Cannot write {place}: {summary(error)}. Choose a writable folder with free space.")
