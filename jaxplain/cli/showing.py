"""The command `show`, which needs neither JAX nor the model."""

from itertools import islice
from types import SimpleNamespace

from rich.console import Console

from jaxplain.cli.inputs import check_apart
from jaxplain.errors import JaxplainError
from jaxplain.places import as_place
from jaxplain.records import ReportRecord
from jaxplain.views.saving import read_saved, save_explanations, save_report
from jaxplain.views.terminal import print_explanation, print_report


def show(given: SimpleNamespace) -> None:
    given.output = given.output and as_place(given.output)
    check_apart(given.path, given.output)
    saved, console = read_saved(given.path), Console(highlight=False)
    if not isinstance(saved, ReportRecord):
        records = islice(saved, given.limit)
        if given.output:
            save_explanations(records, given.output)
        for record in records:
            print_explanation(console, record)
    elif given.limit:
        raise JaxplainError(f"{given.path} is a report, and --limit is for explanations. Leave it out.")
    elif given.output:
        save_report(saved, given.output)
    else:
        print_report(console, saved)
