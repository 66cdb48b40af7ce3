"""Dividing a text into sources or statements, and finding their tokens."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import sentencex
from jaxtyping import Bool, Int

from jaxplain.basics.errors import JaxplainError, check_choice
from jaxplain.inputs.rows import Division, Item, Span, Stretch, source_sequence
from jaxplain.inputs.text.spans import read_spans
from jaxplain.inputs.text.tokens import Encoded
from jaxplain.inputs.text.words import trimmed

UNITS = ("word", "sentence", "paragraph")
_LIST_MARK = re.compile(r"[\s#*>-]*(\d+(\.\d+)*|[a-z]|[ivx]+)[.)]\**\s*", re.IGNORECASE)  # is no sentence


def whole_passage(item: Item) -> Stretch:
    return Stretch(sequence := source_sequence(item.pair), 0, len(item.passage(sequence)))


def _sentences(text: str) -> Iterable[Span]:
    """As in ContextCite, a line break ends a sentence too."""
    for line in re.finditer(r"[^\n]+", text):
        ends = {found["end_index"] for found in sentencex.get_sentence_boundaries("en", line[0])}
        ends -= {end for end in sorted(ends)[:1] if _LIST_MARK.fullmatch(line[0][:end])}
        yield from pairwise(line.start() + end for end in sorted({0, *ends, len(line[0])}))


def _paragraphs(text: str) -> Iterable[Span]:
    return pairwise([0, *(found.end() for found in re.finditer(r"\n\s*\n", text)), len(text)])


_DIVIDERS = {"sentence": _sentences, "paragraph": _paragraphs, "document": lambda text: [(0, len(text))]}


def divided(text: str, division: Division, words: Sequence[Span]) -> list[Span]:
    if isinstance(division, tuple):
        return list(division)
    stretches = words if division == "word" else _DIVIDERS[division](text)
    return [(start, end) for start, end in (trimmed(text, *own) for own in stretches) if start < end]


def read_division(given: Any, text: str, what: str, units: Sequence[str] = UNITS) -> Division:
    if isinstance(given, str):
        check_choice(f"unit for {what[0].lower()}{what[1:]}:", given, units)
        return given
    spans = read_spans(given, text, what)
    for first, second in pairwise(sorted(spans)):
        if second[0] < first[1]:
            raise JaxplainError(f"{what} {first} and {second} overlap. Give each character to one at most.")
    return spans


def _owner_by_character(text: str, spans: Sequence[Span]) -> Int[np.ndarray, " characters+1"]:
    """A span also owns the white space before it."""
    owner = np.full(len(text) + 1, -1)
    for number, (start, end) in sorted(enumerate(spans), key=lambda entry: entry[1]):
        while start and text[start - 1].isspace() and owner[start - 1] < 0:
            start -= 1
        owner[start:end] = number
    return owner


def owners(text: str, offsets: Int[np.ndarray, "N 2"], spans: Sequence[Span]) -> Int[np.ndarray, " N"]:
    """For each token, the span that holds its first character other than white space, or else its last; or -1."""
    owner, (starts, ends) = _owner_by_character(text, spans), offsets.T
    inked = np.array([trimmed(text, start, end) for start, end in offsets.tolist()], int).reshape(-1, 2)
    first = owner[np.where(inked[:, 0] < inked[:, 1], inked[:, 0], starts)]
    return np.where(first >= 0, first, owner[np.maximum(ends - 1, starts)])


def with_sources(
    text: Encoded, item: Item, division: Division | None, stretches: Sequence[Stretch] | None = None
) -> Encoded:
    """Each of the `stretches` is divided by itself. By default there is one: the pair, or else the text."""
    if division is None:
        return text
    source_ids, (starts, ends) = np.full(len(text.offsets), -1, np.int32), text.offsets.T
    spans: list[Span] = []
    homes: list[Stretch] = []
    for stretch in [whole_passage(item)] if stretches is None else stretches:
        sequence, start, end, _ = stretch
        passage, words = (
            item.passage(sequence)[start:end],
            text.words_of(sequence) if division == "word" else [],
        )
        words = [(max(a - start, 0), min(b, end) - start) for a, b in words if a < end and b > start]
        own = divided(passage, division, words)
        touches = ((ends > start) & (starts < end)) | ((starts >= start) & (ends <= end))
        inside = touches & (text.tokens["sequence_ids"] == sequence) & (source_ids < 0)
        numbers = owners(passage, text.offsets[inside].clip(start, end) - start, own)
        source_ids[inside] = np.where(numbers < 0, -1, numbers + len(spans))
        spans += [(start + a, start + b) for a, b in own]
        homes += [stretch] * len(own)
    tokens = text.tokens | {"source_ids": source_ids}
    return replace(text, tokens=tokens, source_spans=tuple(spans), source_stretches=tuple(homes))


def deleting(item: Item, text: Encoded) -> Callable[[Int[np.ndarray, " n"]], list[Bool[np.ndarray, " _"]]]:
    """From some of the sources, to the characters of the text and of the pair that go with them."""
    deleters = []
    for stretch, group in groupby(range(len(text.source_spans)), text.source_stretches.__getitem__):
        (sequence, start, end, _), numbers = stretch, list(group)
        spans = [(text.source_spans[own][0] - start, text.source_spans[own][1] - start) for own in numbers]
        deleters.append((stretch, numbers, Deleter(item.passage(sequence)[start:end], spans)))

    def deleted(sources: Int[np.ndarray, " n"]) -> list[Bool[np.ndarray, " _"]]:
        gone = [np.zeros(len(item.passage(sequence)), bool) for sequence in (0, 1)]
        for (sequence, start, end, _), numbers, deleter in deleters:
            gone[sequence][start:end] = deleter(np.flatnonzero(np.isin(numbers, sources)))
        return gone

    return deleted


class Deleter:
    """Which characters go when sources are deleted. If the text then began with a separator, that goes too."""

    def __init__(self, text: str, spans: Sequence[Span]) -> None:
        self._owner = _owner_by_character(text, spans)[:-1]
        self._inked = np.array([not character.isspace() for character in text], bool)

    def __call__(self, sources: Int[np.ndarray, " n"]) -> Bool[np.ndarray, " characters"]:
        gone = np.isin(self._owner, sources)
        if gone[self._inked.argmax()]:
            left = self._inked & ~gone
            gone[: left.argmax() if left.any() else 0] = True
        return gone
