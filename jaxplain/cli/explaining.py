"""The commands `explain` and `evaluate`."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rich.console import Console

from jaxplain.atomic import owning, remove_leftovers
from jaxplain.cli import backend
from jaxplain.cli.inputs import Column, check_apart, column, read_input, read_label_map, reading_options
from jaxplain.cli.process import pytorch_hidden, say
from jaxplain.errors import JaxplainError, warn
from jaxplain.explainer import Explainer
from jaxplain.metrics.registry import read_metrics
from jaxplain.models.config import Config
from jaxplain.places import as_place
from jaxplain.records import Example
from jaxplain.runtime.journal import end_run
from jaxplain.runtime.labels import class_names, map_labels
from jaxplain.views.saving import (
    IMAGES,
    check_explanations_path,
    check_report_path,
    save_explanations,
    save_report,
)
from jaxplain.views.terminal import print_explanation, print_report


def _begin(
    given: SimpleNamespace, check_output: Callable[[Path], Path], held: ExitStack
) -> tuple[Explainer, dict[str, Any], bool]:
    """The explainer, the arguments that both commands give it, and whether this host shows the result."""
    backend.start(given.dtype)
    hosts = backend.join_hosts(given)
    given.quiet |= hosts.index > 0
    given.output = given.output and as_place(given.output)
    check_apart(given.source, given.output)

    def take_output() -> None:
        if given.output and hosts.index == 0:
            held.enter_context(owning(check_output(given.output)))

    hosts.together(take_output)
    settings = (
        "dtype",
        "revision",
        "max_length",
        "long",
        "batch_tokens",
        "save_memory",
        "chunk_size",
        "distributed",
    )
    with pytorch_hidden():
        explainer = Explainer(
            given.model, progress=not given.quiet, **{name: getattr(given, name) for name in settings}
        )
    arguments = {
        "methods": given.methods or ["gradsam"],
        "target": _target(given.target, explainer.params.config),
        "seed": given.seed,
        "checkpoint": given.output and given.output.with_name(f"{given.output.name}.partial"),
        "resume": given.resume,
    }
    return explainer, arguments, hosts.index == 0


def _target(written: str | None, config: Config) -> Any:
    if written is None or not config.answers_questions:
        return written
    try:
        return [int(place) for place in written.split(",")]
    except ValueError:
        raise JaxplainError(
            f"The target {written!r} is no span. Give token positions, as START,END."
        ) from None


def _gold(given: SimpleNamespace, examples: Any, config: Config, needed: bool) -> dict[str, Any]:
    """The labels are mapped over the whole input, since its first rows may not show how they count."""
    label_map, labels = read_label_map(given.label_map), column(examples, "label")
    asked = needed or label_map or given.label_column not in (None, "none")
    if label_map and labels is None:
        raise JaxplainError(
            "There are no gold labels for --label-map. Name their column with --label-column."
        )
    if labels is None or not (asked or config.task == "classification"):
        return {}
    try:
        classes = map_labels(labels, class_names(config), label_map)
    except JaxplainError as error:
        if asked:
            raise
        warn(f"{error} Going on without gold labels.")
        return {}
    return {"labels": Column(examples, "label", given.limit), "label_map": classes}


def _typed_examples(given: SimpleNamespace) -> list[Example]:
    if unused := reading_options(given):
        raise JaxplainError(f"--{min(unused).replace('_', '-')} is for --input. Leave it out.")
    pairs = given.pair or [None]
    if len(pairs) not in (1, len(given.texts)):
        raise JaxplainError(
            f"There are {len(given.texts)} texts and {len(pairs)} pairs. Give one each, or one for all."
        )
    if len(given.texts) == 1 and Path(given.texts[0]).suffix and os.path.isfile(given.texts[0]):  # noqa: PTH113
        warn(f"{given.texts[0]} is explained as a text. To read that file, put --input before it.")
    return [Example(text=text, pair=pairs[row % len(pairs)]) for row, text in enumerate(given.texts)]


def explain(given: SimpleNamespace) -> None:
    with ExitStack() as held:
        _explain(given, held)


def evaluate(given: SimpleNamespace) -> None:
    with ExitStack() as held:
        _evaluate(given, held)


def _explain(given: SimpleNamespace, held: ExitStack) -> None:
    if bool(given.texts) == bool(given.source):
        raise JaxplainError('Give either texts or --input, as in: jaxplain explain "A fine film."')
    if given.pair and given.source:
        raise JaxplainError("--pair goes with typed texts. With --input, use --pair-column.")
    typed = _typed_examples(given) if given.texts else None
    explainer, arguments, shows = _begin(given, check_explanations_path, held)
    config = explainer.params.config
    examples = typed or read_input(given, wants_pair=config.answers_questions)
    texts = Column(examples, "text", given.limit)
    gold = _gold(given, examples, config, needed=given.target == "gold")
    results = explainer.iter_explain(texts, pairs=column(examples, "pair", given.limit), **gold, **arguments)
    if not shows:
        deque(results, maxlen=0)
    elif given.output:
        save_explanations(results, given.output)
        _finish(given, arguments, f"{len(texts):,} explanation{'s' * (len(texts) != 1)}")
    else:
        console = Console(highlight=False)
        for result in results:
            print_explanation(console, result)


def _evaluate(given: SimpleNamespace, held: ExitStack) -> None:
    explainer, arguments, shows = _begin(given, check_report_path, held)
    config = explainer.params.config
    metrics = given.metrics or None
    measures = read_metrics(metrics, config).values()
    is_plot = given.output and given.output.suffix.lower() in IMAGES
    if is_plot and not any(measure.metric.curve(measure.options) for measure in measures):
        raise JaxplainError(
            "None of these metrics has a curve to plot. Choose another --output, such as a .json file."
        )
    needed = {measure.gold_column for measure in measures} | ({"gold"} if given.target == "gold" else set())
    examples = read_input(
        given, wants_pair=config.answers_questions, wants_label=bool(needed & {"gold", "answers"})
    )
    columns: dict[str, Any] = {
        name: column(examples, name, given.limit) for name in ("answers", "rationales") if name in needed
    }
    report = explainer.evaluate(
        Column(examples, "text", given.limit),
        metrics=metrics,
        pairs=column(examples, "pair", given.limit),
        **(_gold(given, examples, config, needed=True) if "gold" in needed else {}),
        **columns,
        **arguments,
    )
    report.run |= {"input": given.source, **reading_options(given)} | (
        {"limit": given.limit} if given.limit else {}
    )
    if shows and given.output:
        save_report(report, given.output)
        _finish(given, arguments, "the report")
    if shows:
        print_report(Console(highlight=False), report)


def _finish(given: SimpleNamespace, arguments: dict[str, Any], what: str) -> None:
    end_run(arguments["checkpoint"])
    remove_leftovers(given.output)
    if not given.quiet:
        say(f"Wrote {what} to {given.output}.")
