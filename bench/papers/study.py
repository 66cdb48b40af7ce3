"""What the scripts share: their options, their models, and results that are saved as they come."""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np

import jaxplain as jx
from bench.common import RESULTS, machine, record, recorded
from bench.papers import data
from bench.papers.tables import write_tables

BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
DISTILBERT, GPT2 = "distilbert/distilbert-base-uncased", "openai-community/gpt2"
TEXTATTACK_SST2 = "textattack/bert-base-uncased-SST-2"
READERS = {
    "distilbert": "distilbert/distilbert-base-cased-distilled-squad",
    "roberta": "deepset/roberta-base-squad2",
}
LONGEST_TEXT, LONGEST_QUESTION = 256, 384
_SHAPE_RESULTS = ("checkpoint", "train", "base", "texts", "training_texts", "seed", "dtype")


def _parser(description, data_sets):
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("sets", nargs="*", help=f"of {', '.join(data_sets)}; all by default")
    add("--data", type=Path, help="a folder laid out as in bench/papers/data.py; without it, the Hub")
    add("--checkpoint", action="append", default=[], metavar="NAME=MODEL", help="for a data set or a reader")
    add("--train", action="store_true", help="fine-tune even where the paper names a checkpoint")
    add("--base", help="what to fine-tune, in place of the paper's base for SST-2 and DistilBERT elsewhere")
    add("--texts", type=int, help="for every table; by default all of SST-2, and else 200, or 50 long texts")
    add("--training-texts", type=int, help="by default 6,920 for SST-2, and else 3,000, or 1,000 long texts")
    add("--seed", type=int, default=0)
    add("--dtype", default="bfloat16", help="float32 is faster on a CPU without bfloat16 instructions")
    add("--work", type=Path, default=Path("build/papers"), help="for models and unfinished runs")
    add("--output", type=Path, default=RESULTS / "papers", help="for results, tables and figures")
    return parser


