"""One experiment's texts, model, evaluation and figures."""

import argparse
import hashlib
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

import jaxplain as jx
from bench.common import record, recorded
from bench.papers import data

BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
LONGEST_TEXT, LONGEST_QUESTION = 512, 384
LONG_TEXTS = 2000  # the papers' sample of a data set of reviews
TEXTS_FOR_ACCURACY, LONG_TEXTS_FOR_ACCURACY = 1200, 300
FEW_TEXTS = 5000  # which would make too few steps in large batches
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

    def _held_out(self, count):
        name, given = self.data_set, self.given
        if name in data.SQUAD:
            return data.sample(data.answerable_questions(name, given.data), count, given.seed)
        columns = data.sample(data.classified(name, given.data, False), count, given.seed)
        return columns | {"labels": [self._classes[label] for label in columns["labels"]]}

    @property
    def _is_long(self):
        return self.data_set not in data.SQUAD and data.DATA_SETS[self.data_set].long

    @cached_property
    def columns(self):
        """The texts to judge, as arguments for `evaluate`."""
        return self._held_out(self.given.texts or (LONG_TEXTS if self._is_long else None))

    @property
    def gold_classes(self):
        """Of the texts to judge, as the data set numbers them."""
        return [self._classes.index(label) for label in self.columns["labels"]]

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

    def trained_on(self, columns, purpose=""):
        """The folder of the base, fine-tuned on these texts unless that has been done."""
        given, count, seed = self.given, len(columns["texts"]), self.given.seed + self.rerun
        recipe = f"{count}x{given.epochs}-{'files' if given.data else 'hub'}-{given.dtype}"
        folder = given.work / f"{Path(self.base).name}-{self.data_set}{purpose}-{recipe}-seed{seed}"
        if not (folder / "config.json").exists() or (folder / "unfinished-run").exists():
            jx.finetune(
                self.base,
                **columns,
                label_names=data.DATA_SETS[self.data_set].classes,
                output=folder,
                epochs=given.epochs,
                batch_size=16 if self._is_long or count < FEW_TEXTS else 64,
                learning_rate=2e-5 if self._is_long or self.base == ROBERTA else 5e-5,
                max_length=min(LONGEST_TEXT, jx.load_tokenizer(self.base).model_max_length),
                dtype=given.dtype,
                seed=seed,
                resume=True,
            )
        return folder

    @cached_property
    def _checkpoint(self):
        keys = [f"{self.data_set}.{self.rerun}"] if self.rerun else [self.name, self.data_set]
        return next(filter(None, map(self.checkpoints.get, keys)), None)

    @cached_property
    def _model(self):
        return str(self._checkpoint or self.trained_on(self.training_columns))

    @cached_property
    def max_length(self):
        longest = LONGEST_QUESTION if self.data_set in data.SQUAD else self.longest
        return min(longest, jx.load_tokenizer(self._model).model_max_length)

    @cached_property
    def explainer(self):
        return jx.Explainer(self._model, dtype=self.given.dtype, max_length=self.max_length, long="cut")

    def work_file(self, *what):
        """Where a part of the work on this model is kept, for a rerun and for other experiments."""
        key = repr([self._model, self.given.dtype, self.max_length, *what])
        (self.given.work / "runs").mkdir(exist_ok=True)
        return self.given.work / "runs" / hashlib.sha256(key.encode()).hexdigest()[:16]

    def explain(self, methods, columns=None, **settings):
        inputs = {key: own for key, own in (columns or self.columns).items() if key in ("texts", "pairs")}
        saved = self.work_file(methods, inputs, "target" in settings)
        return self.explainer.explain(**inputs, methods=methods, **settings, checkpoint=saved)

    def report(self, methods, metrics, compare_to, **settings):
        return self.explainer.evaluate(
            **self.columns,
            methods=methods,
            metrics=metrics,
            compare_to=compare_to,
            seed=self.given.seed,
            checkpoint=self.work_file(self.command),
            **settings,
        )

    def evaluate(self, methods, metrics, compare_to, curves=(), **settings):
        """A table of methods against metrics, and a figure for each of the metrics in `curves`."""
        report = self.report(methods, metrics, compare_to, **settings)
        results = {
            method: {metric: _for_tables(own) for metric, own in row.items()}
            for method, row in report.results.items()
        }
        figures = {metric: jx.plot_curves(report, metric) for metric in curves}
        return self.about | {"results": results} | self.figures(figures)

    @cached_property
    def about(self):
        model = short_name(self._checkpoint or self.base)
        training = [] if self._checkpoint else [self.given.epochs, len(self.training_columns["texts"])]
        return {"model": model, "training": training, "texts": len(self.columns["texts"])} | self._accuracy()

    def _accuracy(self):
        """On more texts than are judged, and once for each model."""
        path, key = self.work_file("accuracy", bool(self.given.data), self.given.seed), self.data_set
        if key not in recorded(path):
            is_costly = self._is_long or self.data_set in data.SQUAD
            right = self._right(self._held_out(LONG_TEXTS_FOR_ACCURACY if is_costly else TEXTS_FOR_ACCURACY))
            record(path, key, {"accuracy": np.mean(right), "accuracy_texts": len(right)})
        return recorded(path)[key]

    def _right(self, columns):
        """Whether each prediction is the gold class, or exactly a gold answer."""
        results = self.explainer.predict(columns["texts"], pairs=columns.get("pairs"))
        if "answers" in columns:
            return [
                own.answer in [own.pair[slice(*span)] for span in spans]
                for own, spans in zip(results, columns["answers"], strict=True)
            ]
        has_one_logit = len(self.explainer.params.config.labels) == 1
        found = [own.probability > 0.5 if has_one_logit else own.label for own in results]
        return np.array(found) == columns["labels"]

    def figure_path(self, what):
        name = re.sub(r"\W+", "-", f"{self.paper} {self.name} {what}".lower())
        return self.given.figures / f"{name}.png"

    def figures(self, figures):
        for what, figure in figures.items():
            figure.savefig(self.figure_path(what), dpi=90)
        return {"figures": [self.figure_path(what).name for what in figures]}


def _for_tables(result):
    kept = {
        key: own
        for key, own in result.items()
        if key not in ("curve", "against", "against_random", "top_tokens")
    }
    if (test := result.get("against")) is None:
        return kept
    standing = test["better"] and ("worse" if test["better"] == test["method"] else "better")
    return kept | {"difference": test["difference"], "p": test["p_holm"], "standing": standing}
