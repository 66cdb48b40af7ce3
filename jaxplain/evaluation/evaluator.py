"""Running methods against metrics on a chunk of a corpus."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxplain.errors import JaxplainError
from jaxplain.evaluation.gold import answer_tokens, rationale_words
from jaxplain.methods.registry import Call
from jaxplain.metrics.class_contrast import rival_classes
from jaxplain.metrics.plausibility import covered, usual_size
from jaxplain.metrics.registry import Measure, Measured, MetricSpecs, Setting, Trial, read_metrics
from jaxplain.passes.removal import first_pieces
from jaxplain.runtime.corpus import Corpus, Item
from jaxplain.runtime.oracle import Oracle, alone
from jaxplain.runtime.pipeline import NOT_FINITE_NOTE, Pipeline, notes_on, targets_of
from jaxplain.text.encoding import Encoded, Tokens, length
from jaxplain.text.rarity import token_rarity

# {"statistics": {method: {metric: [values, columns]}}, "seconds": {method: ...}, "notes": [...]}, as JSON data
Observed = dict[str, Any]
_REMEDIES = {
    "gold": "gold labels. Name their column with --label-column (labels in Python)",
    "answers": "gold answers. Give a SQuAD file (answers in Python)",
    "rationales": "human rationales. Give an ERASER file (rationales in Python)",
}


@dataclass
class _Explained:
    """One text, explained as one setting asks."""

    item: Item
    text: Encoded
    target: Any = None
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    rivals: dict[str, dict[int, np.ndarray]] = field(default_factory=lambda: defaultdict(dict))


def sharing_groups(calls: Mapping[str, Call]) -> list[dict[str, Call]]:
    """Methods that read the same passes, and so run and are timed together."""
    groups: dict[Any, dict[str, Call]] = defaultdict(dict)
    for key, call in calls.items():
        groups[call.method.shares or (key,)][key] = call
    return list(groups.values())


class Evaluator:
    def __init__(
        self,
        pipeline: Pipeline,
        corpus: Corpus,
        calls: Mapping[str, Call],
        metrics: MetricSpecs | None,
        seed: int,
        read_texts: Callable[[str | Path], Iterable[str]],
    ) -> None:
        self._pipeline, self._calls, self._seed, self._config = pipeline, calls, seed, pipeline.config
        if corpus.function:
            raise JaxplainError("Metrics need a class as the target, not a function. Give a class.")
        self.measures = read_metrics(metrics, self._config)
        self.rarities: dict[str, np.ndarray] = {}
        for key, measure in self.measures.items():
            metric, options = measure.metric, measure.options
            if (column := measure.gold_column) and not corpus.has(column):
                raise JaxplainError(f"{key} needs {_REMEDIES[column]}.")
            if measure.setting.explains != "target" and corpus.describe_target() not in (None, "gold"):
                raise JaxplainError(
                    f"{key} explains the {measure.setting.explains} class. Leave out the target."
                )
            if measure.setting.explains == "gold" and len(self._config.labels) == 1:
                raise JaxplainError(
                    f"{key} explains the gold class, and the model has one output. Drop the preset."
                )
            if metric.needs == "rationales" and options.get("k", 0) is None:
                k = usual_size(list(self._rationale_sizes(corpus)))
                self.measures[key] = replace(measure, settings=tuple((options | {"k": k}).items()))
            if metric.needs == "rarity":
                given = options["corpus"]
                is_path = isinstance(given, str | Path)
                self.rarities[key] = token_rarity(pipeline.encoder, read_texts(given) if is_path else given)
                name = str(given) if is_path else "wordfreq" if given is None else "given texts"
                self.measures[key] = replace(measure, settings=tuple((options | {"corpus": name}).items()))

    def _rationale_sizes(self, corpus: Corpus) -> Iterator[int]:
        """In words, of as much as the model reads."""
        for item in corpus.replayable():
            if item.rationales is not None and isinstance(text := self._pipeline.encode([item])[0], Encoded):
                words, spans = rationale_words(item, text)
                yield int(covered(spans, len(words)).sum())

    def observe(self, items: list[Item]) -> list[Observed]:
        encoded = self._pipeline.encode(items)
        observed: dict[int, Observed] = {
            item.row: {"statistics": {}, "seconds": {}, "notes": self._notes(text)}
            for item, text in zip(items, encoded, strict=True)
        }
        usable = [
            (item, text) for item, text in zip(items, encoded, strict=True) if isinstance(text, Encoded)
        ]
        trials: list[tuple[tuple[int, str, str], Measure, Trial]] = []
        for setting in dict.fromkeys(measure.setting for measure in self.measures.values()):
            measures = {key: measure for key, measure in self.measures.items() if measure.setting == setting}
            texts = [
                _Explained(*own) for own in usable if setting.explains != "gold" or own[0].gold is not None
            ]
            if texts:
                self._explain(texts, setting, measures.values(), observed)
            trials += [
                ((text.item.row, method, key), measure, trial)
                for key, measure in measures.items()
                for text in texts
                for method, trial in self._trials(text, key, measure)
            ]
        oracle = Oracle(self._pipeline.engine.model, self._pipeline.logits)
        results: dict[tuple[int, str, str], list[Measured]] = defaultdict(list)
        answers = oracle.answer_all([measure.of(trial) for _, measure, trial in trials])
        for (place, _, _), result in zip(trials, answers, strict=True):
            results[place].append(result)
        for (row, method, key), draws in results.items():
            values, columns = np.mean([draw.statistics for draw in draws], 0), draws[0].columns
            entry = (
                [values.tolist(), None if columns is None else columns.tolist()] if draws[0].counted else None
            )
            if entry and not np.isfinite(values).all():
                entry = None
                observed[row]["notes"].append(NOT_FINITE_NOTE)
            observed[row]["statistics"].setdefault(method, {})[key] = entry
        return list(observed.values())

    def _notes(self, text: Encoded | str) -> list[str]:
        if isinstance(text, str):
            return [f"A text is left out because {text}."]
        return [self._pipeline.cut_warning] * text.truncated

    def _explain(
        self,
        texts: list[_Explained],
        setting: Setting,
        measures: Iterable[Measure],
        observed: dict[int, Observed],
    ) -> None:
        engine, classes = self._pipeline.engine, len(self._config.labels)
        tokens = [self._as_explained(own.text.tokens, setting) for own in texts]
        targets = {
            "target": lambda: targets_of([own.item for own in texts]),
            "gold": lambda: np.array([own.item.gold for own in texts], np.int32),
            "last": lambda: np.full(len(texts), classes - 1, np.int32),
        }[setting.explains]()
        for group in sharing_groups(self._calls):
            start = time.perf_counter() - engine.compile_seconds
            results = self._pipeline.scores(tokens, group, targets)
            each = (time.perf_counter() - engine.compile_seconds - start) / len(texts)
            # The prediction is chosen once, and later groups explain that same one.
            targets = np.array([r.prediction for r in results], np.int32) if targets is None else targets
            for own, result in zip(texts, results, strict=True):
                scores, seen = _by_layer(result.scores), observed[own.item.row]
                own.scores |= scores
                seen["seconds"] |= {key: seen["seconds"].get(key, 0) + each for key in scores}
                seen["notes"] += notes_on(result)
        assert isinstance(targets, np.ndarray)
        for own, target in zip(texts, targets, strict=True):
            own.target = target
            own.scores |= _brought(own.item, length(own.text.tokens))
        comparing = [measure.options for measure in measures if measure.metric.needs == "rivals"]
        wanted = {tuple(rival) for options in comparing for rival in rival_classes(targets, classes, options)}
        for rivals, group in ((rivals, group) for rivals in wanted for group in sharing_groups(self._calls)):
            results = self._pipeline.scores(tokens, group, np.array(rivals, np.int32))
            for own, rival, result in zip(texts, rivals, results, strict=True):
                for key, values in _by_layer(result.scores).items():
                    own.rivals[key][int(rival)] = values

    def _as_explained(self, tokens: Tokens, setting: Setting) -> Tokens:
        if setting.zero_segments:
            tokens = tokens | {"token_type_ids": 0 * tokens["token_type_ids"]}
        known = dict(self._config.special_ids)
        hidden = np.isin(tokens["input_ids"], [known.get(role, -1) for role in setting.hidden_keys])
        return tokens | {"key_mask": 1 - hidden * tokens["special_tokens_mask"]}

    def _trials(self, own: _Explained, key: str, measure: Measure) -> Iterator[tuple[str, Trial]]:
        item, tokens, needs = own.item, own.text.tokens, measure.metric.needs
        if (column := measure.gold_column) and getattr(item, column) is None:
            return
        fields: dict[str, Any] = {"target": own.target, "rarity": self.rarities.get(key)}
        if needs == "labels":
            fields["gold"] = item.gold
        elif needs == "answers":
            fields["answer"] = answer_tokens(item, own.text)
        elif needs == "rationales":
            words, fields["rationales"] = rationale_words(item, own.text)
            tokens = tokens | {"word_ids": words}
        row = alone(tokens)
        trial = partial(Trial, config=self._config, row=row, **fields)
        for method, scores in own.scores.items():
            if not np.isfinite(scores).all() or (needs == "rivals" and method not in own.rivals):
                continue
            rivals = None
            if needs == "rivals":
                classes = rival_classes(own.target, len(self._config.labels), measure.options)
                rivals = np.array([own.rivals[method][int(rival)] for rival in classes])
            # Summed over pieces, random scores would put long words first.
            drawn = first_pieces(row) if method == "random" and measure.ranks_words else 1
            yield method, trial(scores=scores * drawn, rivals=rivals)
            for order in range(1, measure.metric.random_orders if method == "random" else 1):
                # What an order hides, its reverse reveals, so the two games share most of their inputs.
                seed = [self._seed, order, *tokens["input_ids"].tolist()]
                scores = 1 - scores if order % 2 else np.random.default_rng(seed).random(len(scores))
                yield method, trial(scores=scores * drawn)


def _by_layer(scores: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Scores for each layer are judged layer by layer, as `name[0]`, `name[1]`, ..."""
    return {
        key if values.ndim == 1 else f"{key}[{layer}]": own
        for key, values in scores.items()
        for layer, own in enumerate(np.atleast_2d(values))
    }


def _brought(item: Item, size: int) -> dict[str, np.ndarray]:
    scores = {name: np.asarray(values, float) for name, values in (item.scores or {}).items()}
    for name, values in scores.items():
        # Zeros past the end are padding, as in a row of a batch.
        if values.ndim != 1 or len(values) < size or values[size:].any() or not np.isfinite(values).all():
            raise JaxplainError(
                f"The scores {name!r} of text {item.row} have shape {values.shape} or are not finite. "
                f"Give one number for each of its {size} tokens, special ones included."
            )
    return {name: values[:size] for name, values in scores.items()}
