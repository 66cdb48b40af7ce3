"""The tables of reproduction.md."""

from collections import defaultdict
from importlib import import_module

from bench.common import RESULTS, recorded, table
from bench.papers.tables import PUBLISHED, step_text


def _results(paper):
    return recorded(RESULTS / "papers" / f"{paper}.json")


def paper_step(paper, name):
    return step_text(paper, name, _results(paper)[name])


def not_run():
    rows = []
    for paper in PUBLISHED:
        data_sets = defaultdict(list)
        for name in import_module(f"bench.papers.{paper}").EXPERIMENTS:
            if name not in _results(paper):
                data_set, _, kind = name.partition("/")
                data_sets[kind].append(data_set)
        kinds = [f"`{kind}` on {', '.join(names)}" for kind, names in data_sets.items()]
        rows.append((f"`python -m bench.papers.{paper}`", "; ".join(kinds)))
    return table(("Command", "Experiments that were not run"), rows)


TABLES = (paper_step, not_run)
