"""SQuAD's gold answers, as spans of the context."""

import ast
import json
import re
from typing import Any

from jaxplain.files.reading.table import RowError, quote
from jaxplain.records import Span

_NUMPY_ARRAY = re.compile(r"array\((\[.*?\]),\s*dtype=\w+\)", re.DOTALL)


def looks_like_answers(value: Any) -> bool:
    return "answer_start" in str(value) or value in ([], "[]")


def answer_spans(value: Any, context: str) -> tuple[Span, ...] | None:
    """Takes a list of answers or `datasets`' object of lists, also as written into a cell."""
    if value is None or value == "":
        return None
    try:
        if isinstance(value, str):
            value = _parse_cell(value)
        if isinstance(value, dict) and isinstance(value["text"], list):
            answers = list(zip(value["text"], value["answer_start"], strict=True))
        else:
            listed = [value] if isinstance(value, dict) else value
            answers = [(answer["text"], answer["answer_start"]) for answer in listed]
        return tuple(_span(text, int(start), context) for text, start in answers)
    except (KeyError, TypeError, ValueError, SyntaxError, RecursionError, MemoryError):
        raise RowError("the answers are not as in SQuAD. Give each a 'text' and an 'answer_start'.") from None


def _parse_cell(cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:
        return ast.literal_eval(_NUMPY_ARRAY.sub(r"\1", cell))  # as pandas writes it


def _span(text: str, start: int, context: str) -> Span:
    end = start + len(text)
    if start < 0 or context[start:end] != text:
        raise RowError(
            f"the answer {quote(text)} is not at character {start} of the context. Mend its 'answer_start'."
        )
    return start, end
