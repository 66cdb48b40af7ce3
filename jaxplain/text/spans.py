"""Spans of a text, as users give them."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from jaxplain.errors import JaxplainError, warn
from jaxplain.records import Span
from jaxplain.text.squad import squad_spans


def _found(piece: str, text: str, what: str) -> Span:
    """Where a string lies in the text, as whole words if it can."""
    exact = re.escape(piece)
    matches = list(re.finditer(rf"(?<!\w){exact}(?!\w)", text)) or list(re.finditer(exact, text))
    if len(matches) > 1:
        warn(f"{what} hold a string that is in the text more than once. The first is taken; spans are exact.")
    return matches[0].span() if matches else (-1, -1)


def read_spans(given: Any, text: str, what: str) -> tuple[Span, ...]:
    """From one (start, end), a list of them, strings to find, or SQuAD's answers."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if any(isinstance(own, Mapping) for own in (given if isinstance(given, list | tuple) else [given])):
        try:
            return squad_spans(given, text)
        except JaxplainError as error:
            raise JaxplainError(f"{what}: {error}") from None
    if not isinstance(given, list | tuple) or (given and isinstance(given[0], Integral)):
        given = [] if given == "" else [given]
    spans = [_found(span, text, what) if isinstance(span, str) else span for span in given]
    for span, written in zip(spans, given, strict=True):
        is_pair = np.shape(span) == (2,) and all(isinstance(place, Integral) for place in span)
        if not (is_pair and 0 <= span[0] < span[1] <= len(text)):
            raise JaxplainError(
                f"{what} hold {written!r}, which is not in the text. Give (start, end) in characters."
            )
    return tuple((int(start), int(end)) for start, end in spans)
