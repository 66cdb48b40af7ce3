"""Tokenised texts: one, or many in flat arrays."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.ragged import Ragged, bounds_of
from jaxplain.inputs.rows import Document, Span, Stretch
from jaxplain.inputs.token_fields import PADDING

Tokens = dict[str, Int[np.ndarray, " N"]]  # one unpadded text, under the names that a batch uses


def take(tokens: Tokens, places: np.ndarray | slice) -> Tokens:
    return {name: values[places] for name, values in tokens.items()}


def length(tokens: Tokens) -> int:
    return len(next(iter(tokens.values())))


class EveryWord(NamedTuple):
    spans: Int[np.ndarray, "W 2"]
    sequences: Int[np.ndarray, " W"]
    read: Int[np.ndarray, " w"]  # the numbers of those that the model reads


@dataclass(frozen=True)
class Encoded:
    """One text or pair as tokens, with where each token and word lies in it."""

    tokens: Tokens
    offsets: Int[np.ndarray, "N 2"]
    word_spans: Int[np.ndarray, "W 2"]
    keeps_end: bool = False  # when it is cut
    truncated: bool = False
    source_spans: tuple[Span, ...] = ()
    source_stretches: tuple[Stretch, ...] = ()  # in which each lies
    documents: tuple[Document, ...] | None = None  # that its response may cite
    response: str | None = None
    written: Float[np.ndarray, " n"] | None = None  # the log-probability of each token that was generated
    prompt: str = ""  # all that stands before the response, as the encoder reads it
    lead: int = 0  # special tokens that a cut counts as part of the first text
    every_word: "EveryWord | None" = None  # of a text that was cut
    # From the tokens of some sources, the ids of the same prompt and response with their text deleted.
    rewritten: Callable[[Bool[np.ndarray, " N"]], Int[np.ndarray, " n"]] | None = None
    notes: tuple[str, ...] = ()

    def as_template(self, places: Bool[np.ndarray, " N"]) -> "Encoded":
        """With these tokens special, as they come from a template and not from the user's text."""
        tokens = self.tokens | {
            name: np.where(places, PADDING[name], self.tokens[name])
            for name in ("sequence_ids", "word_ids", "special_tokens_mask")
        }
        return self._with_words_of(tokens, np.where(places[:, None], 0, self.offsets))

    def _with_words_of(self, tokens: Tokens, offsets: Int[np.ndarray, "N 2"]) -> "Encoded":
        """With these tokens, and only their words."""
        in_word = tokens["word_ids"] >= 0
        words, tokens["word_ids"][in_word] = np.unique(tokens["word_ids"][in_word], return_inverse=True)
        return replace(self, tokens=tokens, offsets=offsets, word_spans=self.word_spans[words])

    @property
    def word_sequences(self) -> Int[np.ndarray, " W"]:
        if self.every_word and len(self.word_spans) == len(self.every_word.spans):
            return self.every_word.sequences
        sequences, in_word = np.zeros(len(self.word_spans), np.int32), self.tokens["word_ids"] >= 0
        sequences[self.tokens["word_ids"][in_word]] = self.tokens["sequence_ids"][in_word]
        return sequences

    def with_every_word(self) -> "Encoded":
        """As a result lists them. A word that was cut off has no token."""
        if self.every_word is None:
            return self
        numbers = np.append(self.every_word.read, -1).astype(np.int32)[self.tokens["word_ids"]]
        whole = self.every_word._replace(read=np.arange(len(self.every_word.spans)))
        tokens = self.tokens | {"word_ids": numbers}
        return replace(self, tokens=tokens, word_spans=whole.spans, every_word=whole)

    def words_of(self, sequence: int) -> list[Span]:
        words = np.unique(self.tokens["word_ids"][self.tokens["sequence_ids"] == sequence])
        return [(start, end) for start, end in self.word_spans[words].tolist()]

    def covering(self, spans: Iterable[Span], sequence: int) -> Bool[np.ndarray, " N"]:
        """The tokens of one text that overlap any of these spans of characters."""
        starts, ends = np.array(sorted(spans), int).reshape(-1, 2).T
        # Of the spans that start before a token ends, the one that reaches furthest.
        reach = np.maximum.accumulate(np.insert(ends, 0, -1))[np.searchsorted(starts, self.offsets[:, 1])]
        return (reach > self.offsets[:, 0]) & (self.tokens["sequence_ids"] == sequence)

    def cut(self, max_length: int, only_shorter: bool = False) -> "Encoded":
        """Cut the longer text of a pair first. `only_shorter` leaves that longer one whole."""
        sequences = self.tokens["sequence_ids"]
        if len(sequences) <= max_length:
            return self
        counts = [int((sequences == 0).sum()) + self.lead, int((sequences == 1).sum())]
        room = max_length - int((sequences < 0).sum()) + self.lead
        if room < np.count_nonzero(counts) * (1 + self.lead):
            raise JaxplainError(
                f"max_length={max_length} leaves no room beside the special tokens. Raise it."
            )
        shorter = int(counts[1] < counts[0])
        counts[shorter] = min(counts[shorter], room // 2)
        if not only_shorter:
            counts[1 - shorter] = room - counts[shorter]
        return self._cut_to([counts[0] - self.lead, counts[1]])

    def _cut_to(self, counts: Sequence[int]) -> "Encoded":
        """With at most so many tokens of the text and of its pair."""
        sequences = self.tokens["sequence_ids"]
        kept = sequences < 0
        for sequence, count in enumerate(counts):
            places = np.flatnonzero(sequences == sequence)
            kept[(places[::-1] if self.keeps_end else places)[:count]] = True
        if kept.all():
            return self
        words = np.unique(self.tokens["word_ids"][kept])
        every_word = EveryWord(self.word_spans, self.word_sequences, words[words >= 0])
        shorter = self._with_words_of(take(self.tokens, kept), self.offsets[kept])
        return replace(shorter, truncated=True, every_word=every_word)


@dataclass(frozen=True, eq=False)
class TokenTable(Sequence[Tokens]):
    """The tokens of many texts, end to end."""

    columns: Tokens
    bounds: Int[np.ndarray, " texts+1"]

    @classmethod
    def of(cls, texts: Sequence[Tokens]) -> "TokenTable":
        if isinstance(texts, TokenTable):
            return texts
        columns = {name: np.concatenate([text[name] for text in texts]) for name in texts[0]}
        return cls(columns, bounds_of(list(map(length, texts))))

    @property
    def lengths(self) -> Int[np.ndarray, " texts"]:
        return np.diff(self.bounds)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, text: Any) -> Any:
        return take(self.columns, slice(self.bounds[text], self.bounds[text + 1]))


