"""A request without one of the words or sources that its explanation names."""

from typing import Any

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import BETWEEN_MESSAGES, RESPONSE, Document, Span
from jaxplain.results.explanation import Explanation, source_sequences
from jaxplain.results.views.changes import Removed
from jaxplain.serving.body import Body


def _cut(text: str, origin: int, span: Span) -> str:
    """`text` starts at `origin` of the passage that `span` lies in. One space goes with the span."""
    start, end = max(span[0] - origin, 0), min(span[1] - origin, len(text))
    if start >= end:
        return text
    before, after = text[:start], text[end:]
    if not before or before[-1].isspace():
        return before + after[1:] if after.startswith(" ") else before.removesuffix(" ") + after
    return before + after


def _messages_without(given: list[dict[str, Any]], record: Explanation, span: Span) -> list[dict[str, Any]]:
    messages, origin = list(given), 0
    for number, read in enumerate(record.messages):
        if (content := _cut(read["content"], origin, span)) != read["content"]:
            messages[number] = given[number] | {"content": content}
        origin += len(read["content"]) + len(BETWEEN_MESSAGES)
    return messages


def _document_without(given: str | dict[str, Any], placed: Document, span: Span) -> str | dict[str, Any]:
    if isinstance(given, str):
        return _cut(given, placed.span[0], span)
    changed = {"text": _cut(given["text"], placed.span[0], span)}
    if placed.title and placed.sequence == 1:  # on the line above
        changed["title"] = _cut(placed.title, placed.span[0] - len(placed.title) - 1, span)
    return given | changed


def _place(record: Explanation, removed: Removed) -> tuple[int, Span]:
    is_word = removed.unit == "word"
    sequences = record.word_sequence_ids if is_word else source_sequences(record)
    if not 0 <= removed.number < len(sequences) or sequences[removed.number] == RESPONSE:
        raise JaxplainError(f"The text has no {removed.unit} {removed.number}. Choose one of its own.")
    return sequences[removed.number], (record.word_offsets if is_word else record.source_offsets)[
        removed.number
    ]


def without(body: Body, record: Explanation, removed: Removed) -> Body:
    sequence, span = _place(record, removed)
    if body.documents:  # of which a message may hold some as well
        each = zip(body.documents, record.documents, strict=False)
        documents = [
            _document_without(own, placed, span) if placed.sequence == sequence else own
            for own, placed in each
        ]
        body = body.changed(documents=documents)
    if sequence == 1:
        return body.changed(pair=body.pair and _cut(body.pair, 0, span))
    if body.messages:
        return body.changed(messages=_messages_without(body.messages, record, span))
    return body.changed(text=_cut(record.text, 0, span))
