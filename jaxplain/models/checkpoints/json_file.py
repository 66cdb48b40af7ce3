"""Reading a checkpoint's JSON files, with errors that name the file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from jaxplain.basics.errors import JaxplainError


def between(least: float, most: float, kind: type = int) -> Any:
    """The type of a number in this range."""
    return Annotated[kind, msgspec.Meta(ge=least, le=most)]


def read_json(path: Path, types: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A key that is among `types` must be of its type there, or null."""
    try:
        content = msgspec.convert(json.loads(path.read_text(encoding="utf-8-sig")), dict)
    except FileNotFoundError as error:
        raise JaxplainError(
            f"{path.parent} has no {path.name}. Name a Hugging Face model's folder."
        ) from error
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise corrupt(path, error) from error
    return with_types_checked(content, types, path)


def with_types_checked(
    content: dict[str, Any], types: Mapping[str, Any] | None, path: Path
) -> dict[str, Any]:
    for key, kind in (types or {}).items():
        try:
            if content.get(key) is not None:
                msgspec.convert(content[key], kind)
        except msgspec.ValidationError as error:
            raise JaxplainError(
                f"{key} in {path} cannot be {content[key]!r:.60}. {error}. Correct it, or download the file again."
            ) from error
    return content


def optional_json(path: Path, types: Mapping[str, Any] | None = None) -> dict[str, Any]:
    return read_json(path, types) if path.exists() else {}


def corrupt(path: Path, cause: object) -> JaxplainError:
    return JaxplainError(f"Cannot read {path} ({' '.join(str(cause).split())}). Download or save it again.")
