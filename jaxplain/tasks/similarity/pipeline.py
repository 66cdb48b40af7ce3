"""The pipeline for two texts that are embedded apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.encoding import Tokenizer
from jaxplain.inputs.text.sides import SideEncoder
from jaxplain.inputs.text.tokens import EncodedTexts
from jaxplain.methods.scoring.binding import BoundMethod
from jaxplain.methods.scoring.dispatch import Scored
from jaxplain.models.targets.target import ALL
from jaxplain.results.columns import Columns
from jaxplain.runtime.similarities import similarities
from jaxplain.tasks.classification.pipeline import ClassifierPipeline
from jaxplain.tasks.form import Form
from jaxplain.tasks.pipeline import Asked, Pipeline
from jaxplain.tasks.recording import score_columns, totals

_NOISE = {"float64": 1e-12, "float32": 1e-5, "bfloat16": 1e-2}


class SimilarityPipeline(ClassifierPipeline):
    """`max_length` holds for each of the two texts."""

    takes, needs_context = Pipeline.takes, True
    default_method = earlier_method = "mask_gradient"
    no_windows = "An embedding is of one stretch of text"

    def _encoder_for(self, tokenizer: Tokenizer) -> SideEncoder:
        assert self.config.embedder
        return SideEncoder(tokenizer, self.config.embedder)

    def form(self) -> Form:
        return Form({"text": "Bo signed the report.", "pair": "The paper has Bo's signature."})

    def usual_method(self, has_pairs: bool, of_function: bool) -> str:
        return self.default_method

    def scores(self, texts: EncodedTexts, asked: Asked, target: Any, apart: bool = False) -> Scored:
        if asked.methods:
            return self._without_noise(super().scores(texts, asked, target, apart))
        return Scored(similarities(self.engine, texts.tokens), self.outputs([0] * len(texts)), {}, {})

    def _without_noise(self, scored: Scored) -> Scored:
        """Equal embeddings are at the cosine's peak, where all that is left of a gradient is rounding error."""
        assert self.config.embedder
        noise = _NOISE[self.config.dtype]
        at_peak = [self.config.embedder.is_cosine and own.max() > 1 - noise for own in scored.logits]
        for result in scored.results.values():
            for number in np.flatnonzero(at_peak):
                if abs(own := result.scores[number]).max() < noise:
                    own[...] = 0
        return scored

    def explain(self, items: Sequence[Item], asked: Asked) -> list[Columns]:
        """Methods that can make a matrix do, unless they are told not to."""
        if items[0].target == ALL:
            raise JaxplainError("A similarity model has one output. Leave out the target.")
        methods = {
            key: replace(own, static=tuple(({"matrix": True} | dict(own.static)).items()))
            if own.method.splits_similarity
            else own
            for key, own in asked.methods.items()
        }
        return super().explain(items, asked._replace(methods=methods))

    def _score_columns(
        self, texts: EncodedTexts, scored: Scored, methods: Mapping[str, BoundMethod]
    ) -> Columns:
        """A token has the sum of its row or column of a matrix, and words have their own matrix."""
        scores, interactions = scored.scores, [dict[str, np.ndarray]() for _ in texts]
        for key in (key for key, own in methods.items() if own.makes_matrix):
            for number, text in enumerate(texts.with_every_word()):
                words, count = text.tokens["word_ids"], len(text.word_spans)
                first, matrix = (
                    int((text.word_sequences == 0).sum()),
                    scores[key][number][: len(words), : len(words)],
                )
                interactions[number][key] = totals(totals(matrix, words, count).T, words, count).T[
                    :first, first:
                ]
                scores[key][number] = matrix.sum(0) + matrix.sum(1)
        return score_columns(texts, scores) | {"interactions": interactions}
