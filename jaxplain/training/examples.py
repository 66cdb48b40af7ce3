"""Training texts as tokens with their gold targets, and an epoch of them as packed batches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxplain.errors import JaxplainError, warn
from jaxplain.models.row import Row
from jaxplain.runtime.corpus import Corpus, Item
from jaxplain.runtime.packing import by_slot, fill, packed, padded_width
from jaxplain.runtime.pipeline import Pipeline
from jaxplain.runtime.windows import windows_of
from jaxplain.text.encoding import Encoded, Tokens, length, take


class Examples(NamedTuple):
    texts: list[Tokens]
    gold: Int[np.ndarray, "texts ..."]  # a class, or [start, end]
    rationales: list[Bool[np.ndarray, " N"]] | None


class TrainingBatch(NamedTuple):
    rows: Row
    gold: Int[Array | np.ndarray, "..."]
    weights: Float[Array | np.ndarray, "*rows S"]  # sum to 1 over a step's texts
    numbers: Int[Array | np.ndarray, "*rows"]  # each row's place in its step, which picks its dropout
    rationales: Bool[Array | np.ndarray, "*rows T"] | None


def prepare(pipeline: Pipeline, corpus: Corpus, what: str) -> Examples:
    items, texts, gold, rationales = list(corpus), [], [], []
    unused = cut = 0
    for item, text in zip(items, pipeline.encode(items), strict=True):
        pieces = [] if isinstance(text, str) else list(_targets(pipeline, item, text))
        unused += not pieces
        for places, target in pieces:
            assert isinstance(text, Encoded)
            texts.append(take(text.tokens, places))
            gold.append(target)
            rationales.append(text.covering(item.rationales or (), sequence=0)[places])
            cut += text.truncated
    if not texts:
        raise JaxplainError(
            f"None of the {what} rows has both a text and a gold label or answer. Check the input."
        )
    if unused:
        warn(
            f"{unused} of {len(items)} {what} rows have no text, or no gold label or answer to learn, and are left out."
        )
    if cut:
        warn(f"{cut} {what} texts had more than {pipeline.max_length} tokens and were cut.")
    return Examples(texts, np.array(gold, np.int32), rationales if corpus.has("rationales") else None)


def _targets(
    pipeline: Pipeline, item: Item, text: Encoded
) -> Iterator[tuple[np.ndarray, Sequence[int] | int]]:
    """The stretches of a text to train on, each with its target."""
    if not pipeline.config.answers_questions:
        if item.gold is not None:
            yield np.arange(length(text.tokens)), item.gold
        return
    answer = np.flatnonzero(text.covering((item.answers or ())[:1], sequence=1))
    for window in windows_of(text.tokens, pipeline.max_length) if item.answers is not None else ():
        if answer.size and np.isin(answer, window).all():
            yield window, np.searchsorted(window, answer[[0, -1]]).tolist()
        elif not pipeline.config.is_decoder:  # which has no first special token to stand for "no answer"
            yield window, (0, 0)


class Epochs:
    """Steps of equally many packed rows, which hold `batch_size` texts on average."""

    def __init__(
        self, examples: Examples, batch_size: int, parts: int, devices: int, seed: int, reads_last: bool
    ):
        self._examples, self._seed, self._reads_last = examples, seed, reads_last
        self._lengths = np.array([length(text) for text in examples.texts])
        self._width = padded_width(int(self._lengths.max()))
        # The count of rows depends only on the lengths, so it is the same in every epoch.
        rows = len(packed(self._lengths.tolist(), self._width)[0].rows)
        self._rows_a_step = min(rows, max(1, round(batch_size * rows / len(self._lengths))))
        self._shape = parts, -(-self._rows_a_step // (parts * devices)) * devices
        self.steps = -(-rows // self._rows_a_step)

    def batches(self, epoch: int, first_step: int = 0) -> Iterator[TrainingBatch]:
        """Arrays of shape [parts, rows, ...]."""
        generator = np.random.default_rng([self._seed, epoch])
        order = generator.permutation(len(self._lengths))
        (shelf,) = packed(self._lengths[order].tolist(), self._width)
        rows = [order[shelf.rows[row]].tolist() for row in generator.permutation(len(shelf.rows))]
        (texts, gold, rationales), size = self._examples, self._shape[0] * self._shape[1]
        for step in range(first_step, self.steps):
            own = rows[step * self._rows_a_step : (step + 1) * self._rows_a_step]
            filled, places = fill(texts, shelf._replace(rows=own), len(own), self._reads_last)
            marked = None if rationales is None else np.zeros(filled.segments.shape, bool)
            for text, place in places.items() if rationales is not None else ():
                marked[place.row, place.start : place.start + self._lengths[text]] = rationales[text]  # type: ignore[index]
            weights = by_slot(np.full(len(texts), 1 / len(places), np.float32), places, filled)
            batch = TrainingBatch(filled, by_slot(gold, places, filled), weights, np.arange(len(own)), marked)
            # Spare rows repeat real ones, at no weight, so that every row's loss is finite.
            batch = jax.tree.map(lambda x: np.resize(x, (size, *x.shape[1:])), batch)
            batch.weights[len(own) :] = 0
            yield jax.tree.map(lambda x: x.reshape(*self._shape, *x.shape[1:]), batch)
