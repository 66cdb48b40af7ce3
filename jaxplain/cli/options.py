"""The options that several commands share."""

from typing import Annotated, Any, Literal

import typer

from jaxplain.limits import LARGEST_COUNT, LARGEST_SEED, MOST_HOSTS

DEFAULT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
READING = (
    "text_column", "pair_column", "label_column", "input_format", "encoding", "delimiter", "quote",
    "header", "sheet", "config", "split",
)  # fmt: skip


def option(description: str, *names: str, panel: str | None = None, **settings: Any) -> Any:
    return typer.Option(*names, help=description, rich_help_panel=panel, **settings)


def _reading(description: str, *names: str) -> Any:
    return option(description, *names, panel="Reading the input")


def _running(description: str, *names: str, **settings: Any) -> Any:
    return option(description, *names, panel="Long runs", **settings)


INPUT = option("A file, a data set's name or folder, or - for standard input.", "--input", "-i")
Model = Annotated[str, option("A Hugging Face name or folder.", "--model", "-m")]
Revision = Annotated[str | None, option("The model's branch, tag or commit.")]
Methods = Annotated[
    list[str] | None,
    option(
        "NAME or NAME:option=value,...; repeats. See `jaxplain methods`.", "--method", show_default="gradsam"
    ),
]
Dtype = Annotated[Literal["float32", "bfloat16", "float64"], option("The inputs of matrix products.")]
Target = Annotated[
    str | None, option("The class to explain, by name or number, or gold.", show_default="the prediction")
]
Seed = Annotated[int, option("For everything random.", min=0, max=LARGEST_SEED)]
MaxLength = Annotated[int | None, option("In tokens.", min=1, show_default="the tokenizer's limit")]
Long = Annotated[Literal["cut", "window"], option("What to do with a longer text.")]
Limit = Annotated[int | None, option("Take only this many rows, from the top.", min=1, max=LARGEST_COUNT)]
Quiet = Annotated[bool, option("Show no progress or remarks; warnings stay.", "--quiet", "-q")]

TextColumn = Annotated[str | None, _reading("A name, or a number from 1.")]
PairColumn = Annotated[str | None, _reading("The second text or the context; or none.")]
LabelColumn = Annotated[str | None, _reading("The gold label; or none.")]
LabelMap = Annotated[str | None, _reading("Gold labels to the model's classes, as GOLD=CLASS,...")]
InputFormat = Annotated[str | None, _reading("In place of the file's extension.")]
Encoding = Annotated[str | None, _reading("Such as utf-8 or cp1252.")]
Delimiter = Annotated[str | None, _reading("Between a table's cells.")]
Quote = Annotated[str | None, _reading("Around a table's cells: double, single or none.")]
Header = Annotated[bool | None, _reading("Whether the first row names the columns.", "--header/--no-header")]
Sheet = Annotated[str | None, _reading("Of a workbook.")]
Config = Annotated[str | None, _reading("Of a data set.")]
Split = Annotated[str | None, _reading("Of a data set.")]

Resume = Annotated[bool, _running("Go on from where a stopped run with this --output ended.", "--resume")]
ChunkSize = Annotated[int | None, _running("Rows that each host works on between saves.", min=1)]
BatchTokens = Annotated[int | None, _running("The most tokens in a batch on each device.", min=1)]
SaveMemory = Annotated[bool, _running("Compute each block again in backward passes.", "--save-memory")]
Distributed = Annotated[
    bool, _running("Share the rows among hosts that all run this command.", "--distributed")
]
Coordinator = Annotated[
    str | None, _running("HOST:PORT of host 0, where JAX cannot find the cluster itself.")
]
Hosts = Annotated[
    int | None, _running("With --coordinator: how many hosts there are.", min=1, max=MOST_HOSTS)
]
HostIndex = Annotated[int | None, _running("With --coordinator: this host's number, from 0.", min=0)]


def output(description: str) -> Any:
    return option(description, "--output", "-o")


SavedFile = Annotated[str, typer.Argument(help="Explanations (.jsonl, .parquet) or a report (.json).")]
