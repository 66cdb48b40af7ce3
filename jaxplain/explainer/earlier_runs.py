"""Recognising a run that an earlier release saved, and carrying over what still holds of it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import jax

from jaxplain.basics.errors import JaxplainError
from jaxplain.explainer.corpus_run import OPTIONS_OF_AN_ITEM, CorpusRun
from jaxplain.inputs.rows import Item
from jaxplain.methods.hidden_states import usual_side
from jaxplain.methods.scoring.binding import BoundMethod, read_methods
from jaxplain.metrics.registry import read_metrics
from jaxplain.models.checkpoints.tokenizer import default_length
from jaxplain.models.targets.labels import class_names
from jaxplain.models.targets.target import ALL
from jaxplain.results.columns import Chunk, InChunks, columns_of
from jaxplain.results.explanation import Explanation
from jaxplain.results.files.explanation_json import explanation_from_json
from jaxplain.runtime.jobs.fingerprint import (
    chosen_fields,
    describe_function,
    digest,
    released_config,
)
from jaxplain.runtime.jobs.saved_run import Identity
from jaxplain.tasks.classification.pipeline import ClassifierPipeline
from jaxplain.tasks.corpus import Corpus
from jaxplain.tasks.recording import item_columns, token_columns

_AS_TOKENISED = ("tokens", "offsets", "sequence_ids", "word_ids", "words", "word_offsets", "source_offsets")


@dataclass(frozen=True)
class ResumableRun(CorpusRun):
    kind: str  # "explain", "evaluate" or "at2"
    methods: Any = None  # as the user chose them, or None for the default
    metrics: Any = None

    def earlier_changes(self, saved: Identity, first_results: list[Any]) -> list[str]:
        """The parts of a run of format 1 or 2 that this call, made with that release, would not have had."""
        config, traced = self.params.config, self.corpus.traced
        settings = [
            *self.pipeline.encoder.settings,
            self.max_length or default_length(self.tokenizer, config),
        ]
        longs = {self.pipeline.long, self.long or "cut"}
        expected = {
            "model": {self._model(released_config(config))},
            "data": set(self._earlier_data()),
            "options": {self._options(*own) for own in product(self._earlier_options(), longs)},
            "tokenizer's settings": {digest([*settings, config.readout_skips])},
            "target": {digest(describe_function(traced, config) if traced else [])},
        }
        if self.kind == "explain" and _were_read_otherwise(first_results, self.corpus):
            expected["data"] = {saved["data"]}
        changed = [part for part in expected if part in saved and saved[part] not in expected[part]]
        # Those formats have one fingerprint for both.
        has_options = any(OPTIONS_OF_AN_ITEM.keys() & chosen_fields(own) for own in islice(self.corpus, 1))
        return ["data or an option for it" if own == "data" and has_options else own for own in changed]

    def _earlier_data(self) -> Iterator[str]:
        yield digest(chosen_fields(replace(item, id=None)) for item in self.corpus.replayable())
        if self.kind == "explain" and self.corpus.has("answers"):  # which format 1 did not record
            items = map(chosen_fields, self.corpus)
            yield digest({name: own for name, own in item.items() if name != "answers"} for item in items)

    def _earlier_options(self) -> Iterator[Any]:
        """Under today's defaults, and under those of formats 1 and 2."""
        yield self.options
        if self.kind == "explain":
            yield from self._earlier_methods()
        elif self.kind == "evaluate":
            methods, metrics, *rest = self.options
            earlier = [own | {"random": methods["random"]} for own in self._earlier_methods()]
            for own in product([methods, *earlier], [metrics, *self._earlier_metrics()]):
                yield (*own, *rest)

    def _earlier_methods(self) -> Iterator[dict[str, BoundMethod]]:
        if self.methods is None:
            with suppress(JaxplainError):  # a model that refuses them had no such run
                yield read_methods(usual := self.pipeline.earlier_method, self.params.config)
                if usual == "gradsam":  # to which the command added one for a view
                    yield read_methods([usual, "mask_gradient"], self.params.config)

    def _earlier_metrics(self) -> Iterator[Any]:
        if self.metrics is None:
            yield read_metrics(self.pipeline.earlier_metric, self.params.config)

    def carried_over(self, items: list[Item], results: list[Any], version: int) -> tuple[Chunk, list[Item]]:
        """Only a classifier's explanation, of a text that was read alike, means what today's would."""
        if not self._keeps_meaning(version) or not (usable := self.pipeline.encode(items)[0]):
            return [], items
        columns = item_columns(usable.items, self.params.config)
        columns |= token_columns(usable.items, usable.texts, self.pipeline.encoder)
        today = {record.row: record for record in InChunks([[columns]]) if not record.truncated}
        kept = {
            item.row: explanation_from_json(saved)
            for item, saved in zip(items, results, strict=True)
            if item.row in today
            and self._is_same(today[item.row], saved)
            and self._asks_the_same(item, saved)
        }
        return [columns_of(kept.values())] if kept else [], [item for item in items if item.row not in kept]

    def _keeps_meaning(self, version: int) -> bool:
        config = self.params.config
        if self.kind != "explain" or type(self.pipeline) is not ClassifierPipeline:
            return False
        # Format 1 gave every reranker's sigmoid, and could read a decoder out at another token.
        if version == 1 and (config.reports_logit or config.layout.causal):
            return False
        changed = {"lime", "mask_gradient"} if config.layout.causal else {"lime"}
        changed |= {"cat", "attcat"} if usual_side(config.layout) != "input" else set()
        return not any(
            changed & {own.method.name, own.innermost.method.name} for own in self.options.values()
        )

    def _asks_the_same(self, item: Item, saved: Mapping[str, Any]) -> bool:
        """Which the fingerprint of the data does not show, where a file is now read otherwise."""
        gold = None if item.gold is None else class_names(self.params.config)[item.gold]
        if self.corpus.function or item.target == ALL:
            return saved["gold"] == gold and saved["target"] is None
        target = saved["label"] if item.target is None else self.params.config.labels[item.target]
        return (saved["gold"], saved["target_label"]) == (gold, target)

    def _is_same(self, record: Explanation, saved: Mapping[str, Any]) -> bool:
        if (
            saved["truncated"]
            or saved["skipped"]
            or saved["notes"]
            or list(saved["scores"]) != [*self.options]
        ):
            return False
        # The tokens do not show the type of each, which format 1 fed whatever the tokenizer said.
        if record.pair is not None and not self.pipeline.encoder.settings.feeds_token_types:
            return False
        return (saved["text"], saved["pair"]) == (record.text, record.pair) and all(
            jax.tree.leaves(getattr(record, name)) == jax.tree.leaves(saved.get(name))
            for name in _AS_TOKENISED
        )


def _were_read_otherwise(results: Sequence[Any], corpus: Corpus) -> bool:
    """Whether saved rows hold the words of today's, in other fields: their file's columns were taken otherwise."""
    moved = False
    for saved, item in zip(results, corpus.replayable(), strict=False):
        then, now = (saved["text"], saved["pair"]), (item.text, item.pair)
        words = set(" ".join(filter(None, (*now, item.response))).split())
        if saved["row"] != item.row or not words.issuperset(" ".join(filter(None, then)).split()):
            return False
        moved |= saved["text"] in (item.pair, item.response) or bool(item.pair) > bool(saved["pair"])
        # A chat's last turn has become its response, or a title now stands before a passage.
        moved |= then != now and bool((item.messages and item.response) or item.text.endswith(f" {then[0]}"))
    return moved
