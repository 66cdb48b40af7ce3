"""From a text or a chat to its class, or to each of its labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxplain.basics.errors import warn
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.tokens import Encoded, Tokens
from jaxplain.inputs.text.windows import Window
from jaxplain.methods.scoring.dispatch import Scored
from jaxplain.models.targets.labels import class_index, class_names, predicted_classes
from jaxplain.models.targets.target import ALL, Outputs
from jaxplain.models.targets.task import Prediction
from jaxplain.results.columns import Columns
from jaxplain.results.explanation import Output
from jaxplain.runtime.logit_requests import reranks
from jaxplain.tasks.form import Form
from jaxplain.tasks.pipeline import Asked, Pipeline, Usable
from jaxplain.tasks.recording import output_columns

RERANKERS_METHOD = "mask_gradient"


class ClassifierPipeline(Pipeline):
    takes = Pipeline.takes | {"chat_options", "rendered"}  # as a reward model does
    keywords = ("gold", ALL)

    def form(self) -> Form:
        return super().form()._replace(takes_candidates=bool(self._entailing_classes()))

    def _entailing_classes(self) -> list[int]:
        return [index for index, name in enumerate(self.config.labels) if name.lower().startswith("entail")]

    def usual_method(self, has_pairs: bool, of_function: bool) -> str:
        """A model that gives a pair one logit is a reranker."""
        return RERANKERS_METHOD if has_pairs and len(self.config.labels) == 1 else self.default_method

    def caution_without_pairs(self) -> None:
        """Few rerankers say that they are one. A reward model looks the same, but has a chat template."""
        config, has_template = self.config, getattr(self.encoder.tokenizer(), "chat_template", None)
        if reranks(config, is_pair=config.labels == ("LABEL_0",) and not (has_template or config.is_wrapped)):
            warn(
                f"{config.name} gives one unnamed score, as a reranker does, and gets no pairs. A "
                "reranker needs the query as the text and the passage as its pair: type the query beside "
                "--input, or give --pair (pairs in Python)."
            )

    def read_index(self, written: Any) -> int:
        self.task.check_not_at_tokens(written)
        return class_index(written, self.named_classes.labels)

    def outputs(self, indices: Sequence[Any]) -> Any:
        if indices[0] == ALL:
            return Outputs(np.tile(np.arange(len(self.config.labels), dtype=np.int32), (len(indices), 1)))
        return super().outputs(indices)

    def _explained(self, usable: Usable, asked: Asked) -> list[Columns]:
        if usable.items[0].target != ALL:
            return super()._explained(usable, asked)
        scored = self.scores(usable.texts, asked, self.outputs([ALL] * len(usable)), apart=True)
        outputs = [label_outputs(self.config.labels, own) for own in self._reported(scored.logits)]
        columns = self._predictions(usable, scored, None) | output_columns(
            usable.texts, outputs, scored.scores
        )
        return self._recorded(usable, scored, columns)

    def _reported(self, logits: Any) -> Float[np.ndarray, "texts C"]:
        logits = np.asarray(logits, np.float64)
        with np.errstate(invalid="ignore"):  # such a text is left out
            return logits if self.config.reports_logit else self.task.probabilities(logits)

    def _predictions(self, usable: Usable, scored: Scored, indices: list[Any] | None) -> Columns:
        predicted, labels = self.task.index(scored.prediction), self.config.labels
        columns: Columns = {
            "probability": self._reported(scored.logits)[np.arange(len(usable)), predicted].tolist()
        }
        if self.task.gold and len(labels) == 1:  # the logit separates two classes, and has a name of its own
            predicted, labels = predicted_classes(np.asarray(scored.logits)), class_names(self.config)
            columns["target_label"] = self.config.labels * len(usable)
        columns["label"] = [labels[own] for own in predicted.tolist()]
        if indices:
            columns |= {"target": indices, "target_label": [self.config.labels[own] for own in indices]}
        return columns

    def join_windows(self, text: Tokens, parts: Sequence[Prediction]) -> tuple[Sequence[int], Prediction]:
        """The logits are the mean over the windows, all of which explain one class."""
        logits = np.mean([part.logits for part in parts], 0)
        return range(len(parts)), Prediction(logits, self.task.outputs(np.int32(logits.argmax())))

    def training_examples(self, item: Item, text: Encoded, windows: list[Window]) -> list[tuple[Window, Any]]:
        return [] if item.gold is None else [(window, item.gold) for window in windows]


def label_outputs(labels: Sequence[str], probabilities: Float[np.ndarray, " C"]) -> list[Output]:
    each = zip(labels, probabilities.tolist(), strict=True)
    return [Output(text=name, label=name, probability=own) for name, own in each]
