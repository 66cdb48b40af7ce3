"""Answering many texts' requests for logits together, with each distinct input run once."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from jaxplain.models.row import Row
from jaxplain.models.transformer import Transformer
from jaxplain.passes.removal import Removal, without
from jaxplain.passes.subject import Asking, Request
from jaxplain.text.encoding import Tokens, length

T = TypeVar("T")
_INPUTS = ("input_ids", "token_type_ids", "key_mask", "sequence_ids")
_MOST_WAITING = 1 << 20  # tokens held before they are run, which bounds the host's memory


def alone(tokens: Tokens) -> Row:
    """A text as an unpadded row of NumPy arrays."""
    size = length(tokens)
    fields: dict[str, Any] = {"key_mask": np.ones(size), **tokens}
    fields |= {name: values.astype(bool) for name, values in fields.items() if name.endswith("mask")}
    # A window's words are numbered as in the whole text, and must be numbered within the row.
    fields["word_ids"] = np.unique(np.append(-1, tokens["word_ids"]), return_inverse=True)[1][1:] - 1
    fields |= {"segments": np.zeros(size, np.int32), "positions": np.arange(size, dtype=np.int32)}
    return Row(readout=np.zeros(1, np.int32), **fields)  # type: ignore[arg-type]


class Oracle:
    def __init__(
        self, model: Transformer, logits: Callable[[list[Tokens]], Float[np.ndarray, "n C"]]
    ) -> None:
        self._model, self._logits = model, logits
        self._known: dict[bytes, np.ndarray] = {}
        self._waiting: dict[bytes, Tokens] = {}
        self._waiting_tokens = 0

    def answer_all(self, askings: Sequence[Asking[T]]) -> list[T]:
        """Advance the generators side by side, and return what each returns."""
        results: dict[int, T] = {}
        answers: dict[int, Any] = dict.fromkeys(range(len(askings)))
        while answers:
            asked = {}
            for index, answer in answers.items():
                try:
                    asked[index] = self._note(askings[index].send(answer))
                except StopIteration as finished:
                    results[index] = finished.value
            self._run_waiting()
            answers = {index: np.array([self._known[key] for key in keys]) for index, keys in asked.items()}
        return [results[index] for index in range(len(askings))]

    def _note(self, request: Request) -> list[bytes]:
        row, sets, removal = request
        size = max(1, _MOST_WAITING // row.width)
        parts = (np.asarray(sets[first : first + size]) for first in range(0, len(sets), size))
        return [key for removed in parts for key in self._note_part(row, removed, removal)]

    def _note_part(self, row: Row, removed: Bool[np.ndarray, "K T"], removal: Removal) -> list[bytes]:
        keys = []
        if removed.any():  # an intact text needs no pad or mask id, which a model may lack
            row = without(self._model, row, removed, removal)
        tables = np.empty((len(removed), len(_INPUTS), row.width), np.int32)
        for column, name in enumerate(_INPUTS):
            tables[:, column] = row.require(name)
        for padded, real in zip(tables, np.broadcast_to(row.real, removed.shape), strict=True):
            table = padded.compress(real, 1)
            keys.append(key := hashlib.blake2b(table.tobytes(), digest_size=16).digest())
            if key not in self._known and key not in self._waiting:
                self._waiting[key] = dict(zip(_INPUTS, table, strict=True))
                self._waiting_tokens += table.shape[1]
            if self._waiting_tokens > _MOST_WAITING:
                self._run_waiting()
        return keys

    def _run_waiting(self) -> None:
        if self._waiting:
            logits = self._logits(list(self._waiting.values())).astype(np.float64)
            self._known.update(zip(self._waiting, logits, strict=True))
        self._waiting, self._waiting_tokens = {}, 0
