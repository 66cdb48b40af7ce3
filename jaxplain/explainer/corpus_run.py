"""What tells one run over a corpus from another."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxplain.inputs.text.encoding import Tokenizer
from jaxplain.inputs.text.readers import formatting_of
from jaxplain.models.transformer import Transformer, weights_of
from jaxplain.models.wrapped import Wrapped
from jaxplain.runtime.jobs.fingerprint import (
    describe,
    describe_config,
    describe_function,
    describe_helpers,
    digest,
    digests_by_part,
)
from jaxplain.tasks.corpus import MAY_BE_SHARED, Corpus
from jaxplain.tasks.pipeline import Pipeline

# The fields of an item that come from an option and not from the data, with the names that a refusal gives them.
OPTIONS_OF_AN_ITEM = {"target": "target"} | {name: f"option {name}" for name in MAY_BE_SHARED}


@dataclass(frozen=True)
class CorpusRun:
    """One call of an `Explainer`."""

    params: Transformer
    tokenizer: Tokenizer
    corpus: Corpus
    options: Any  # an explanation's bound methods, or an evaluation's identity, which begins with them
    max_length: int | None  # as the user gave it
    long: str | None

    @property
    def pipeline(self) -> Pipeline:
        return self.corpus.pipeline

    def identity(self) -> dict[str, str]:
        config, traced = self.params.config, self.corpus.traced
        parts = digests_by_part(self.corpus.replayable(), OPTIONS_OF_AN_ITEM, "data")
        if traced:
            parts["target"] = digest(describe_function(traced, config))
        if helpers := list(describe_helpers([self.options, self.corpus.function, self._own_model])):
            parts["code that your functions call"] = digest(helpers)
        return {
            "model": self._model(describe_config(config)),
            **parts,
            "options": self._options(self.options, self.pipeline.long),
            "tokenizer's settings": self._settings(),
        }

    @property
    def _own_model(self) -> Any:
        return self.params.apply if isinstance(self.params, Wrapped) else None

    def _model(self, config: Mapping[str, Any]) -> str:
        code = describe(self._own_model) if self._own_model else ()
        return digest([config, self.pipeline.encoder.fingerprint, *weights_of(self.params), *code])

    def _options(self, options: Any, long: str) -> str:
        length = self.max_length or self.params.config.max_length
        return digest(describe((options, self.corpus.function, length, long, self.pipeline.settings)))

    def _settings(self) -> str:
        # A chosen length is among the options, and would be blamed on the tokenizer too.
        length = None if self.max_length else self.pipeline.max_length
        framing = [getattr(self.tokenizer, "chat_template", None), *formatting_of(self.tokenizer)]
        return digest([*self.pipeline.encoder.settings, length, self.params.config.readout_skips, *framing])
