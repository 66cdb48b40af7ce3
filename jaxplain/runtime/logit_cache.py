"""Answering many texts' requests for logits together, with each distinct input run once."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from jaxplain.basics.ragged import bounds_of, slices
from jaxplain.inputs.text.tokens import Tokens, length, take
from jaxplain.inputs.text.windows import mean_by_text, pieces, windows_of
from jaxplain.inputs.token_fields import MASKS, MODEL_INPUTS
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.models.targets.removal import Removal, without
from jaxplain.models.targets.target import Outputs
from jaxplain.runtime.changed_outputs import changed_texts, output_log_probabilities
from jaxplain.runtime.engine import Engine, Work
from jaxplain.runtime.logit_requests import LogitRequests, Request
from jaxplain.runtime.similarities import similarities
from jaxplain.runtime.steps import logits_step

T = TypeVar("T")
_MOST_WAITING = 1 << 20  # tokens held before they are run, which bounds the host's memory


def alone(tokens: Tokens) -> Row:
    """A text as an unpadded row of NumPy arrays."""
    size = length(tokens)
    fields: dict[str, Any] = {"key_mask": np.ones(size), **tokens}
    fields |= {name: values.astype(bool) for name, values in fields.items() if name in MASKS}
    # A window's words and sources are numbered as in the whole text, and must be numbered within the row.
    for name in {"word_ids", "source_ids"} & set(tokens):
        fields[name] = np.unique(np.insert(tokens[name], 0, -1), return_inverse=True)[1][1:] - 1
    fields |= {"segments": np.zeros(size, np.int32), "positions": np.arange(size, dtype=np.int32)}
    return Row(readout=np.zeros(1, np.int32), **fields)  # type: ignore[arg-type]


class LogitCache:
    """Runs generators of requests on the host. A text past `max_length` gets the mean over its windows."""

    def __init__(self, engine: Engine, max_length: int | None = None) -> None:
        self._engine, self.max_length = engine, max_length or engine.model.config.max_length
        self._known: dict[bytes, np.ndarray] = {}
        self._waiting: dict[bytes, tuple[Tokens, Outputs | None]] = {}
        self._waiting_tokens = 0

    def answer_all(self, generators: Sequence[LogitRequests[T]]) -> list[T]:
        """Advance the generators side by side, and return what each returns."""
        results: dict[int, T] = {}
        answers: dict[int, Any] = dict.fromkeys(range(len(generators)))
        while answers:
            asked = {}
            for index, answer in answers.items():
                try:
                    asked[index] = self._note(generators[index].send(answer))
                except StopIteration as finished:
                    results[index] = finished.value
            self._run_waiting()
            answers = {index: np.array([self._known[key] for key in keys]) for index, keys in asked.items()}
        return [results[index] for index in range(len(generators))]

    def _note(self, request: Request) -> list[bytes]:
        if request.outputs:
            return [self._note_text(*own) for own in changed_texts(self._engine.model, request)]
        row, sets, removal, *_ = request
        size = max(1, _MOST_WAITING // row.width)
        parts = (np.asarray(sets[first : first + size]) for first in range(0, len(sets), size))
        return [key for removed in parts for key in self._note_part(row, removed, removal)]

    def _note_part(self, row: Row, removed: Bool[np.ndarray, "K T"], removal: Removal) -> list[bytes]:
        if removed.any():  # an intact text needs no pad or mask id, which a model may lack
            row = without(self._engine.model, row, removed, removal)
        names = [name for name in MODEL_INPUTS if getattr(row, name) is not None]
        real = np.broadcast_to(row.real, removed.shape)
        columns = {
            name: np.broadcast_to(getattr(row, name), real.shape)[real].astype(np.int32) for name in names
        }
        if (embeds := row.inputs_embeds) is not None:
            columns["inputs_embeds"] = np.broadcast_to(embeds, (*real.shape, embeds.shape[-1]))[real]
        # A token's bytes lie together, so that a changed text is one stretch to hash.
        content = np.hstack(
            [own.reshape(len(own), math.prod(own.shape[1:])).view(np.uint8) for own in columns.values()]
        )
        keys = []
        for place in slices(bounds_of(real.sum(1))):
            keys.append(key := hashlib.blake2b(content[place].tobytes(), digest_size=16).digest())
            if self._is_new(key):
                self._wait_for(key, {name: own[place] for name, own in columns.items()}, None)
        return keys

    def _note_text(self, text: Tokens, outputs: Outputs) -> bytes:
        hasher = hashlib.blake2b(b"%d %d" % (length(text), len(outputs.classes)), digest_size=16)
        for array in (*text.values(), *(own for own in outputs if own is not None)):
            hasher.update(array.tobytes())
        if self._is_new(key := hasher.digest()):
            self._wait_for(key, text, outputs)
        return key

    def _is_new(self, key: bytes) -> bool:
        return key not in self._known and key not in self._waiting

    def _wait_for(self, key: bytes, text: Tokens, outputs: Outputs | None) -> None:
        self._waiting[key] = text, outputs
        self._waiting_tokens += length(text)
        if self._waiting_tokens > _MOST_WAITING:
            self._run_waiting()

    def _run_waiting(self) -> None:
        kinds = defaultdict(list)
        for key, (text, outputs) in self._waiting.items():
            kinds[outputs and outputs.foils is None].append((key, text, outputs))
        for members in kinds.values():
            keys, texts, asked = zip(*members, strict=True)
            if asked[0] is None:
                answers: Any = text_logits(self._engine, texts, self.max_length).astype(np.float64)
            else:
                answers = self._log_probabilities(texts, asked)
            self._known.update(zip(keys, answers, strict=True))
        self._waiting, self._waiting_tokens = {}, 0

    def _log_probabilities(
        self, texts: Sequence[Tokens], outputs: Sequence[Outputs]
    ) -> list[Float[np.ndarray, " K"]]:
        answers = output_log_probabilities(self._engine, texts, outputs, self.max_length)
        # A decoder's texts share one tree, in which a NaN reaches other branches too.
        if len(texts) > 1 and self._engine.model.config.shares_prefixes:
            for own in [own for own, answer in enumerate(answers) if not np.isfinite(answer).all()]:
                (answers[own],) = self._log_probabilities([texts[own]], [outputs[own]])
        return answers


def text_logits(engine: Engine, texts: Sequence[Tokens], max_length: int) -> Float[np.ndarray, "texts C"]:
    config = engine.model.config
    if config.embedder:
        return similarities(engine, texts)
    if any(length(text) > max_length for text in texts):
        windows = [windows_of(text, max_length) for text in texts]
        return mean_by_text(text_logits(engine, pieces(texts, windows), max_length), windows)
    # A table of offsets is cut to the row's width, within which a text with gaps would not stay.
    takes_gaps = not (config.offset_buckets or config.is_wrapped or config.encoder_layers)
    if takes_gaps and not np.concatenate([text["key_mask"] for text in texts]).all():
        texts = [_visible(text, config) for text in texts]
    return engine.run(Work(logits_step, texts))


def _visible(text: Tokens, config: Config) -> Tokens:
    """A hidden token affects nothing unless the head reads it, so it is dropped; the rest keep their positions."""
    kept, places = text["key_mask"].astype(bool), np.arange(length(text))
    readable = places[text["input_ids"] != config.readout_skips] if "input_ids" in text else places
    kept[readable[-1] if config.layout.reads_last and readable.size else 0] = True
    return take(text | {"positions": places}, kept)
