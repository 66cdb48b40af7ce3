"""One experiment's texts, model, evaluation and figures."""

import argparse
import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

import jaxplain as jx
from bench.papers import data

BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
LONGEST_TEXT, LONGEST_QUESTION = 512, 384
EXAMPLE = "The plot is thin, but the cast is wonderful."
LONG_TEXTS = 2000  # the papers' sample of a data set of reviews
# Checkpoints whose classes have no names, and another order than their data set's.
CLASS_ORDERS = {"textattack/bert-base-uncased-MNLI": ("contradiction", "entailment", "neutral")}


def short_name(model):
    return Path(model).name if Path(model).exists() else model


@dataclass(frozen=True)
class Experiment:
    paper: str
    name: str  # its data set, a slash, and what it does there
    command: str
    given: argparse.Namespace
    base: str
    checkpoints: dict  # by data set, or by the name of an experiment that has its own
    longest: int = LONGEST_TEXT
    rerun: int = 0  # counts models that are trained from further seeds

    @property
    def data_set(self):
        return self.name.partition("/")[0]

    def on(self, data_set):
        return replace(self, name=f"{data_set}/{self.name.partition('/')[2]}")

    @cached_property
    def columns(self):
        """The texts to judge, as arguments for `evaluate`."""
        name, given = self.data_set, self.given
        if name in data.SQUAD:
            return data.sample(data.answerable_questions(name, given.data), given.texts, given.seed)
        count = given.texts or (LONG_TEXTS if data.DATA_SETS[name].long else None)
        columns = data.sample(data.classified(name, given.data, False), count, given.seed)
        return columns | {"labels": [self._classes[label] for label in columns["labels"]]}

    @cached_property
    def _classes(self):
        """The model's label for each class of the data set. Checkpoints number them differently."""
        config, ours = self.explainer.params.config, data.DATA_SETS[self.data_set].classes
        if len(config.labels) == 1:
            return [0, 1]
        theirs = [label.casefold() for label in CLASS_ORDERS.get(config.name, config.labels)]
        if set(theirs) != {label.casefold() for label in ours}:
            return config.labels
        return [config.labels[theirs.index(label.casefold())] for label in ours]

    @cached_property
    def training_columns(self):
        columns = data.classified(self.data_set, self.given.data, True)
        return data.sample(columns, self.given.training_texts, self.given.seed)

    def _trained(self):
        given, columns, seed = self.given, self.training_columns, self.given.seed + self.rerun
        recipe = f"{len(columns['texts'])}x{given.epochs}-{'files' if given.data else 'hub'}-{given.dtype}"
        folder = given.work / f"{Path(self.base).name}-{self.data_set}-{recipe}-seed{seed}"
        if not (folder / "config.json").exists() or (folder / "unfinished-run").exists():
            is_long = data.DATA_SETS[self.data_set].long
            jx.finetune(
                self.base,
                **columns,
                label_names=data.DATA_SETS[self.data_set].classes,
                output=folder,
                epochs=given.epochs,
                batch_size=16 if is_long else 64,
                learning_rate=2e-5 if is_long or self.base == ROBERTA else 5e-5,
                max_length=min(LONGEST_TEXT, jx.load_tokenizer(self.base).model_max_length),
                dtype=given.dtype,
                seed=seed,
                resume=True,
            )
        return folder

    @cached_property
    def explainer(self):
        keys = [f"{self.data_set}.{self.rerun}"] if self.rerun else [self.name, self.data_set]
        model = next(filter(None, map(self.checkpoints.get, keys)), None) or self._trained()
        longest = LONGEST_QUESTION if self.data_set in data.SQUAD else self.longest
        longest = min(longest, jx.load_tokenizer(model).model_max_length)
        return jx.Explainer(model, dtype=self.given.dtype, max_length=longest)

    def _saved_run(self, *what):
        key = json.dumps([self.command, self.name, self.rerun, *what])
        folder = self.given.work / "runs" / hashlib.sha256(key.encode()).hexdigest()[:16]
        return {"seed": self.given.seed, "checkpoint": folder, "resume": True}

    def explain(self, methods, part="", count=None, **settings):
        columns = {key: own[:count] for key, own in self.columns.items() if key in ("texts", "pairs")}
        return self.explainer.explain(
            **columns, methods=methods, **settings, **self._saved_run(part, *methods)
        )

    def scores(self, methods, part=""):
        """For `evaluate`. One method at a time, so that those which differ only in an array share a program."""
        return {
            name: [own.scores[name] for own in self.explain({name: spec}, part)]
            for name, spec in methods.items()
        }

    def evaluate(self, methods, metrics, compare_to, part="", **settings):
        """A table of methods against metrics. `part` tells apart several of one experiment."""
        report = self.explainer.evaluate(
            **self.columns,
            methods=methods,
            metrics=metrics,
            compare_to=compare_to,
            **settings,
            **self._saved_run(part),
        )
        if any("curve" in own for row in report.results.values() for own in row.values()):
            jx.plot_curves(report).savefig(self.given.work / self._file_name(f"{part}curves"))
        results = {
            method: {metric: _without_curve(own) for metric, own in row.items()}
            for method, row in report.results.items()
        }
        better = {key: own["higher_is_better"] for key, own in report.protocols.items()}
        return self.about | {"higher_is_better": better, "results": results}

    @cached_property
    def about(self):
        """The model, the sample's size, and the accuracy on it: for a question, of the exact answer."""
        columns, config = self.columns, self.explainer.params.config
        results = self.explainer.predict(columns["texts"], pairs=columns.get("pairs"))
        if "answers" in columns:
            right = [
                own.answer in ([own.pair[slice(*span)] for span in spans] or [""])
                for own, spans in zip(results, columns["answers"], strict=True)
            ]
        else:
            found = [own.label if len(config.labels) > 1 else own.probability > 0.5 for own in results]
            right = np.array(found) == columns["labels"]
        return {"model": short_name(config.name), "texts": len(right), "accuracy": np.mean(right)}

    def _file_name(self, what):
        return f"{self.paper}-{self.name}-{what}.png".replace("/", "-").replace(" ", "-")

    def figures(self, **figures):
        """Saved beside the results, whose page shows them."""
        for what, figure in figures.items():
            figure.savefig(self.given.output / self._file_name(what), dpi=90)
        return {"figures": [self._file_name(what) for what in figures]}


def _without_curve(result):
    return {key: value for key, value in result.items() if key != "curve"}
