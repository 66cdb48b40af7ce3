"""From items of a corpus to explanations."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from jaxplain.errors import JaxplainError
from jaxplain.methods.registry import Call
from jaxplain.passes.arrays import probabilities
from jaxplain.passes.target_function import LogitFunction
from jaxplain.records import ExplanationRecord
from jaxplain.runtime.corpus import Item
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.labels import class_names
from jaxplain.runtime.scoring import Scored, Targets
from jaxplain.runtime.windows import windowed_logits, windowed_scores
from jaxplain.text.encoding import Encoded, TextEncoder, Tokens, length
from jaxplain.text.words import trimmed

Long = Literal["cut", "window"]
# A completeness error is large past this share of the change in the output, and past this absolute size.
_LARGE_SHARE, _LARGE_ERROR = 0.05, 0.01
_NOT_FINITE = "the model's output is not finite"
NOT_FINITE_NOTE = f"A text is left out because {_NOT_FINITE}. Check the weights, or use float32."


class Pipeline:
    def __init__(self, engine: Engine, encoder: TextEncoder, max_length: int, long: Long) -> None:
        self.engine, self.encoder, self.max_length, self.long = engine, encoder, max_length, long
        self.config = engine.model.config

    @property
    def cut_warning(self) -> str:
        remedy = "" if self.long == "window" else " --long window (long='window' in Python) reads all of it."
        return f"A text past {self.max_length} tokens is cut, and marked as truncated.{remedy}"

    def encode(self, items: Sequence[Item]) -> list[Encoded | str]:
        """Each item's tokens, or the reason that it has none to explain."""
        whole = self.encoder([item.text for item in items], [item.pair for item in items])
        return [self._usable(item, text) for item, text in zip(items, whole, strict=True)]

    def _usable(self, item: Item, whole: Encoded) -> Encoded | str:
        sequences, config = whole.tokens["sequence_ids"], self.config
        if not item.text.strip():
            return "the text is empty"
        if not (sequences == 0).any():
            return "the tokenizer keeps none of the text's characters"
        if config.answers_questions and not ((sequences == 1).any() and (item.pair or "").strip()):
            return "the context is empty"
        text = whole.cut(self.max_length, only_shorter=self.long == "window")
        if (top := text.tokens["input_ids"].max()) >= config.vocabulary_size:
            raise JaxplainError(
                f"Text {item.row} has the id {top}, which the model lacks. Use the model's own tokenizer."
            )
        if 0 < config.token_types <= text.tokens["token_type_ids"].max():
            raise JaxplainError(f"{config.name} has no token type for a second text. Leave out the pairs.")
        if isinstance(item.target, tuple) and not all(
            0 <= place < length(text.tokens) for place in item.target
        ):
            raise JaxplainError(
                f"The target {item.target} lies outside text {item.row}. Give 0 to {length(text.tokens) - 1}."
            )
        return text

    def logits(self, texts: Sequence[Tokens]) -> np.ndarray:
        return windowed_logits(self.engine, texts, self.max_length)

    def scores(self, texts: Sequence[Tokens], calls: Mapping[str, Call], targets: Targets) -> list[Scored]:
        return windowed_scores(self.engine, texts, calls, targets, self.max_length)

    def explain(
        self, items: Sequence[Item], calls: Mapping[str, Call], function: LogitFunction | None
    ) -> list[ExplanationRecord]:
        encoded = self.encode(items)
        usable = [
            (item, text) for item, text in zip(items, encoded, strict=True) if isinstance(text, Encoded)
        ]
        targets = function or targets_of([item for item, _ in usable])
        results = iter(self.scores([text.tokens for _, text in usable], calls, targets))
        records = []
        for item, text in zip(items, encoded, strict=True):
            gold = None if item.gold is None else class_names(self.config)[item.gold]
            record = ExplanationRecord(
                row=item.row, model=self.config.name, text=item.text, pair=item.pair, gold=gold
            )
            if isinstance(text, str):
                record.skipped = text
            elif not np.isfinite((result := next(results)).logits).all():
                record.skipped, record.notes = _NOT_FINITE, notes_on(result)
            else:
                self._add_prediction(record, text, result)
                if function is None:
                    self._add_target(
                        record, result.prediction.tolist() if item.target is None else item.target
                    )
                self._add_scores(record, text, result)
            records.append(record)
        return records

    def _add_prediction(self, record: ExplanationRecord, text: Encoded, result: Scored) -> None:
        logits, config = result.logits.astype(np.float64), self.config
        if config.answers_questions:
            start, end = result.prediction
            log_probabilities = logits[[0, 1], [start, end]] - np.logaddexp.reduce(logits, -1)
            record.probability, record.answer = float(np.exp(log_probabilities.sum())), ""
            if text.tokens["sequence_ids"][start] == 1 and record.pair:
                record.answer_offsets = trimmed(
                    record.pair, int(text.offsets[start, 0]), int(text.offsets[end, 1])
                )
                record.answer = record.pair[slice(*record.answer_offsets)]
            return
        record.label = config.labels[int(result.prediction)]
        record.probability = float(probabilities(logits, config)[result.prediction])

    def _add_target(self, record: ExplanationRecord, target: int | Sequence[int]) -> None:
        if isinstance(target, int):
            record.target, record.target_label = target, self.config.labels[target]
        else:
            record.target = target[0], target[1]

    def _add_scores(self, record: ExplanationRecord, text: Encoded, result: Scored) -> None:
        word_ids, sequences = text.tokens["word_ids"], text.tokens["sequence_ids"]
        in_word = np.flatnonzero(word_ids >= 0)
        firsts = np.unique(word_ids[in_word], return_index=True)[1]
        record.truncated = text.truncated
        record.tokens = self.encoder.spell(text.tokens["input_ids"].tolist())
        record.offsets = [(start, end) for start, end in text.offsets.tolist()]
        record.sequence_ids, record.word_ids = sequences.tolist(), word_ids.tolist()
        record.word_offsets, record.word_sequence_ids = text.word_spans, sequences[in_word[firsts]].tolist()
        record.words = [
            (record.pair or "" if sequence else record.text)[start:end]
            for (start, end), sequence in zip(record.word_offsets, record.word_sequence_ids, strict=True)
        ]
        record.scores = result.scores
        record.word_scores = {
            key: np.add.reduceat(s[..., in_word], firsts, -1) for key, s in result.scores.items()
        }
        record.notes = notes_on(result)
        record.completeness_error = {
            key: float(report["completeness_error"])
            for key, report in result.reports.items()
            if "change" in report
        }