@dataclass(frozen=True, eq=False)
class EncodedTexts(Sequence[Encoded]):
    """Many texts in flat arrays. One becomes an `Encoded` only when it is asked for."""

    tokens: TokenTable
    offsets: Ragged  # [2, tokens]
    word_spans: Ragged  # [2, words]
    keeps_end: bool = False
    each: Sequence[Encoded] = ()  # from which they were joined, and which may know more than the arrays

    @classmethod
    def of(cls, texts: Sequence[Encoded]) -> "EncodedTexts":
        if isinstance(texts, EncodedTexts):
            return texts
        offsets, words = (
            Ragged.of([own.offsets.T for own in texts]),
            Ragged.of([own.word_spans.T for own in texts]),
        )
        return cls(TokenTable.of([own.tokens for own in texts]), offsets, words, each=texts)

    def with_every_word(self) -> "EncodedTexts":
        is_cut = any(own.every_word for own in self.each)
        return self.of([own.with_every_word() for own in self.each]) if is_cut else self

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, text: Any) -> Any:
        if self.each:
            return self.each[text]
        return Encoded(self.tokens[text], self.offsets[text].T, self.word_spans[text].T, self.keeps_end)


def stack(texts: Sequence[Tokens], width: int, pad_id: int) -> dict[str, Int[np.ndarray, "B T"]]:
    """A batch, padded on the right."""
    fills = {name: PADDING.get(name, 0) for name in (*texts[0], "attention_mask")} | {"input_ids": pad_id}
    batch = {name: np.full((len(texts), width), fill, np.int32) for name, fill in fills.items()}
    for row, tokens in enumerate(texts):
        for name, values in (tokens | {"attention_mask": np.ones(length(tokens))}).items():
            batch[name][row, : len(values)] = values
    return batch
