"""What the scripts share: their options, and results that are saved as they come."""

import argparse
import warnings
from pathlib import Path

from bench.common import RESULTS, machine, record, recorded
from bench.papers.experiment import BERT, LONGEST_TEXT, Experiment, short_name
from bench.papers.tables import step_text

FIGURES = Path(__file__).parents[2] / "docs" / "papers"
_SHAPE_RESULTS = ("checkpoint", "train", "base", "epochs", "training_texts", "auxiliary_texts", "texts")
_SHAPE_RESULTS += ("seed", "dtype")


def _parser(description, names):
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("names", nargs="*", help=f"data sets, or experiments of {', '.join(names)}; all by default")
    add("--data", type=Path, help="a folder laid out as in bench/papers/data.py; without it, the Hub")
    add("--checkpoint", action="append", default=[], metavar="NAME=MODEL", help="such as sst2=FOLDER")
    add("--train", action="store_true", help="fine-tune a classifier even where the paper names a checkpoint")
    add("--base", help="what to fine-tune, in place of the paper's base")
    add("--epochs", type=int, default=3, help="of fine-tuning; 3 by default")
    add("--texts", type=int, help="how many to judge; by default as many as the paper does")
    add("--training-texts", type=int, help="by default all")
    add(
        "--auxiliary-texts", type=int, help="how many of those FRESH's classifiers learn from; by default all"
    )
    add("--seed", type=int, default=0, help="of samples and training")
    add("--dtype", default="float32", help="or bfloat16")
    add("--work", type=Path, default=Path("build/papers"), help="for models and runs; %(default)s")
    add("--output", type=Path, default=RESULTS / "papers", help="for results; bench/results/papers")
    add("--figures", type=Path, default=FIGURES, help="for figures; docs/papers")
    return parser


def _flags(parser, given):
    """Those that shape results, without this machine's paths."""
    flags = ["--data DATA"] if given.data else []
    for name in _SHAPE_RESULTS:
        if (value := getattr(given, name)) != parser.get_default(name):
            for own in value if isinstance(value, list) else [value]:
                key, equals, model = str(own).rpartition("=")
                shown = "" if own is True else f" {key}{equals}{short_name(model)}"
                flags.append(f"--{name.replace('_', '-')}{shown}")
    return flags


def _chosen(parser, names, wanted):
    if unknown := set(wanted) - {*names, *(name.partition("/")[0] for name in names)}:
        parser.error(f"no data set or experiment {min(unknown)}")
    return [name for name in names if not wanted or name in wanted or name.partition("/")[0] in wanted]


def run_study(paper, description, experiments, arguments, base=BERT, checkpoints=None, longest=LONGEST_TEXT):
    """Each chosen function of `experiments`, unless the output already holds its result."""
    parser = _parser(description, experiments)
    given = parser.parse_args(arguments)
    if not all("=" in entry for entry in given.checkpoint):
        parser.error("write --checkpoint NAME=MODEL, where NAME is a data set such as sst2, or an experiment")
    named = {key: own for key, own in (checkpoints or {}).items() if not given.train or "squad" in key}
    named |= dict(entry.split("=", 1) for entry in given.checkpoint)
    for folder in (given.work, given.output, given.figures):
        folder.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "A text past|.*cut to")
    path = given.output / f"{paper}.json"
    for name in _chosen(parser, experiments, given.names):
        command = " ".join([f"python -m bench.papers.{paper}", name, *_flags(parser, given)])
        if (saved := recorded(path).get(name)) is None:
            found = experiments[name](
                Experiment(paper, name, command, given, given.base or base, named, longest)
            )
            record(path, name, found | {"command": command, "machine": machine()})
        elif saved["command"] != command:
            raise SystemExit(f"{path} is from `{saved['command']}`. Use that, or another --output.")
        print(step_text(paper, name, recorded(path)[name]))
