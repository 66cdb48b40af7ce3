"""What goes in: a row of a file, and an item of a corpus."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Span = tuple[int, int]  # half-open, in characters
Division = str | tuple[Span, ...]  # of a text into stretches: a unit such as "sentence", or their spans
RESPONSE = 2  # its sequence id, after the text's 0 and the pair's 1
BETWEEN_MESSAGES = "\n\n"  # in a chat's `text`
Id = str | int  # of a row or a document, as its owner knows it


@dataclass(frozen=True)
class Document:
    """Something that a response may cite: a document, a tool's result, or another message."""

    id: Id
    title: str | None
    sequence: int  # 0 if it lies in the text, and 1 if in the pair
    span: Span


class Stretch(NamedTuple):
    """Of the text or its pair. No source reaches out of one."""

    sequence: int
    start: int
    end: int
    document: int = -1  # the number of the one that it belongs to


@dataclass(frozen=True)
class Malformed:
    """In the place of the text of a log's row that cannot be read."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class Example:
    """One input row."""

    text: Any  # a string, "" if the row has none; or a chat, as a list of messages
    pair: str | None = None
    label: str | None = None  # the gold label as written
    answers: tuple[Span, ...] | None = None  # gold answers in `pair`; () if unanswerable
    rationales: tuple[Span, ...] | None = None  # human rationales in `text`
    response: str | None = None  # a language model's, made elsewhere
    documents: list[dict[str, Any]] | None = None  # for a model that writes: the passages that `pair` joins
    tools: list[dict[str, Any]] | None = None
    id: Id | None = None


@dataclass(slots=True)
class Item:
    """One text of a corpus, with all that goes with it, checked against the model."""

    row: int
    text: str
    pair: str | None = None
    target: Any = None  # as its task has read it
    gold: int | None = None
    answers: tuple[Span, ...] | None = None
    rationales: tuple[Span, ...] | None = None
    scores: Mapping[str, Any] | None = None  # made elsewhere, by name
    sources: Division | None = None
    messages: tuple[tuple[str, str], ...] | None = None  # (role, content); `text` joins the contents
    template: str | None = None
    response: str | None = None
    statements: Division | None = None
    max_new_tokens: int | None = None
    chat: tuple[Mapping[str, Any], ...] | None = (
        None  # the messages as given, where they hold more than those two
    )
    chat_options: Mapping[str, Any] | None = None
    rendered: bool = False  # `text` has been through the chat template
    id: Id | None = None
    documents: tuple[Document, ...] | None = None
    document_fields: tuple[Mapping[str, Any], ...] = ()  # of those in the pair, as given
    tools: Any = None  # until they have joined the `chat_options`
    cite_roles: tuple[str, ...] | None = None
    fault: str | None = None  # why this row of a log cannot be explained

    def passage(self, sequence: int) -> str:
        return self.pair or "" if sequence else self.text


class Parse(NamedTuple):
    """A sentence's dependency tree."""

    words: list[str]
    heads: list[int]  # from 0; -1 for the root
    relations: list[str]


def source_sequence(pair: str | None) -> int:
    """Sources lie in the pair if there is one, unless they are those of documents."""
    return int(bool(pair and pair.strip()))
