"""Each command's options, as a dataclass that inherits the groups which it shares with others."""

from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

import typer

from jaxplain.basics.limits import LARGEST_COUNT, LARGEST_SEED, MOST_HOSTS, MOST_TOKENS
from jaxplain.basics.options import keyword_options

DEFAULT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_INPUT = "A file, a data set's name or folder, or - for standard input."
_TYPED = "NAME or NAME:option=value,...; repeats."


def option(description: str, *names: str, panel: str | None = None, **settings: Any) -> Any:
    return typer.Option(*names, help=description, rich_help_panel=panel, **settings)


_reading = partial(option, panel="Reading the input")
_running = partial(option, panel="Long runs")
_writing = partial(option, panel="Models that write")
_ablation = partial(option, panel="Ablations")
Limit = Annotated[int | None, option("Take only this many rows, from the top.", min=1, max=LARGEST_COUNT)]
Wrong = Annotated[bool, option("Keep only the texts whose prediction is wrong.", "--wrong")]
TopWords = Annotated[
    int | None,
    option("Print this many words that drive each class, in place of heat maps.", min=1, max=LARGEST_COUNT),
]
Methods = Annotated[
    list[str] | None, option(f"{_TYPED} See `jaxplain methods`.", "--method", show_default="the task's own")
]
Booktabs = Annotated[bool, option("Give a LaTeX table the rules of booktabs.", "--booktabs")]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Keywords of `read_examples`."""

    text_column: Annotated[str | None, _reading("A name, or a number from 1.")] = None
    input_format: Annotated[str | None, _reading("In place of the file's extension.")] = None
    encoding: Annotated[str | None, _reading("Such as utf-8 or cp1252.")] = None
    delimiter: Annotated[str | None, _reading("Between a table's cells.")] = None
    quote: Annotated[str | None, _reading("Around a table's cells: double, single or none.")] = None
    header: Annotated[bool | None, _reading("Whether the first row names the columns.")] = None
    sheet: Annotated[str | None, _reading("Of a workbook.")] = None
    config: Annotated[str | None, _reading("Of a data set.")] = None
    split: Annotated[str | None, _reading("Of a data set.")] = None

    def reading(self) -> dict[str, Any]:
        names = [*keyword_options(Reading), "pair_column", "label_column", "response_column"]
        return {name: value for name, value in vars(self).items() if name in names and value is not None}


@dataclass(frozen=True, kw_only=True)
class OnCorpus(Reading):
    model: Annotated[str, option("A Hugging Face name or folder.", "--model", "-m")] = DEFAULT_MODEL
    source: Annotated[str | None, option(_INPUT, "--input", "-i")]
    revision: Annotated[str | None, option("The model's branch, tag or commit.")] = None
    seed: Annotated[int, option("For everything random.", min=0, max=LARGEST_SEED)] = 0
    limit: Limit = None
    quiet: Annotated[bool, option("Show no progress or remarks; warnings stay.", "--quiet", "-q")] = False


@dataclass(frozen=True, kw_only=True)
class WithModel(OnCorpus):
    dtype: Annotated[Literal["float32", "bfloat16", "float64"], option("The inputs of matrix products.")] = (
        "float32"
    )
    max_length: Annotated[
        int | None,
        option("In tokens.", min=1, show_default="the tokenizer's limit; a reader's windows have 384"),
    ] = None
    pair_column: Annotated[str | None, _reading("The second text or the context; or none.")] = None
    label_column: Annotated[str | None, _reading("The gold label; or none.")] = None
    label_map: Annotated[str | None, _reading("Gold labels to the model's classes, as GOLD=CLASS,...")] = None


@dataclass(frozen=True, kw_only=True)
class LongRun(WithModel):
    output: str | None  # each command describes its own
    resume: Annotated[
        bool, _running("Go on from a stopped run, as the same command does by itself.", "--resume")
    ] = False
    overwrite: Annotated[
        bool, _running("Discard another run's saved work, or a model, at this --output.", "--overwrite")
    ] = False


@dataclass(frozen=True, kw_only=True)
class Loading(WithModel):
    task: Annotated[str | None, option("What the model predicts.", show_default="as its checkpoint says")] = (
        None
    )
    long: Annotated[
        Literal["cut", "window"] | None,
        option("What to do with a longer text.", show_default="window for entities and answers, else cut"),
    ] = None
    response_column: Annotated[str | None, _writing("Of --input: responses made elsewhere; or none.")] = None
    save_memory: Annotated[
        bool, _running("Compute each block again in backward passes.", "--save-memory")
    ] = False
    weight_dtype: Annotated[
        Literal["bfloat16", "int8"] | None, _running("Keep each weight in two bytes, or in one.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class WithExplainer(LongRun, Loading):
    sources: Annotated[
        Literal["word", "sentence", "paragraph", "document"] | None,
        option("Also score these parts of the context or text."),
    ] = None
    statements: Annotated[
        Literal["token", "word", "sentence", "paragraph"] | None,
        _writing("The parts of a response that are explained.", show_default="sentence"),
    ] = None
    template: Annotated[
        str | None,
        option("A user's turn, with {text} and {pair} in it; or with --candidate a hypothesis, with {}."),
    ] = None
    max_new_tokens: Annotated[int | None, _writing("In a generated response.", min=1, show_default="256")] = (
        None
    )
    chat_options: Annotated[
        str | None, _writing("For the chat template, as JSON, such as '{\"enable_thinking\": false}'.")
    ] = None
    cite_roles: Annotated[
        list[str] | None,
        _writing("Also cite the messages of this role, such as system; repeats.", "--cite-role"),
    ] = None
    rendered: Annotated[bool, _writing("The texts have been through the chat template.", "--rendered")] = (
        False
    )
    chunk_size: Annotated[int | None, _running("Rows that each host works on between saves.", min=1)] = None
    batch_tokens: Annotated[int | None, _running("The most tokens in a batch on each device.", min=1)] = None
    distributed: Annotated[
        bool, _running("Share the rows among hosts that all run this command.", "--distributed")
    ] = False
    coordinator: Annotated[
        str | None, _running("HOST:PORT of host 0, where JAX cannot find the cluster itself.")
    ] = None
    hosts: Annotated[
        int | None, _running("With --coordinator: how many hosts there are.", min=1, max=MOST_HOSTS)
    ] = None
    host_index: Annotated[int | None, _running("With --coordinator: this host's number, from 0.", min=0)] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class WithMethods(WithExplainer):
    methods: Methods = None
    target: Annotated[
        str | None,
        option(
            "A class by name or number, gold or all; or words of a response.", show_default="the prediction"
        ),
    ] = None
    candidates: Annotated[
        list[str] | None, option("A label for an NLI model to choose from; repeats.", "--candidate")
    ] = None
    against: Annotated[str | None, option("Explain why --target and not this class or word.")] = None


@dataclass(frozen=True, kw_only=True)
class FitAt2(WithExplainer):
    model: Annotated[str, option("A language model's name or folder.", "--model", "-m")] = field()
    source: Annotated[str, option("Questions with their contexts.", "--input", "-i")]
    output: Annotated[str, option("The .json file for the head weights.", "--output", "-o")]


@dataclass(frozen=True, kw_only=True)
class Explain(WithMethods):
    texts: Annotated[
        list[str] | None,
        typer.Argument(help="Texts or questions, each in quotes; with --input, one query for its passages."),
    ] = None
    source: Annotated[str | None, option(_INPUT, "--input", "-i")] = None
    output: Annotated[
        str | None,
        option("A .jsonl, .parquet, .csv, .html, .png, .svg, .pdf or .tex file.", "--output", "-o"),
    ] = None
    wrong: Wrong = False
    top_words: TopWords = None
    pair: Annotated[
        list[str] | None,
        option("A second text or a context: one for each text, one for all, or many for one text."),
    ] = None
    pair_file: Annotated[
        list[str] | None, option("As --pair, from a text file, or - for standard input.")
    ] = None
    response: Annotated[
        list[str] | None, _writing("Explain this in place of the model's own; one for each text.")
    ] = None
    per_host: Annotated[
        bool, _running("With --distributed: each host writes its own rows to its own file.", "--per-host")
    ] = False


@dataclass(frozen=True, kw_only=True)
class Evaluate(WithMethods):
    output: Annotated[
        str | None, option("A .json, .csv, .md, .tex, .html, .png, .svg or .pdf file.", "--output", "-o")
    ] = None
    metrics: Annotated[
        list[str] | None,
        option(_TYPED, "--metric", show_default="aopc or top_k_drop, by the task"),
    ] = None
    compare_to: Annotated[str | None, option("Test every other method against this one.")] = None
    booktabs: Booktabs = False


@dataclass(frozen=True, kw_only=True)
class Serve(Loading):
    source: Annotated[
        str | None, option("Explain this file or data set, and open on it.", "--input", "-i")
    ] = None
    methods: Methods = None
    host: Annotated[str, option("The address to listen on. Any but loopback needs a token.")] = "127.0.0.1"
    port: Annotated[int, option("Or 0 for any free one.", min=0, max=65535)] = 8000
    token: Annotated[str | None, option("A secret that every client must send.", envvar="JAXPLAIN_TOKEN")] = (
        None
    )
    max_tokens: Annotated[
        int, option("The most in a request, with its response.", min=1, max=MOST_TOKENS)
    ] = 1024


@dataclass(frozen=True, kw_only=True)
class Finetune(LongRun):
    model: Annotated[str, option("The base checkpoint's name or folder.", "--model", "-m")] = field()
    output: Annotated[str, option("The folder for the trained model.", "--output", "-o")]
    validation: Annotated[str | None, option("Data on which to pick the best epoch.")] = None
    validation_split: Annotated[str | None, option("The split of --validation, or else of --input.")] = None
    label_names: Annotated[str | None, option("The classes' names in order, with commas between.")] = None
    one_logit: Annotated[
        bool, option("For two classes: train one logit, that of the second.", "--one-logit")
    ] = False
    epochs: Annotated[int, option("Passes over the data.", min=1)] = 3
    batch_size: Annotated[int, option("Texts in a step, on average.", min=1)] = 32
    accumulate: Annotated[int, option("Compute each step in this many parts, to save memory.", min=1)] = 1
    learning_rate: Annotated[float, option("At its peak.")] = 3e-5
    warmup: Annotated[float, option("The share of steps over which the rate rises.")] = 0.1
    weight_decay: Annotated[float, option("Of AdamW.")] = 0.01
    max_gradient_norm: Annotated[float, option("Larger gradients are scaled down.")] = 1.0
    freeze: Annotated[int | None, option("Keep the embeddings and this many blocks as they are.", min=0)] = (
        None
    )
    avoid: Annotated[list[str] | None, option("Keep attribution off this word's tokens; repeats.")] = None
    match_rationales: Annotated[
        bool, option("Keep attribution on the input's rationales.", "--match-rationales")
    ] = False
    penalty_method: Annotated[str | None, option("Whose scores are penalised.", show_default="gradsam")] = (
        None
    )
    penalty_weight: Annotated[float | None, option("Of the penalty in the loss.", show_default="1")] = None
    checkpoint_every: Annotated[int, _running("Steps between checkpoints.", min=1)] = 200


@dataclass(frozen=True, kw_only=True)
class FindHeads(OnCorpus):
    source: Annotated[str, option("A CoNLL-U file; or texts, for spaCy to parse.", "--input", "-i")]
    output: Annotated[str, option("The .json file for the mask.", "--output", "-o")]
    xi_pos: Annotated[
        float, option("How often a positional head's strongest attention lies at one offset.")
    ] = 0.8
    xi_synt: Annotated[float, option("The lead over a fixed distance that makes a head syntactic.")] = 0.1
    thresholds: Annotated[
        str | None, option("Accuracies to beat in place of that lead, as nsubj=0.46,obj=0.43.")
    ] = None
    include_self: Annotated[bool, option("Whether offset 0 counts.")] = True
    spacy_model: Annotated[str, option("The pipeline that parses texts.")] = "en_core_web_sm"
    only: Annotated[Literal["positional", "syntactic"] | None, _ablation("Keep one kind of head.")] = None
    shuffle: Annotated[bool, _ablation("Keep as many heads, at random.", "--random")] = False
    corrupt: Annotated[float, _ablation("Let this share of the masked heads back in.", min=0, max=1)] = 0


@dataclass(frozen=True, kw_only=True)
class Patch:
    texts: Annotated[list[str], typer.Argument(help="Texts, each in quotes.")]
    against: Annotated[
        list[str],
        option("The text that a patch comes from, for each; or zero or mean. A rival class is --foil."),
    ]
    model: Annotated[str, option("A Hugging Face name or folder.", "--model", "-m")] = DEFAULT_MODEL
    target: Annotated[list[str] | None, option("A class or a next word: one, or one for each text.")] = None
    foil: Annotated[list[str] | None, option("A class or word whose logit is taken from the target's.")] = (
        None
    )
    of: Annotated[Literal["heads", "neurons", "residual", "edges"], option("The parts to patch.")] = "heads"
    method: Annotated[
        Literal["gradient", "integrated", "lrp", "exact"] | None,
        option("How. The default is exact, and gradient for neurons and edges."),
    ] = None
    top: Annotated[int, option("How many parts to print, or to save as a circuit.", min=1)] = 10
    output: Annotated[
        str | None, option("A .png, .svg or .pdf figure, or a .json file for the circuit.", "--output", "-o")
    ] = None
