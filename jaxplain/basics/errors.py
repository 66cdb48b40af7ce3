"""The one error and the one warning that users see."""

import difflib
import importlib
import inspect
import warnings
from collections.abc import Collection
from numbers import Integral
from pathlib import Path
from types import ModuleType

from jaxplain.basics.limits import LARGEST_COUNT


class JaxplainError(ValueError):
    """Bad input, or a failure outside jaxplain. The message names the cause and the remedy."""


class Unsupported(JaxplainError):
    """A pass cannot give what a method asks of this model. The message gains that method's name."""


class JaxplainWarning(UserWarning):
    """The work went on, but its result needs care."""


def warn(message: str) -> None:
    """Warn at the line that called into jaxplain."""
    package, frame, level = Path(__file__).parents[1], inspect.currentframe(), 1
    while frame and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, JaxplainWarning, stacklevel=level)


def summary(error: BaseException) -> str:
    """Another library's error, on one line."""
    cause = getattr(error, "strerror", None) or str(error)[:300]
    printable = "".join(character if character.isprintable() else " " for character in cause)
    return " ".join(printable.split()).rstrip(".") or type(error).__name__


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not among `choices`, and suggest the nearest."""
    if value in list(choices):
        return
    names = [str(choice) for choice in choices]
    close = difflib.get_close_matches(str(value), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise JaxplainError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def check_count(what: str, value: object, least: int = 1, most: int = LARGEST_COUNT) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise JaxplainError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise JaxplainError(f"{what} is {value}, over the limit of {most:,}. Lower it.")


def check_format_version(found: object, supported: int, path: str | Path) -> None:
    """Refuse a file that is not ours, or that a later release wrote."""
    if isinstance(found, bool) or not isinstance(found, int) or found < 1:
        raise JaxplainError(f"{path} has no format version, so jaxplain did not write it. Check the path.")
    if found > supported:
        raise JaxplainError(
            f"{path} has format version {found}, and this jaxplain reads up to {supported}. Upgrade jaxplain."
        )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise JaxplainError(
            f"{purpose} needs {module.partition('.')[0]}. "
            f"In the jaxplain folder, run: pip install '.[{extra}]'"
        ) from error