class Study:
    def __init__(self, paper, description, data_sets, arguments, base=BERT, checkpoints=None):
        parser = _parser(description, data_sets)
        self.given = given = parser.parse_args(arguments)
        if unknown := set(given.sets) - set(data_sets):
            parser.error(f"no data set {min(unknown)}")
        if not all("=" in entry for entry in given.checkpoint):
            parser.error("write --checkpoint NAME=MODEL")
        self.paper, self.sets, self._base = paper, given.sets or data_sets, base
        self._checkpoints = READERS | ({} if given.train else checkpoints or {})
        self._checkpoints |= dict(entry.split("=", 1) for entry in given.checkpoint)
        self._path, self._flags = given.output / f"{paper}.json", self._describe(parser)
        given.work.mkdir(parents=True, exist_ok=True)
        given.output.mkdir(parents=True, exist_ok=True)
        warnings.filterwarnings("ignore", "A text past|.*cut to")

    def _describe(self, parser):
        """The flags that shape results, without this machine's paths."""
        flags = ["--data DATA"] if self.given.data else []
        for name in _SHAPE_RESULTS:
            if (value := getattr(self.given, name)) != parser.get_default(name):
                for own in value if isinstance(value, list) else [value]:
                    key, equals, model = str(own).rpartition("=")
                    shown = "" if own is True else f" {key}{equals}{_short(model)}"
                    flags.append(f"--{name.replace('_', '-')}{shown}")
        return flags

    def texts(self, name, count=200):
        """A sample to evaluate, as arguments for `evaluate`. A count of None takes all."""
        if name in data.SQUAD:
            columns, is_long = data.questions(name, self.given.data, False), True
        else:
            columns, is_long = data.classified(name, self.given.data, False), data.DATA_SETS[name].long
        return data.sample(
            columns, self.given.texts or (count and count // (4 if is_long else 1)), self.given.seed
        )

    def headline_texts(self, name):
        return self.texts(name, None if name == "sst2" else 200)

    def training_texts(self, name):
        count = 6920 if name == "sst2" else 1000 if data.DATA_SETS[name].long else 3000
        columns = data.classified(name, self.given.data, True)
        return data.sample(columns, self.given.training_texts or count, self.given.seed)

    def _trained(self, name, base, columns, seed, longest, **settings):
        size, source = len(columns["texts"]), "files" if self.given.data else "hub"
        folder = self.given.work / f"{Path(base).name}-{name}-{size}-{source}-{self.given.dtype}-seed{seed}"
        if not (folder / "config.json").exists() or (folder / "unfinished-run").exists():
            longest = min(longest, jx.load_tokenizer(base).model_max_length)
            settings |= {"max_length": longest, "dtype": self.given.dtype, "seed": seed, "epochs": 1}
            jx.finetune(base, **columns, **settings, output=folder, checkpoint_every=48, resume=True)
        return folder

    def _explainer(self, model, longest):
        longest = min(longest, jx.load_tokenizer(model).model_max_length)
        return jx.Explainer(model, dtype=self.given.dtype, max_length=longest)

    def classifier(self, name, longest=LONGEST_TEXT, rerun=0):
        """With `rerun`, one that is trained from another seed."""
        model = self._checkpoints.get(f"{name}.{rerun}" if rerun else name)
        if model is None:
            base = self.given.base or (self._base if name == "sst2" else DISTILBERT)
            model = self._trained(
                name,
                base,
                self.training_texts(name),
                self.given.seed + rerun,
                LONGEST_TEXT,
                label_names=data.DATA_SETS[name].classes,
                learning_rate=3e-5 if base == ROBERTA else 5e-5,
                batch_size=32 if name == "sst2" else 16,
            )
        return self._explainer(model, longest)

    def reader(self, kind):
        """A question-answering model. GPT-2 has no public one, so it is trained."""
        model = self._checkpoints.get(kind)
        if model is None:
            columns = data.questions("squad_v2", self.given.data, True)
            answerable = [row for row, answers in enumerate(columns["answers"]) if answers]
            columns = data.select(columns, answerable)
            columns = data.sample(columns, self.given.training_texts or 1500, self.given.seed)
            base, settings = self.given.base or GPT2, {"learning_rate": 1e-4, "batch_size": 8}
            model = self._trained("squad", base, columns, self.given.seed, LONGEST_QUESTION, **settings)
        return self._explainer(model, LONGEST_QUESTION)

    def step(self, name, compute):
        """`compute()`, unless the output already holds it. A name starts with its data set."""
        command = " ".join([f"python -m bench.papers.{self.paper}", *self._flags])
        if (saved := recorded(self._path).get(name)) is None:
            record(self._path, name, compute() | {"command": command, "machine": machine()})
            write_tables(self.paper, self.given.output)
        elif saved["command"] != command:
            raise SystemExit(f"{self._path} is from `{saved['command']}`. Use that, or another --output.")
        return recorded(self._path)[name]

    def evaluate(self, name, explainer, columns, methods, metrics, **settings):
        """A step that judges methods, and draws their curves."""
        columns = in_model_order(name, explainer, columns)

        def compute():
            run = json.dumps([self.paper, name, *self._flags])
            checkpoint = self.given.work / "runs" / "".join(c if c.isalnum() else "-" for c in run)[-200:]
            report = explainer.evaluate(
                **columns, methods=methods, metrics=metrics, **settings,
                seed=self.given.seed, checkpoint=checkpoint, resume=True,
            )  # fmt: skip
            if any("curve" in own for row in report.results.values() for own in row.values()):
                self.save_figure(name, jx.plot_curves(report))
            results = {
                method: {metric: _without_curve(own) for metric, own in row.items()}
                for method, row in report.results.items()
            }
            better = {key: own["higher_is_better"] for key, own in report.protocols.items()}
            return about(explainer, columns) | {"higher_is_better": better, "results": results}

        return self.step(name, compute)

    def save_figure(self, name, figure):
        figure.savefig(self.given.output / f"{self.paper}-{name.replace('/', '-')}.png", dpi=90)


def _short(model):
    return Path(model).name if Path(model).exists() else model


def _without_curve(result):
    return {key: value for key, value in result.items() if key != "curve"}


def in_model_order(name, explainer, columns):
    """Checkpoints number classes differently, so labels go by name wherever the model has the same names."""
    if "labels" not in columns:
        return columns
    ours = [label.casefold() for label in data.DATA_SETS[name.partition("/")[0]].classes]
    theirs = [label.casefold() for label in explainer.params.config.labels]
    order = [theirs.index(label) for label in ours] if set(ours) == set(theirs) else range(len(ours))
    labels = [explainer.params.config.labels[order[label]] for label in columns["labels"]]
    return columns | {"labels": labels}


def _are_right(explainer, columns):
    """Whether the model gets each text right: for a question, with the exact answer."""
    pairs = columns.get("pairs")
    results = explainer.explain(columns["texts"], "random", pairs=pairs, labels=columns.get("labels"))
    if "answers" not in columns:
        return [own.label == own.gold for own in results]
    return [
        own.answer in ([own.pair[slice(*span)] for span in spans] or [""])
        for own, spans in zip(results, columns["answers"], strict=True)
    ]


def right_and_wrong(name, explainer, columns):
    """The texts that the model gets right, and the others, as far as there are any."""
    right = np.array(_are_right(explainer, in_model_order(name, explainer, columns)))
    parts = {"right": np.flatnonzero(right), "wrong": np.flatnonzero(~right)}
    return {part: data.select(columns, rows) for part, rows in parts.items() if len(rows)}


def about(explainer, columns):
    """The model, the sample's size, and the accuracy on it."""
    right = _are_right(explainer, columns)
    return {"model": _short(explainer.params.config.name), "texts": len(right), "accuracy": np.mean(right)}
