"""From a text's mask tokens to the words that fill them."""

from typing import Any

import numpy as np

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import Item, Span
from jaxplain.inputs.text.tokens import Encoded, length
from jaxplain.inputs.text.words import trimmed
from jaxplain.models.targets.target import At, Contrast, class_count
from jaxplain.models.targets.task import Prediction, check_range
from jaxplain.results.explanation import Output
from jaxplain.tasks.form import Form
from jaxplain.tasks.parts import Part, PartsPipeline, one_term


class BlanksPipeline(PartsPipeline):
    usual_long = "window"

    def form(self) -> Form:
        (mask,) = self.encoder.spell([self.config.special_id("mask")])
        return Form({"text": f"Paris is the {mask} of France."}, pair=None, target="A word for the blank")

    def parts(self, item: Item, text: Encoded, logits: Any) -> list[Part] | str:
        mask = self.config.special_id("mask")
        if isinstance(target := item.target, At):
            chosen = self.chosen_tokens(item, length(text.tokens))
        else:
            words = (target.a, target.b) if isinstance(target, Contrast) else (target,)
            chosen = [At(place, *words) for place in np.flatnonzero(text.tokens["input_ids"] == mask)]
        if not chosen:
            return f"the text has no blank, which is written {self.encoder.spell([mask])[0]}"
        parts = []
        for position, word, foil in chosen:
            passage = item.pair or "" if text.tokens["sequence_ids"][position] == 1 else item.text
            span = trimmed(passage, *text.offsets[position].tolist())
            terms = one_term(position, *(self._token(own, passage, span) for own in (word, foil)))
            parts.append(Part(Output(text=passage[slice(*span)], span=span), terms))
        return parts

    def _token(self, word: Any, passage: str, span: Span) -> int | None:
        """A word's id depends on what stands before it, such as a space."""
        if not isinstance(word, str):
            check_range(np.array([word or 0]), class_count(self.config))
            return word
        ids, offsets = self.encoder.bare(passage[: span[0]] + word.strip())
        own = [token for token, (_, end) in zip(ids, offsets, strict=True) if end > span[0]]
        if len(own) != 1 or own[0] == dict(self.config.special_ids).get("unk"):
            raise JaxplainError(
                f"A blank holds one token of the vocabulary, and {word!r} is {self.encoder.spell(own)}. "
                "Choose another word."
            )
        return own[0]

    def _predicted(self, outputs: list[Output], found: Prediction) -> float | None:
        sides = [
            own[:, :1].tolist() for own in (found.outputs.classes, found.outputs.foils) if own is not None
        ]
        for output, *words in zip(outputs, *sides, strict=True):
            output.label = " against ".join(self.encoder.decode(own).strip() for own in words)
        return super()._predicted(outputs, found)
