"""The pipeline for a prediction that has parts: entities, blanks or statements."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.tokens import Encoded, EncodedTexts
from jaxplain.methods.scoring.dispatch import NOT_FINITE, Scored, left_out
from jaxplain.methods.scoring.parts import score_parts
from jaxplain.models.targets.target import At, Contrast, Outputs
from jaxplain.models.targets.task import Prediction
from jaxplain.results.columns import Columns
from jaxplain.results.explanation import Output
from jaxplain.runtime.logit_cache import LogitCache
from jaxplain.runtime.outputs import stacked_terms
from jaxplain.tasks.pipeline import Asked, Pipeline, Usable
from jaxplain.tasks.recording import output_columns


class Part(NamedTuple):
    """One output of a text on the host: as it is reported, and its terms, each [M]."""

    output: Output
    terms: Outputs


def one_term(position: int, chosen: int | None, foil: int | None = None) -> Outputs:
    return Outputs(*(None if own is None else np.array([own]) for own in (chosen, position, foil)))


class PartsPipeline(Pipeline):
    """Once an item is encoded, its target is the list of its parts."""

    score_axes = 2

    @abstractmethod
    def parts(self, item: Item, text: Encoded, logits: Any) -> list[Part] | str:
        """Or the reason that the text cannot be explained."""

    def is_function(self, target: Any) -> bool:
        """A contrast is made at each part."""
        return callable(target) and not isinstance(target, Contrast)

    def is_one_target(self, target: Any) -> bool:
        return isinstance(target, str | At) or not hasattr(target, "__iter__")

    def read_index(self, written: Any) -> Any:
        if not isinstance(written, At):
            return written
        try:
            given = np.broadcast_arrays(*(np.atleast_1d(np.array(own, object)) for own in written))
        except ValueError:
            raise JaxplainError(
                "The arguments of at() differ in length. Give one class, or one a position."
            ) from None
        if given[0].ndim > 1 or not given[0].size or any(type(own) is not int for own in given[0].tolist()):
            raise JaxplainError(
                f"Cannot read the positions {written.positions!r}. Give whole numbers, in one list."
            )
        return At(*(tuple(own.tolist()) for own in given))

    def chosen_tokens(self, item: Item, size: int) -> list[At]:
        """From the item's `At`, one for each position."""
        if outside := [position for position in item.target.positions if not -size <= position < size]:
            raise JaxplainError(
                f"The target {outside[0]} lies outside text {item.row}. Give 0 to {size - 1}."
            )
        return [At(position % size, *classes) for position, *classes in zip(*item.target, strict=True)]

    def encode(self, items: Sequence[Item]) -> tuple[Usable, dict[int, str]]:
        usable, (encoded, skipped) = [], self._tokenised(items)
        for (item, text), logits in zip(encoded, self._logits(encoded) if encoded else (), strict=True):
            parts = self.parts(item, text, logits) if np.isfinite(logits).all() else NOT_FINITE
            if isinstance(parts, str):
                skipped[item.row] = parts
            else:
                usable.append((replace(item, target=parts), text))
        return Usable.of(usable), skipped

    def _tokenised(self, items: Sequence[Item]) -> tuple[Usable, dict[int, str]]:
        return super().encode(items)

    def _logits(self, usable: Usable) -> Sequence[Any]:
        """Of every token, where those show what the parts are."""
        return [0] * len(usable)

    def outputs(self, indices: Sequence[list[Part]]) -> list[Outputs]:
        return [stacked_terms([part.terms for part in parts]) for parts in indices]

    def explained(self, target: Any, scored: Scored) -> list[Outputs]:
        return list(scored.prediction)

    def scores(self, texts: EncodedTexts, asked: Asked, target: list[Outputs], apart: bool = True) -> Scored:
        cache = asked.cache or self.new_cache()
        known = self._log_probabilities(texts, target, cache)
        return score_parts(
            self.engine, cache, texts, target, asked.methods, asked.groups, asked.on_progress, known
        )

    def _log_probabilities(
        self, texts: EncodedTexts, outputs: list[Outputs], cache: LogitCache
    ) -> list[Float[np.ndarray, " K"]] | None:
        """Of the outputs, where they do not come from the methods' own pass."""
        return None

    def _left_out(self, items: Sequence[Item], reasons: Mapping[int, str]) -> list[Columns]:
        chunk = super()._left_out(items, reasons)
        # A malformed row has an error of its own.
        notes = [[] if item.fault else [left_out(reasons[item.row])] for item in items if item.row in reasons]
        return [own | {"notes": notes} for own in chunk]

    def _explained(self, usable: Usable, asked: Asked) -> list[Columns]:
        chunk = []
        if without := Usable.of(
            [own for own in usable if not own[0].target]
        ):  # whose scores are an empty sum
            nothing = [np.zeros((0, size)) for size in without.texts.tokens.lengths]
            columns = output_columns(
                without.texts, [[] for _ in nothing], dict.fromkeys(asked.methods, nothing)
            )
            chunk += self._with_notes(without, [[] for _ in nothing], columns)
        if usable := Usable.of([own for own in usable if own[0].target]):
            parts = [item.target for item in usable.items]
            scored = self.scores(usable.texts, asked, self.outputs(parts))
            outputs = [[part.output for part in own] for own in parts]
            columns = output_columns(usable.texts, outputs, scored.scores)
            columns["probability"] = list(
                map(self._predicted, outputs, map(Prediction, scored.logits, scored.prediction))
            )
            chunk += self._recorded(usable, scored, columns)
        return chunk

    def _predicted(self, outputs: list[Output], found: Prediction) -> float | None:
        """Completes a text's outputs from their log-probabilities and classes, and gives its own probability."""
        for output, log_probability in zip(outputs, found.logits, strict=True):
            if output.probability is None:
                output.probability = float(np.exp(log_probability))
        return None
