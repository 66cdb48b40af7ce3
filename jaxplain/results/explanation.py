"""One text's explanation. Its files and views are built on it, so its methods import them late."""

import reprlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxplain.inputs.rows import Document, Id, Span, source_sequence

if TYPE_CHECKING:
    import pandas

SIMILARITY_LABEL = "similarity"  # by which a stored record is known to be of two embeddings

_brief = reprlib.Repr()
_brief.maxstring = 60


@dataclass(frozen=True)
class Citation:
    """A source that a statement rests on."""

    id: Id  # of its document or message
    text: str
    span: Span  # in that document or message
    score: float


@dataclass(kw_only=True, eq=False)
class Output:
    """One part of a prediction, with its own scores: an entity, a blank, a statement or a label."""

    text: str
    span: Span | None = None  # in the response if there is one, and else in the text
    label: str | None = None
    probability: float | None = None
    scores: dict[str, Float[np.ndarray, "*layers tokens"]] = field(default_factory=dict, repr=False)
    word_scores: dict[str, Float[np.ndarray, "*layers words"]] = field(default_factory=dict, repr=False)
    source_scores: dict[str, Float[np.ndarray, "*layers sources"]] = field(default_factory=dict, repr=False)
    support: float | None = None  # of a statement that has a context: from 0 to 1, how far it rests on that
    citations: list[Citation] = field(default_factory=list)  # best first; empty where it rests on no source


@dataclass(kw_only=True, eq=False, repr=False)
class Explanation:
    """One text's prediction and scores. A notebook shows it as a heat map."""

    row: int  # the place in the input, from 0
    model: str
    text: str
    pair: str | None = None
    label: str | None = None  # predicted: "0" or "1" where one logit decides; None for question answering
    probability: float | None = None  # of the prediction, or of a lone logit; the raw output for regression
    target: int | tuple[int, int] | None = None  # the explained class or token positions; None for a function
    target_label: str | None = None
    gold: str | None = None  # the gold label's name, if one was given
    answer: str | None = None  # a slice of `pair`; "" for no answer
    answer_offsets: Span | None = None
    truncated: bool = False

    tokens: list[str] = field(default_factory=list)  # as the tokenizer spells them, special ones included
    offsets: list[Span] = field(default_factory=list)  # into `text` or `pair`; (0, 0) for special tokens
    sequence_ids: list[int] = field(default_factory=list)  # 0 text, 1 pair, 2 response, -1 special
    word_ids: list[int] = field(default_factory=list)  # index into `words`; -1 special
    scores: dict[str, Float[np.ndarray, "*layers tokens"]] = field(default_factory=dict)

    words: list[str] = field(default_factory=list)  # slices of `text` or `pair`, in order, never overlapping
    word_offsets: list[Span] = field(default_factory=list)
    word_sequence_ids: list[int] = field(default_factory=list)
    word_scores: dict[str, Float[np.ndarray, "*layers words"]] = field(default_factory=dict)

    completeness_error: dict[str, float] = field(default_factory=dict)  # by method, where one has it
    notes: list[str] = field(default_factory=list)  # cautions about this text's scores
    skipped: str | None = None  # why there are no scores

    messages: list[dict[str, str]] = field(default_factory=list)  # of a chat, whose contents `text` joins
    response: str | None = None
    outputs: list[Output] = field(default_factory=list)  # the scores above are the sum of theirs
    sources: list[str] = field(default_factory=list)  # slices of `documents`; or else of `pair` or `text`
    source_offsets: list[Span] = field(default_factory=list)
    source_scores: dict[str, Float[np.ndarray, "*layers sources"]] = field(default_factory=dict)
    # Of a similarity, for the methods that make one: the text's words by those of its pair.
    interactions: dict[str, Float[np.ndarray, "words pair_words"]] = field(default_factory=dict)

    target_kind: str | None = None  # "predicted", "gold", "chosen", "all", "only", "contrast" or "function"
    contrast: list[str] = field(default_factory=list)  # the two classes or words that it holds apart
    objectives: dict[str, str] = field(default_factory=dict)  # by method: "logit", "probability", ...
    signed: dict[str, bool] = field(default_factory=dict)  # by method: whether it tells for from against
    gold_answers: list[str] = field(default_factory=list)  # "" where a question has none
    unexplained: list[Span] = field(default_factory=list)  # stretches of tokens outside the explained window

    id: Id | None = None  # the row's own, in a log
    documents: list[Document] = field(default_factory=list)  # all that the response may cite
    source_documents: list[int] = field(default_factory=list)  # for each source, an index into those

    def __repr__(self) -> str:
        shown = {
            name: getattr(self, name) for name in ("row", "text", "label", "answer", "response", "skipped")
        }
        parts = [f"{name}={_brief.repr(value)}" for name, value in shown.items() if value is not None]
        return f"Explanation({', '.join(parts)}, methods={list(self.scores)})"

    def _repr_html_(self) -> str:
        from jaxplain.results.views.page import explanations_fragment

        return explanations_fragment([self])

    def save(self, path: str | Path) -> None:
        """Write a .jsonl, .parquet, .csv or .html file, or heat maps as .png, .svg, .pdf or .tex."""
        from jaxplain.results.saving import save_explanations

        save_explanations([self], path)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, with the fields of a row in a .jsonl file."""
        from jaxplain.results.files.explanation_json import explanation_to_json

        return explanation_to_json(self)

    def to_pandas(self, unit: str = "word") -> "pandas.DataFrame":
        """One row for each method and word, or "token" or "source" as the `unit`."""
        from jaxplain.results.files.flat_tables import explanations_frame

        return explanations_frame([self], unit)


def passages_of(record: Explanation) -> dict[int, str]:
    """The texts that offsets point into, by sequence id."""
    given = enumerate((record.text, record.pair, record.response))
    return {sequence: text for sequence, text in given if text is not None}


def source_sequences(record: Explanation) -> list[int]:
    """For each source, the text that it is a slice of."""
    if record.documents:
        return [record.documents[own].sequence for own in record.source_documents]
    return [source_sequence(record.pair)] * len(record.sources)
