"""JSON that every parser reads, and one-line errors for files that are not ours."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxplain.basics.errors import JaxplainError

# Legal in JSON, but line splitters break on them, terminals obey them, or UTF-8 cannot hold them.
_BETTER_ESCAPED = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def plain(value: Any, not_finite: Callable[[float], Any]) -> Any:
    """Without NumPy's types, and with a stand-in for the numbers that strict JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f" and np.isfinite(value).all():
            return value.tolist()
        value = value.tolist()
    value = vars(value) if is_dataclass(value) else value
    if isinstance(value, dict):
        return {key: plain(item, not_finite) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) in (int, str) else plain(item, not_finite) for item in value]
    return not_finite(value) if isinstance(value, float) and not math.isfinite(value) else value


def to_json(data: object, indent: int | None = None) -> str:
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, indent=indent)
    return _BETTER_ESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def parse_object(content: bytes, where: str) -> dict[str, Any]:
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise damaged(where, f"it is not whole JSON: {error}") from error
    if not isinstance(data, dict):
        raise damaged(where, "it is not a JSON object")
    return data


def damaged(where: str | Path, cause: str) -> JaxplainError:
    cause = " ".join(cause.split())
    return JaxplainError(
        f"Cannot read {where} as jaxplain results ({cause}). Check the path, or save them again."
    )


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = " ".join(str(error.strerror or error).split())
        raise JaxplainError(f"Cannot read {path}: {cause}. Check the path.") from error
