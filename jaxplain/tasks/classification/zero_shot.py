"""Zero-shot classification: an entailment model judges one hypothesis for each candidate label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.encoding import check_text
from jaxplain.inputs.text.sources import with_sources
from jaxplain.inputs.text.tokens import Encoded, EncodedTexts, length
from jaxplain.methods.scoring.dispatch import Scored
from jaxplain.models.config import Config
from jaxplain.models.targets.target import ALL
from jaxplain.results.columns import Columns
from jaxplain.tasks.classification.pipeline import ClassifierPipeline, label_outputs
from jaxplain.tasks.pipeline import Asked, Pipeline, Usable
from jaxplain.tasks.recording import output_columns, score_columns

USUAL_TEMPLATE = "This example is {}."


class _Judged(NamedTuple):
    """One text against every candidate."""

    item: Item
    alone: Encoded
    with_hypotheses: list[Encoded]  # whose tokens count as special, so that no metric removes them
    probabilities: Float[np.ndarray, " K"]

    @property
    def explained(self) -> list[int]:
        if self.item.target == ALL:
            return list(range(len(self.probabilities)))
        return [int(self.probabilities.argmax()) if self.item.target is None else self.item.target]


class ZeroShotPipeline(ClassifierPipeline):
    """A candidate's output is the entailment logit of its hypothesis."""

    default_method, earlier_method = "mask_gradient", "attcat"

    def __init__(self, plain: Pipeline, candidates: Any, template: str | None) -> None:
        vars(self).update(vars(plain))
        entailing = self._entailing_classes()
        if not entailing or len(self.config.labels) < 2 or self.config.reads_every_token:
            raise JaxplainError(
                f"Candidates need an NLI model, and {self.config.name} has no class named entailment. Choose "
                "one, or name its classes with load_model(..., label_names=[...])."
            )
        self._entailment, self._contradiction = entailing[0], -1 if entailing[0] == 0 else 0
        self._candidates = _read_candidates(candidates)
        self._template = USUAL_TEMPLATE if template is None else check_text(template, "The template")
        if "{}" not in self._template:
            raise JaxplainError(
                f"The template has no {{}} for the candidate. Write one such as {USUAL_TEMPLATE!r}."
            )

    @property
    def named_classes(self) -> Config:
        return replace(self.config, labels=self._candidates)

    @property
    def settings(self) -> dict[str, Any]:
        return {"candidates": list(self._candidates), "template": self._template}

    def is_function(self, target: Any) -> bool:
        if callable(target):
            raise JaxplainError(
                "Each candidate has its own pass, so the target is no function. Name one, or 'all'."
            )
        return False

    def encode(self, items: Sequence[Item]) -> tuple[Usable, dict[int, str]]:
        """Each text with the hypothesis that is explained."""
        judged, skipped = self._judged(items)
        chosen = [
            (replace(own.item, target=self._entailment), own.with_hypotheses[own.explained[0]])
            for own in judged
        ]
        return Usable.of(chosen), skipped

    def _judged(self, items: Sequence[Item]) -> tuple[list[_Judged], dict[int, str]]:
        if any(item.pair is not None for item in items):
            raise JaxplainError("With candidates, the hypothesis is the second text. Leave out the pairs.")
        usable, skipped = super().encode(items)
        if not usable:
            return [], skipped
        texts = [self._with_hypotheses(item) for item, _ in usable]
        logits = np.array(
            self.scores(EncodedTexts.of([own for each in texts for own in each]), Asked({}), None).logits
        )
        probabilities = self._probabilities(
            logits.astype(np.float64).reshape(len(texts), -1, logits.shape[-1])
        )
        return list(map(_Judged, usable.items, usable.texts, texts, probabilities)), skipped

    def _with_hypotheses(self, item: Item) -> list[Encoded]:
        hypotheses = [self._template.replace("{}", own) for own in self._candidates]
        pairs = self.encoder([item.text] * len(hypotheses), hypotheses)
        templated = (own.as_template(own.tokens["sequence_ids"] == 1) for own in pairs)
        return list(
            self._fitting(
                Usable.of([(item, with_sources(own, item, item.sources)) for own in templated])
            ).texts
        )

    def _probabilities(self, logits: Float[np.ndarray, "texts K C"]) -> Float[np.ndarray, "texts K"]:
        """As in `transformers`' pipeline, whose `multi_label` is here the model's task."""
        from scipy.special import expit, softmax  # slow to import

        if len(self._candidates) > 1 and self.task.classes_compete:
            return softmax(logits[..., self._entailment], -1)
        return expit(logits[..., self._entailment] - logits[..., self._contradiction])

    def explain(self, items: Sequence[Item], asked: Asked) -> list[Columns]:
        judged, skipped = self._judged(items)
        chunk = self._left_out(items, skipped)
        if not judged:
            return chunk
        pairs = Usable.of([(own.item, own.with_hypotheses[one]) for own in judged for one in own.explained])
        scored = self.scores(pairs.texts, asked, self.outputs([self._entailment] * len(pairs)))
        columns: Columns = {
            "label": [self._candidates[own.probabilities.argmax()] for own in judged],
            "probability": [float(own.probabilities.max()) for own in judged],
        }
        if items[0].target == ALL:
            return chunk + self._each_candidate(judged, scored, columns)
        columns["target"] = targets = [own.explained[0] for own in judged]
        columns["target_label"] = [self._candidates[own] for own in targets]
        return chunk + self._recorded(pairs, scored, columns | score_columns(pairs.texts, scored.scores))

    def _each_candidate(self, judged: list[_Judged], scored: Scored, columns: Columns) -> list[Columns]:
        """The candidates have only the text's own tokens in common."""
        alone, by_pair = Usable.of([(own.item, own.alone) for own in judged]), scored.notes()
        numbers, notes = np.arange(len(by_pair)).reshape(len(judged), -1), []
        scores: dict[str, list[np.ndarray]] = {key: [] for key in scored.results}
        for own, pairs in zip(judged, numbers, strict=True):
            notes.append(list(dict.fromkeys(note for pair in pairs for note in by_pair[pair])))
            for key, found in scored.scores.items():
                each = zip(pairs, own.with_hypotheses, strict=True)
                scores[key].append(
                    np.stack([_on_text(found[pair], text, own.alone) for pair, text in each], -2)
                )
        outputs = [label_outputs(self._candidates, own.probabilities) for own in judged]
        columns["truncated"] = [any(text.truncated for text in own.with_hypotheses) for own in judged]
        return self._with_notes(alone, notes, columns | output_columns(alone.texts, outputs, scores))


def _read_candidates(given: Any) -> tuple[str, ...]:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise JaxplainError(f"candidates is {given!r:.40}. Give a list of labels.")
    candidates = tuple(check_text(own, "A candidate") for own in given)
    if not (candidates and all(own.strip() for own in candidates)) or len(set(candidates)) < len(candidates):
        raise JaxplainError("The candidates are missing, empty or repeated. Give each label once.")
    return candidates


def _on_text(
    scores: Float[np.ndarray, "*layers T"], text: Encoded, alone: Encoded
) -> Float[np.ndarray, "*layers N"]:
    own, places = (
        scores[..., text.tokens["sequence_ids"] == 0],
        np.flatnonzero(alone.tokens["sequence_ids"] == 0),
    )
    moved, count = np.zeros((*scores.shape[:-1], length(alone.tokens)), scores.dtype), own.shape[-1]
    moved[..., places[-count:] if alone.keeps_end else places[:count]] = own
    return moved
