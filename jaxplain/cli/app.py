"""The commands and their options. What they do is imported late, so that --help is quick."""

from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, Any, Literal

import typer

from jaxplain.cli import options as o
from jaxplain.cli.process import run
from jaxplain.version import VERSION

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _do(module: str, command: str, given: dict[str, Any]) -> None:
    getattr(import_module(f"jaxplain.cli.{module}"), command)(SimpleNamespace(**given))


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, show_version: Annotated[bool, o.option("Print the version.", "--version")] = False
) -> None:
    """Explain Transformer text models, and measure how faithful the explanations are."""
    if show_version:
        print(f"jaxplain {VERSION}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
def explain(
    texts: Annotated[list[str] | None, typer.Argument(help="Texts or questions, each in quotes.")] = None,
    source: Annotated[str | None, o.INPUT] = None,
    pair: Annotated[
        list[str] | None, o.option("A second text or a context: one for each text, or one for all.")
    ] = None,
    model: o.Model = o.DEFAULT_MODEL,
    methods: o.Methods = None,
    output: Annotated[str | None, o.output("A .jsonl, .parquet, .csv or .html file.")] = None,
    target: o.Target = None,
    dtype: o.Dtype = "float32",
    long: o.Long = "cut",
    max_length: o.MaxLength = None,
    revision: o.Revision = None,
    seed: o.Seed = 0,
    limit: o.Limit = None,
    quiet: o.Quiet = False,
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    label_column: o.LabelColumn = None,
    input_format: o.InputFormat = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    quote: o.Quote = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    config: o.Config = None,
    split: o.Split = None,
    label_map: o.LabelMap = None,
    resume: o.Resume = False,
    chunk_size: o.ChunkSize = None,
    batch_tokens: o.BatchTokens = None,
    save_memory: o.SaveMemory = False,
    distributed: o.Distributed = False,
    coordinator: o.Coordinator = None,
    hosts: o.Hosts = None,
    host_index: o.HostIndex = None,
) -> None:
    """Show which words drove each prediction."""
    _do("explaining", "explain", locals())


@app.command()
def evaluate(
    source: Annotated[str, o.INPUT],
    model: o.Model = o.DEFAULT_MODEL,
    methods: o.Methods = None,
    metrics: Annotated[
        list[str] | None,
        o.option(
            "NAME or NAME:option=value,...; repeats.", "--metric", show_default="aopc, or precision_at_k"
        ),
    ] = None,
    output: Annotated[
        str | None, o.output("A .json, .csv, .md, .tex, .html, .png, .svg or .pdf file.")
    ] = None,
    target: o.Target = None,
    dtype: o.Dtype = "float32",
    long: o.Long = "cut",
    max_length: o.MaxLength = None,
    revision: o.Revision = None,
    seed: o.Seed = 0,
    limit: o.Limit = None,
    quiet: o.Quiet = False,
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    label_column: o.LabelColumn = None,
    input_format: o.InputFormat = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    quote: o.Quote = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    config: o.Config = None,
    split: o.Split = None,
    label_map: o.LabelMap = None,
    resume: o.Resume = False,
    chunk_size: o.ChunkSize = None,
    batch_tokens: o.BatchTokens = None,
    save_memory: o.SaveMemory = False,
    distributed: o.Distributed = False,
    coordinator: o.Coordinator = None,
    hosts: o.Hosts = None,
    host_index: o.HostIndex = None,
) -> None:
    """Measure how faithful methods are, beside a random floor."""
    _do("explaining", "evaluate", locals())


@app.command()
def finetune(
    model: Annotated[str, o.option("The base checkpoint's name or folder.", "--model", "-m")],
    source: Annotated[str, o.INPUT],
    output: Annotated[str, o.output("The folder for the trained model.")],
    validation: Annotated[str | None, o.option("Data on which to pick the best epoch.")] = None,
    validation_split: Annotated[
        str | None, o.option("The split of --validation, or else of --input.")
    ] = None,
    label_names: Annotated[str | None, o.option("The classes' names in order, with commas between.")] = None,
    epochs: Annotated[int, o.option("Passes over the data.", min=1)] = 3,
    batch_size: Annotated[int, o.option("Texts in a step, on average.", min=1)] = 32,
    accumulate: Annotated[int, o.option("Compute each step in this many parts, to save memory.", min=1)] = 1,
    learning_rate: Annotated[float, o.option("At its peak.")] = 3e-5,
    warmup: Annotated[float, o.option("The share of steps over which the rate rises.")] = 0.1,
    weight_decay: Annotated[float, o.option("Of AdamW.")] = 0.01,
    max_gradient_norm: Annotated[float, o.option("Larger gradients are scaled down.")] = 1.0,
    avoid: Annotated[list[str] | None, o.option("Keep attribution off this word's tokens; repeats.")] = None,
    match_rationales: Annotated[
        bool, o.option("Keep attribution on the input's rationales.", "--match-rationales")
    ] = False,
    penalty_method: Annotated[
        str | None, o.option("Whose scores are penalised.", show_default="gradsam")
    ] = None,
    penalty_weight: Annotated[float | None, o.option("Of the penalty in the loss.", show_default="1")] = None,
    max_length: o.MaxLength = None,
    revision: o.Revision = None,
    dtype: o.Dtype = "float32",
    seed: o.Seed = 0,
    limit: o.Limit = None,
    quiet: o.Quiet = False,
    resume: o.Resume = False,
    checkpoint_every: Annotated[int, o.option("Steps between checkpoints.", panel="Long runs", min=1)] = 200,
    text_column: o.TextColumn = None,
    pair_column: o.PairColumn = None,
    label_column: o.LabelColumn = None,
    input_format: o.InputFormat = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    quote: o.Quote = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    config: o.Config = None,
    split: o.Split = None,
    label_map: o.LabelMap = None,
) -> None:
    """Train a classifier or a question-answering model from a base checkpoint."""
    _do("training", "finetune", locals())


@app.command()
def heads(
    source: Annotated[str, o.option("A CoNLL-U file; or texts, for spaCy to parse.", "--input", "-i")],
    output: Annotated[str, o.output("The .json file for the mask.")],
    model: o.Model = o.DEFAULT_MODEL,
    revision: o.Revision = None,
    xi_pos: Annotated[
        float, o.option("How often a positional head's strongest attention lies at one offset.")
    ] = 0.8,
    xi_synt: Annotated[float, o.option("The lead over a fixed distance that makes a head syntactic.")] = 0.1,
    include_self: Annotated[bool, o.option("Whether offset 0 counts.")] = True,
    only: Annotated[
        Literal["positional", "syntactic"] | None, o.option("Keep one kind of head.", panel="Ablations")
    ] = None,
    shuffle: Annotated[
        bool, o.option("Keep as many heads, at random.", "--random", panel="Ablations")
    ] = False,
    corrupt: Annotated[
        float, o.option("Let this share of the masked heads back in.", panel="Ablations", min=0, max=1)
    ] = 0,
    seed: o.Seed = 0,
    spacy_model: Annotated[str, o.option("The pipeline that parses texts.")] = "en_core_web_sm",
    limit: o.Limit = None,
    quiet: o.Quiet = False,
    text_column: o.TextColumn = None,
    input_format: o.InputFormat = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    quote: o.Quote = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
    config: o.Config = None,
    split: o.Split = None,
) -> None:
    """Find a model's positional and syntactic heads, for mask_lrp."""
    _do("training", "heads", locals())


@app.command()
def methods(
    name: Annotated[str | None, typer.Argument(help="One method or metric, to describe in full.")] = None,
) -> None:
    """List the methods and the metrics."""
    _do("listing", "methods", locals())


@app.command()
def show(
    path: o.SavedFile,
    output: Annotated[str | None, o.output("Convert to this file's format.")] = None,
    limit: o.Limit = None,
) -> None:
    """Reopen saved results, without the model."""
    _do("showing", "show", locals())


def main() -> None:
    run(app)
