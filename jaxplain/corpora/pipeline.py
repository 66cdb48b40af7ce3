"""From items of a corpus to explanations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxplain.arrays import entry
from jaxplain.corpora.windows import through_windows
from jaxplain.devices.engine import Engine
from jaxplain.errors import JaxplainError
from jaxplain.records import ExplanationRecord, Item
from jaxplain.scoring.binding import BoundMethod
from jaxplain.scoring.dispatch import NOT_FINITE, Scored, score
from jaxplain.scoring.packed import PackedTexts
from jaxplain.tasks.labels import class_names
from jaxplain.tasks.target import Outputs, Target, split
from jaxplain.tasks.target_function import LogitFunction
from jaxplain.tasks.task import Prediction, task_of
from jaxplain.text.encoding import Encoded, TextEncoder, Tokens, length
from jaxplain.text.windows import windows_of

Long = Literal["cut", "window"]


class Pipeline:
    """Tokenises a chunk, scores it, and writes each text's record."""

    def __init__(self, engine: Engine, encoder: TextEncoder, max_length: int, long: Long) -> None:
        self.engine, self.encoder, self.max_length, self.long = engine, encoder, max_length, long
        self.config, self.task = engine.model.config, task_of(engine.model.config)

    @property
    def cut_warning(self) -> str:
        remedy = "" if self.long == "window" else " --long window (long='window' in Python) reads all of it."
        return f"A text past {self.max_length} tokens is cut, and marked as truncated.{remedy}"

    def encode(self, items: Sequence[Item]) -> tuple[list[tuple[Item, Encoded]], dict[int, str]]:
        """The items that have tokens to explain, and by row the reason that each other has none."""
        usable, skipped = [], {}
        texts = self.encoder([item.text for item in items], [item.pair for item in items])
        for item, text in zip(items, texts, strict=True):
            sequences = text.tokens["sequence_ids"]
            if not item.text.strip():
                skipped[item.row] = "the text is empty"
            elif 0 not in sequences:
                skipped[item.row] = "the tokenizer keeps none of the text's characters"
            elif self.task.needs_context and not (1 in sequences and (item.pair or "").strip()):
                skipped[item.row] = "the context is empty"
            else:
                usable.append((item, self._fitting(item, text)))
        return usable, skipped

    def _fitting(self, item: Item, whole: Encoded) -> Encoded:
        config, text = self.config, whole.cut(self.max_length, only_shorter=self.long == "window")
        if (top := text.tokens["input_ids"].max()) >= config.vocabulary_size:
            raise JaxplainError(
                f"Text {item.row} has the id {top}, which the model lacks. Use the model's own tokenizer."
            )
        if 0 < config.token_types <= text.tokens["token_type_ids"].max():
            raise JaxplainError(f"{config.name} has no token type for a second text. Leave out the pairs.")
        size, target = length(text.tokens), self.outputs([item.target])
        if target and target.positions is not None and not np.isin(target.positions, range(size)).all():
            raise JaxplainError(
                f"The target {item.target} lies outside text {item.row}. Give 0 to {size - 1}."
            )
        return text

    def outputs(self, indices: Sequence[Any]) -> Outputs | None:
        return None if None in indices else self.task.outputs(np.array(indices, np.int32))

    def scores(
        self,
        texts: Sequence[Tokens],
        methods: Mapping[str, BoundMethod],
        target: Target,
        groups: Sequence[Sequence[str]] = (),
        on_progress: Callable[[float], None] | None = None,
    ) -> Scored:
        def of_pieces(pieces: Sequence[Tokens], methods: Mapping[str, BoundMethod], target: Target) -> Scored:
            return score(
                PackedTexts(self.engine, pieces, on_progress), methods, target, groups if methods else ()
            )

        windows = [windows_of(text, self.max_length) for text in texts]
        if all(len(own) == 1 for own in windows):
            return of_pieces(texts, methods, target)
        return through_windows(of_pieces, self.task, texts, windows, methods, target)

    def explain(
        self,
        items: Sequence[Item],
        methods: Mapping[str, BoundMethod],
        function: LogitFunction | None,
        on_progress: Callable[[float], None] | None = None,
    ) -> list[ExplanationRecord]:
        usable, skipped = self.encode(items)
        records = {item.row: self._blank(item, skipped.get(item.row)) for item in items}
        if not usable:
            return list(records.values())
        target = function or self.outputs([item.target for item, _ in usable])
        scored = self.scores([text.tokens for _, text in usable], methods, target, on_progress=on_progress)
        explained = self.task.index(split(target)[0] or scored.prediction).tolist()
        for number, (item, text) in enumerate(usable):
            record, logits = records[item.row], scored.logits[number].astype(np.float64)
            record.notes = scored.notes(number)
            if not np.isfinite(logits).all():
                record.skipped = NOT_FINITE
                continue
            prediction = Prediction(logits, entry(scored.prediction, number))
            self.task.record(record, text, prediction, None if function else explained[number])
            self._add_scores(record, text, scored, number)
        return list(records.values())

    def _blank(self, item: Item, skipped: str | None) -> ExplanationRecord:
        gold = None if item.gold is None else class_names(self.config)[item.gold]
        return ExplanationRecord(
            row=item.row, model=self.config.name, text=item.text, pair=item.pair, gold=gold, skipped=skipped
        )

    def _add_scores(self, record: ExplanationRecord, text: Encoded, scored: Scored, number: int) -> None:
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
        for key, (scores, diagnostics) in scored.results.items():
            record.scores[key] = scores[number]
            record.word_scores[key] = np.add.reduceat(scores[number][..., in_word], firsts, -1)
            if diagnostics.completeness_error is not None:
                record.completeness_error[key] = float(diagnostics.completeness_error[number])
