"""From items of a corpus to explanations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxplain.arrays import entry
from jaxplain.corpora.recording import record_outputs, record_scores, record_tokens
from jaxplain.corpora.windows import through_windows
from jaxplain.devices.engine import Engine
from jaxplain.errors import JaxplainError
from jaxplain.models.config import Config
from jaxplain.passes.logit_cache import LogitCache
from jaxplain.records import ExplanationRecord, Item, Output
from jaxplain.scoring.binding import BoundMethod
from jaxplain.scoring.dispatch import NOT_FINITE, Scored, score
from jaxplain.scoring.packed import PackedTexts
from jaxplain.tasks.labels import class_names
from jaxplain.tasks.target import ALL, Outputs, Target, split
from jaxplain.tasks.target_function import LogitFunction
from jaxplain.tasks.task import Prediction, task_of
from jaxplain.text.encoding import Encoded, TextEncoder, Tokens, length
from jaxplain.text.sources import with_sources
from jaxplain.text.windows import windows_of

Long = Literal["cut", "window"]
Usable = list[tuple[Item, Encoded]]
Progress = Callable[[float], None] | None


class Pipeline:
    """Tokenises a chunk, scores it, and writes each text's record."""

    cpu_chunk = 1024  # texts between two saves of a run that explains

    def __init__(self, engine: Engine, encoder: TextEncoder, max_length: int, long: Long) -> None:
        self.engine, self.encoder, self.max_length, self.long = engine, encoder, max_length, long
        self.config, self.task = engine.model.config, task_of(engine.model.config)

    @property
    def default_method(self) -> str:
        return self.task.default_method

    @property
    def named_classes(self) -> Config:
        """The configuration by which targets and gold labels are read."""
        return self.config

    @property
    def settings(self) -> dict[str, Any]:
        """What else shapes its results, for reports and saved runs."""
        return {}

    @property
    def cut_warning(self) -> str:
        remedy = "" if self.long == "window" else " --long window (long='window' in Python) reads all of it."
        return f"A text past {self.max_length} tokens is cut, and marked as truncated.{remedy}"

    def encode(self, items: Sequence[Item]) -> tuple[Usable, dict[int, str]]:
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
                usable.append((item, self._fitting(item, with_sources(text, item, item.sources))))
        return usable, skipped

    def _fitting(self, item: Item, whole: Encoded) -> Encoded:
        config, text = self.config, whole.cut(self.max_length, only_shorter=self.long == "window")
        if (top := text.tokens["input_ids"].max()) >= config.vocabulary_size:
            raise JaxplainError(
                f"Text {item.row} has the id {top}, which the model lacks. Use the model's own tokenizer."
            )
        if 0 < config.token_types <= text.tokens["token_type_ids"].max():
            raise JaxplainError(f"{config.name} has no token type for a second text. Leave out the pairs.")
        self._check_target(item, length(text.tokens))
        return text

    def _check_target(self, item: Item, size: int) -> None:
        target = self.outputs([item.target])
        if target and target.positions is not None and not np.isin(target.positions, range(size)).all():
            raise JaxplainError(
                f"The target {item.target} lies outside text {item.row}. Give 0 to {size - 1}."
            )

    def outputs(self, indices: Sequence[Any]) -> Any:
        """The target of a chunk, from each item's own."""
        if indices[0] == ALL:
            return Outputs(np.tile(np.arange(len(self.config.labels), dtype=np.int32), (len(indices), 1)))
        return None if None in indices else self.task.outputs(np.array(indices, np.int32))

    def explained(self, target: Any, scored: Scored) -> list[Outputs]:
        """Each text's outputs, with what the target left to the model filled in."""
        return [entry(target or scored.prediction, number) for number in range(len(scored.logits))]

    def new_cache(self) -> LogitCache:
        return LogitCache(self.engine, self.max_length)

    def scores(
        self,
        texts: Sequence[Encoded],
        methods: Mapping[str, BoundMethod],
        target: Any,
        groups: Sequence[Sequence[str]] = (),
        on_progress: Progress = None,
        cache: LogitCache | None = None,
        apart: bool = False,
    ) -> Scored:
        def of_pieces(pieces: Sequence[Tokens], methods: Mapping[str, BoundMethod], target: Target) -> Scored:
            packed = PackedTexts(self.engine, pieces, on_progress, cache, apart)
            return score(packed, methods, target, groups if methods else ())

        tokens = [text.tokens for text in texts]
        windows = [windows_of(text, self.max_length) for text in tokens]
        if all(len(own) == 1 for own in windows):
            return of_pieces(tokens, methods, target)
        return through_windows(of_pieces, self.task, tokens, windows, methods, target)

    def explain(
        self,
        items: Sequence[Item],
        methods: Mapping[str, BoundMethod],
        function: LogitFunction | None,
        on_progress: Progress = None,
    ) -> list[ExplanationRecord]:
        usable, skipped = self.encode(items)
        records = {item.row: self._blank(item, skipped.get(item.row)) for item in items}
        if usable:
            self._fill([records[item.row] for item, _ in usable], usable, methods, function, on_progress)
        return list(records.values())

    def _blank(self, item: Item, skipped: str | None) -> ExplanationRecord:
        gold = None if item.gold is None else class_names(self.named_classes)[item.gold]
        return ExplanationRecord(
            row=item.row, model=self.config.name, text=item.text, pair=item.pair, gold=gold, skipped=skipped
        )

    def _fill(
        self,
        records: list[ExplanationRecord],
        usable: Usable,
        methods: Mapping[str, BoundMethod],
        function: LogitFunction | None,
        on_progress: Progress,
    ) -> None:
        items, texts = zip(*usable, strict=True)
        target, apart = function or self.outputs([item.target for item in items]), items[0].target == ALL
        scored = self.scores(texts, methods, target, on_progress=on_progress, apart=apart)
        explained = self.task.index(split(target)[0] or scored.prediction).tolist()
        for number, (record, text) in enumerate(zip(records, texts, strict=True)):
            if (scores := self._checked_scores(record, text, scored, number)) is None:
                continue
            logits = scored.logits[number].astype(np.float64)
            prediction = Prediction(logits, entry(scored.prediction, number))
            self.task.record(record, text, prediction, None if function or apart else explained[number])
            if apart:
                labels = zip(self.config.labels, self.task.reported(logits).tolist(), strict=True)
                outputs = [Output(text=name, label=name, probability=own) for name, own in labels]
                record_outputs(record, text, outputs, scores)
            else:
                self._record_scores(record, text, scores, methods)

    def _record_scores(
        self,
        record: ExplanationRecord,
        text: Encoded,
        scores: dict[str, np.ndarray],
        methods: Mapping[str, BoundMethod],
    ) -> None:
        record_scores(record, text, scores)

    def _checked_scores(
        self, record: ExplanationRecord, text: Encoded, scored: Scored, number: int
    ) -> dict[str, np.ndarray] | None:
        """One text's, or None if it has no prediction. Its tokens and cautions go into the record."""
        record.notes = [*text.notes, *scored.notes(number)]
        if not np.isfinite(scored.logits[number]).all():
            record.skipped = NOT_FINITE
            return None
        record_tokens(record, text, self.encoder)
        for key, (_, diagnostics) in scored.results.items():
            if diagnostics.completeness_error is not None:
                record.completeness_error[key] = float(diagnostics.completeness_error[number])
        return {key: result.scores[number] for key, result in scored.results.items()}
