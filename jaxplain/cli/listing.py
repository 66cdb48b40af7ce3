"""The command `methods`."""

import inspect
from types import SimpleNamespace
from typing import Literal, get_args, get_origin

from rich import box
from rich.console import Console
from rich.table import Table

from jaxplain.errors import check_choice
from jaxplain.methods.registry import all_methods
from jaxplain.metrics.registry import all_metrics


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _table(*headings: str) -> Table:
    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.columns[0].no_wrap = True
    return table


def methods(given: SimpleNamespace) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if given.name is None:
        table = _table("method", "cost", "what it scores")
        for name, method in all_methods().items():
            table.add_row(name, method.cost, method.summary)
        console.print(
            table, "\nF is a forward pass, B a backward pass, R a relevance pass, N the number of tokens.\n"
        )
        table = _table("metric", "better", "what it measures")
        for name, metric in all_metrics().items():
            table.add_row(
                name, "higher" if metric.higher_is_better else "lower", metric.description.partition(". ")[0]
            )
        console.print(table, "\n`jaxplain methods NAME` lists the options.")
        return
    entries = all_methods() | all_metrics()
    check_choice("method or metric", given.name, entries)
    console.print(f"{given.name}\n\n{inspect.getdoc(entries[given.name].formula)}\n")
    table = _table("option", "default", "choices")
    for name, option in entries[given.name].options.items():
        table.add_row(name, str(option.default).lower(), ", ".join(_choices(option.annotation)))
    console.print(table)