def targets_of(items: Sequence[Item]) -> Targets:
    given = [item.target for item in items]
    return None if None in given else np.array(given, np.int32)


def notes_on(result: Scored) -> list[str]:
    if not np.isfinite(result.logits).all():
        return [NOT_FINITE_NOTE]
    notes = []
    for key, report in result.reports.items():
        if report.get("dead"):
            notes.append(
                f"{key}: all relevance is zero (the dead case), since no input of the head supports this output. "
                "Use a gradient method."
            )
        if report.get("completeness_error", 0) > max(
            _LARGE_SHARE * abs(report.get("change", 0)), _LARGE_ERROR
        ):
            remedy = "Scores merged from windows do not sum to it." if "windows" in report else "Raise steps."
            notes.append(f"{key}: the completeness error is over 5% of the change in the output. {remedy}")
        if report.get("rounding"):
            notes.append(
                f"{key}: the scores are mostly rounding error, since LayerNorm ignores the scale of this layer's "
                "states. Choose an earlier layer."
            )
    for key, scores in result.scores.items():
        if not np.isfinite(scores).all():
            notes.append(f"{key}: some scores are not finite. Check the model's weights, or use float32.")
        elif not scores.any() and not result.reports.get(key, {}).get("dead"):
            notes.append(f"{key}: all scores are zero, so they rank nothing. Try another method or target.")
    return notes
