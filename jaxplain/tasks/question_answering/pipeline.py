"""From a question and its context to the answer, through windows."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.tokens import Encoded, Tokens, length
from jaxplain.inputs.text.windows import Window
from jaxplain.inputs.text.words import trimmed
from jaxplain.methods.scoring.dispatch import Scored
from jaxplain.models.targets.labels import as_number
from jaxplain.models.targets.task import Prediction
from jaxplain.results.columns import Columns
from jaxplain.tasks.form import PASSAGE, Form
from jaxplain.tasks.pipeline import Pipeline, Usable


class AnswerPipeline(Pipeline):
    needs_context = True
    earlier_metric = "precision_at_k"
    usual_long = "window"
    longest_window = 384  # readers are trained on this length, and miss an answer that lies further in

    def form(self) -> Form:
        return Form({"text": "Who signed the report?", "pair": PASSAGE}, "Question", "Context")

    def usual_metrics(self, has_gold: bool) -> list[str]:
        return [*super().usual_metrics(has_gold), *["precision_at_k"] * has_gold]

    def read_index(self, written: Any) -> tuple[int, int]:
        self.task.check_not_at_tokens(written)
        places: Any = list(map(as_number, written.split(","))) if isinstance(written, str) else written
        if np.shape(places) != (2,) or not all(isinstance(place, Integral) for place in places):
            raise JaxplainError(f"The target {written!r} is no span. Give token positions, as START,END.")
        return int(places[0]), int(places[1])

    def _fitting(self, whole: Usable) -> Usable:
        for item, text in (usable := super()._fitting(whole)):
            if item.target and not np.isin(item.target, range(size := length(text.tokens))).all():
                raise JaxplainError(
                    f"The target {item.target} lies outside text {item.row}. Give 0 to {size - 1}."
                )
        return usable

    def _predictions(self, usable: Usable, scored: Scored, indices: list[Any] | None) -> Columns:
        probabilities, answers, spans = [], [], []
        for (item, text), logits, (start, end) in zip(
            usable, scored.logits, scored.prediction.positions, strict=True
        ):
            with np.errstate(invalid="ignore"):  # such a text is left out
                probabilities.append(
                    float(self.task.probabilities(np.float64(logits))[[0, 1], [start, end]].prod())
                )
            context, is_answered = item.pair or "", text.tokens["sequence_ids"][start] == 1
            span = trimmed(context, int(text.offsets[start, 0]), int(text.offsets[end, 1]))
            answers.append(context[slice(*span)] if is_answered else "")
            spans.append(span if is_answered else None)
        return {
            "probability": probabilities,
            "answer": answers,
            "answer_offsets": spans,
            "target": indices or (),
        }

    def join_windows(self, text: Tokens, parts: Sequence[Prediction]) -> tuple[Sequence[int], Prediction]:
        """The answer is the best span of any window, and that window is explained."""

        def merit(window: int) -> tuple[bool, float]:
            span = self.task.index(parts[window].outputs)
            return text["sequence_ids"][span[0]] == 1, parts[window].logits[[0, 1], span].sum()

        best = max(range(len(parts)), key=merit)
        return [best], parts[best]

    def training_examples(self, item: Item, text: Encoded, windows: list[Window]) -> list[tuple[Window, Any]]:
        if item.answers is None:
            return []
        answer, examples = np.flatnonzero(text.covering(item.answers[:1], sequence=1)), []
        for window in windows:
            if answer.size and np.isin(answer, window).all():
                examples.append((window, np.searchsorted(window, answer[[0, -1]]).tolist()))
            elif self.config.layout.framed:  # so that a first special token stands for no answer
                examples.append((window, [0, 0]))
        return examples
