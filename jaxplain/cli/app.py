"""The commands. What they do is imported late, so that --help is quick."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from jaxplain.basics.options import as_public, keyword_options
from jaxplain.basics.version import VERSION
from jaxplain.cli.options import (
    Booktabs,
    Evaluate,
    Explain,
    FindHeads,
    Finetune,
    FitAt2,
    Limit,
    Patch,
    Serve,
    TopWords,
    Wrong,
    option,
)
from jaxplain.cli.process import rare_collections, run

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _command(body: Callable[[Any], None]) -> None:
    """Add `body(given)` as a command, whose options are the fields of the dataclass that it takes."""
    options = body.__annotations__["given"]

    def command(**values: Any) -> None:
        body(options(**values))

    app.command()(as_public(command, body.__name__, body, keyword_options(options)))


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, show_version: Annotated[bool, option("Print the version.", "--version")] = False
) -> None:
    """Explain Transformer text models, and measure how faithful the explanations are."""
    if show_version:
        print(f"jaxplain {VERSION}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@_command
def explain(given: Explain) -> None:
    """Show which words drove each prediction."""
    from jaxplain.cli.explaining import explain_texts

    explain_texts(given)


@_command
def evaluate(given: Evaluate) -> None:
    """Measure how faithful methods are, beside a random floor."""
    from jaxplain.cli.explaining import evaluate_methods

    evaluate_methods(given)


@_command
def serve(given: Serve) -> None:
    """Serve a page for asking "what if", and a JSON API."""
    from jaxplain.cli.serving import serve_model

    serve_model(given)


@_command
def patch(given: Patch) -> None:
    """Find which heads, neurons or edges carry a prediction."""
    from jaxplain.cli.patching import patch_texts

    patch_texts(given)


@_command
def finetune(given: Finetune) -> None:
    """Train a classifier or a question-answering model from a base checkpoint."""
    from jaxplain.cli.training import train_model

    train_model(given)


@_command
def heads(given: FindHeads) -> None:
    """Find a model's positional and syntactic heads, for mask_lrp."""
    from jaxplain.cli.training import make_head_mask

    make_head_mask(given)


@_command
def at2(given: FitAt2) -> None:
    """Learn a language model's head weights, for the method at2."""
    from jaxplain.cli.explaining import learn_head_weights

    learn_head_weights(given)


@app.command()
def methods(
    name: Annotated[str | None, typer.Argument(help="One method or metric, to describe in full.")] = None,
) -> None:
    """List the methods and the metrics."""
    from jaxplain.cli.listing import list_methods

    list_methods(name)


@app.command()
def show(
    path: Annotated[str, typer.Argument(help="Explanations (.jsonl, .parquet) or a report (.json).")],
    output: Annotated[str | None, option("Convert to this file's format.", "--output", "-o")] = None,
    limit: Limit = None,
    wrong: Wrong = False,
    top_words: TopWords = None,
    booktabs: Booktabs = False,
) -> None:
    """Reopen saved results, without the model."""
    from jaxplain.cli.showing import show_saved

    show_saved(path, output, limit, wrong, top_words, booktabs)


def main() -> None:
    with rare_collections():
        run(app)
