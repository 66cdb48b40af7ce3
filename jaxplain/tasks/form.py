"""What the live page's editor asks for."""

from typing import Any, NamedTuple

PASSAGE = "Ann wrote the report in Paris. Bo signed it in May."


class Form(NamedTuple):
    example: dict[str, Any]  # the body that it opens with
    text: str = "Text"  # the headings of its fields
    pair: str | None = "Second text"
    target: str | None = None  # where that is typed
    takes_candidates: bool = False
