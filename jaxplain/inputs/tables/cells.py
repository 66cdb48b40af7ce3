"""From a cell's value to a field: a text, a label, a list of words or of passages, or gold answers."""

import ast
import json
import math
import re
import unicodedata
from typing import Any

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.escaping import SURROGATE
from jaxplain.basics.limits import MOST_TEXT_CHARACTERS
from jaxplain.inputs.rows import Span
from jaxplain.inputs.tables.table import RowError, Unreadable
from jaxplain.inputs.text.squad import NOT_SQUAD, squad_spans

_PASSAGE_KEYS = ("text", "page_content", "content", "passage", "paragraph_text")
_LIST_START = re.compile(r"""\s*\[\s*(['"{]|\]\s*$)""")
_STRING = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_STRINGS = re.compile(rf"\s*\[\s*(?:(?:{_STRING.pattern})\s*+,?\s*+)*+\]\s*")
_NUMPY_ARRAY = re.compile(r"array\((\[.*?\]),\s*dtype=\w+\)", re.DOTALL)
_UNPARSED = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)


def as_text(value: Any, flag: str) -> str:
    if isinstance(value, str):
        return checked(str(value))
    if isinstance(value, Unreadable):
        raise RowError(value.reason)
    if isinstance(value, (dict, list, tuple)):
        raise RowError(f"holds a list or an object, not text. Flatten it, or set {flag}.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # one missing value makes pandas store whole numbers as floats
    return checked(value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value))


def as_label(value: Any, flag: str) -> str | None:
    # Differences that nobody can see must not make two classes of one.
    return unicodedata.normalize("NFC", as_text(value, flag).strip()) or None


def as_answers(value: Any, context: str) -> tuple[Span, ...] | None:
    if value is None or value == "":
        return None
    try:
        return squad_spans(_parse(value) if isinstance(value, str) else value, context)
    except JaxplainError as error:
        raise RowError(str(error)) from None
    except _UNPARSED:
        raise RowError(NOT_SQUAD) from None


def checked(text: str) -> str:
    if len(text) > MOST_TEXT_CHARACTERS:
        raise RowError(
            f"has {len(text):,} characters, over the limit of {MOST_TEXT_CHARACTERS:,}. Split it into parts."
        )
    if not text.isascii() and (broken := SURROGATE.search(text)):
        raise RowError(f"holds a broken character, the lone surrogate {broken[0]!a}. Remove it.")
    return text


def starts_as_list(value: Any) -> bool:
    return isinstance(value, str) and _LIST_START.match(value) is not None


def unpacked(value: Any) -> Any:
    """The list that a cell spells. Any other value stays as it is."""
    if not starts_as_list(value):
        return value
    try:
        return _parse(checked(value))
    except _UNPARSED:
        raise RowError("starts as a list, but is damaged or cut off. Mend it, or save as JSONL.") from None


def _parse(cell: str) -> Any:
    """A value as JSON, Python or NumPy write it."""
    try:
        return json.loads(cell)
    except ValueError:
        if _STRINGS.fullmatch(cell):
            # NumPy writes no commas, and Python would take such strings for one.
            return list(map(ast.literal_eval, _STRING.findall(cell)))
        return ast.literal_eval(_NUMPY_ARRAY.sub(r"\1", cell.strip()))


def joined_words(value: Any, flag: str) -> str:
    if not isinstance(words := unpacked(value), list):
        return as_text(words, flag)
    return checked(" ".join(as_text(word, flag) for word in words))


def joined_passages(value: Any, flag: str) -> str:
    if not isinstance(passages := unpacked(value), list):
        return as_text(passages, flag)
    return checked("\n\n".join(filter(str.strip, (_passage(own, flag) for own in passages))))


def is_passage(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, dict) and any(key in value for key in _PASSAGE_KEYS))


def titled(title: str, text: str) -> str:
    """As BEIR and sentence-transformers give a passage to a model."""
    return " ".join(filter(str.strip, (title, text)))


def _passage(value: Any, flag: str) -> str:
    if not (isinstance(value, dict) and is_passage(value)):
        return as_text(value, flag)
    return titled(as_text(value.get("title"), flag), passage_text(value, flag))


def passage_text(value: dict[str, Any], flag: str) -> str:
    return as_text(next((value[key] for key in _PASSAGE_KEYS if value.get(key) is not None), None), flag)
