"""From a text's labels to its entities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import Item, Span
from jaxplain.inputs.text.encoding import TextEncoder
from jaxplain.inputs.text.tokens import Encoded, length
from jaxplain.inputs.text.words import trimmed
from jaxplain.models.targets.labels import class_index
from jaxplain.models.targets.target import At, Contrast, Outputs
from jaxplain.results.explanation import Output
from jaxplain.runtime.outputs import token_logits
from jaxplain.tasks.form import PASSAGE, Form
from jaxplain.tasks.parts import Part, PartsPipeline, one_term
from jaxplain.tasks.pipeline import Usable
from jaxplain.tasks.tagging.task import CLOSING, OPENING, OUTSIDE, kind_of


class TaggingPipeline(PartsPipeline):
    usual_long = "window"

    def form(self) -> Form:
        return Form({"text": PASSAGE}, pair=None)

    def _logits(self, usable: Usable) -> Sequence[Any]:
        return token_logits(self.engine, usable.texts.tokens, self.max_length)

    def read_index(self, written: Any) -> Any:
        if isinstance(written, At | Contrast):
            return super().read_index(written)
        raise JaxplainError(
            f"The target {written!r} names no token. Give at(positions, labels), or leave it out for each entity."
        )

    def parts(self, item: Item, text: Encoded, logits: Float[np.ndarray, "C N"]) -> list[Part]:
        if item.pair is not None:
            raise JaxplainError(f"{self.config.name} tags one text at a time. Leave out the pairs.")
        if isinstance(item.target, At):
            return [
                self._chosen(item, text, logits, own) for own in self.chosen_tokens(item, length(text.tokens))
            ]
        probabilities, labels = self.task.probabilities(logits.T), self.config.labels
        classes, parts = probabilities.argmax(-1), []
        for words in _entities(_words(item.text, text, self.encoder), [labels[own] for own in classes]):
            firsts, last = np.array([word[0] for word in words]), words[-1][-1]
            span = trimmed(item.text, int(text.offsets[firsts[0], 0]), int(text.offsets[last, 1]))
            output = Output(
                text=item.text[slice(*span)], span=span, label=kind_of(labels[classes[firsts[0]]])
            )
            if isinstance(item.target, Contrast):
                a, b = (class_index(own, labels) for own in (item.target.a, item.target.b))
                output.label = f"{labels[a]} against {labels[b]}"
                parts.append(Part(output, one_term(firsts[0], a, b)))
            else:
                output.probability = float(probabilities[firsts, classes[firsts]].mean())
                parts.append(Part(output, Outputs(classes[firsts], firsts)))
        return parts

    def _chosen(self, item: Item, text: Encoded, logits: Float[np.ndarray, "C N"], chosen: At) -> Part:
        position, labels = chosen.positions, self.config.labels
        label = (
            int(logits[:, position].argmax())
            if chosen.classes is None
            else class_index(chosen.classes, labels)
        )
        foil = None if chosen.against is None else class_index(chosen.against, labels)
        span: Span = trimmed(item.text, *text.offsets[position].tolist())
        name = " against ".join(labels[own] for own in (label, foil) if own is not None)
        return Part(
            Output(text=item.text[slice(*span)], span=span, label=name), one_term(position, label, foil)
        )


def _words(passage: str, text: Encoded, encoder: TextEncoder) -> list[Int[np.ndarray, " n"]]:
    """The tokens of each word. As in `transformers`' pipeline, only spaces end words where pieces bear no mark."""
    places = np.flatnonzero(text.tokens["sequence_ids"] == 0)
    if encoder.piece_mark:
        spellings = encoder.spell(text.tokens["input_ids"][places].tolist())
        begins = np.array([not own.startswith(encoder.piece_mark) for own in spellings])
    else:
        begins = np.array(
            [" " in passage[max(start - 1, 0) : start + 1] for start in text.offsets[places, 0]]
        )
    return np.split(places, 1 + np.flatnonzero(begins[1:]))


def _entities(words: list[Int[np.ndarray, " n"]], labels: list[str]) -> list[list[Int[np.ndarray, " n"]]]:
    """Runs of words whose first tokens have one kind of label. A prefix may open or close a run."""
    runs: list[list[np.ndarray]] = []
    for word in words:
        label, previous = labels[word[0]], labels[runs[-1][-1][0]] if runs else None
        is_open = (
            previous is not None and kind_of(previous) == kind_of(label) and not previous.startswith(CLOSING)
        )
        if is_open and not label.startswith(OPENING):
            runs[-1].append(word)
        else:
            runs.append([word])
    return [run for run in runs if kind_of(labels[run[0][0]]) != OUTSIDE]
