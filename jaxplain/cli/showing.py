"""The command `show`, which needs neither JAX nor the model."""

from itertools import islice

from rich.console import Console

from jaxplain.cli.inputs import check_apart
from jaxplain.errors import JaxplainError
from jaxplain.places import as_place
from jaxplain.records import ReportRecord
from jaxplain.views.saving import read_saved, save_explanations, save_report
from jaxplain.views.terminal import print_explanation, print_report


def show_saved(path: str, converted: str | None, limit: int | None) -> None:
    output = as_place(converted) if converted else None
    check_apart(path, output)
    saved, console = read_saved(path), Console(highlight=False)
    if not isinstance(saved, ReportRecord):
        records = islice(saved, limit)
        if output:
            save_explanations(records, output)
        for record in records:
            print_explanation(console, record)
    elif limit:
        raise JaxplainError(f"{path} is a report, and --limit is for explanations. Leave it out.")
    elif output:
        save_report(saved, output)
    else:
        print_report(console, saved)
