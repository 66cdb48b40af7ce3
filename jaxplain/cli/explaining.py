"""The commands that run an `Explainer`: `explain`, `evaluate` and `at2`."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
from rich.console import Console

from jaxplain.basics.atomic import check_writable, owning, remove_leftovers
from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.places import as_place
from jaxplain.cli import backend
from jaxplain.cli.corpus import answer_columns, corpus_columns, gold_columns, read_corpus
from jaxplain.cli.inputs import Column, check_apart, column, read_input, read_text
from jaxplain.cli.options import Evaluate, Explain, FitAt2, WithExplainer, WithMethods
from jaxplain.cli.process import pytorch_hidden, say
from jaxplain.cli.showing import check_booktabs, show_explanations
from jaxplain.explainer.explainer import Explainer
from jaxplain.inputs.tables.examples import Examples
from jaxplain.metrics.registry import read_metrics
from jaxplain.models.config import Config
from jaxplain.models.targets.target import contrast
from jaxplain.models.targets.task import task_of
from jaxplain.results.saving import (
    IMAGES,
    PRINTED,
    check_explanations_path,
    check_report_path,
    save_report,
)
from jaxplain.results.views.printed import check_printable
from jaxplain.results.views.summaries import only_wrong
from jaxplain.results.views.terminal import print_report
from jaxplain.runtime.jobs.journal import checkpoint_beside
from jaxplain.runtime.jobs.saved_run import SavedRun
from jaxplain.runtime.programs import keeping_programs
from jaxplain.tasks.table import pipeline_of

_MOST_NAMED = 10  # malformed rows


class _Started(NamedTuple):
    explainer: Explainer
    arguments: dict[str, Any]  # that every command gives it
    output: Path | None
    shows: bool  # whether this host shows the result


@contextmanager
def _started(
    given: WithExplainer, check_output: Callable[[Path], Path], per_host: bool = False
) -> Iterator[_Started]:
    """Join the other hosts, hold the output against other runs, and load the model."""
    programs = backend.start(given.dtype)
    hosts, output = backend.join_hosts(given), as_place(given.output) if given.output else None
    if output and per_host:
        output = output.with_name(f"{output.stem}.host-{hosts.index}{output.suffix}")
    shows = per_host or hosts.index == 0
    for source in (given.source, *(getattr(given, "pair_file", None) or ())):
        check_apart(source, output)
    arguments = {
        name: getattr(given, name) for name in ("seed", "sources", "statements", "template", "max_new_tokens")
    }
    arguments |= {"rendered": given.rendered, "chat_options": _chat_options(given.chat_options)}
    arguments |= {"cite_roles": given.cite_roles or None}
    arguments |= {"checkpoint": output and checkpoint_beside(output), "resume": given.resume}
    arguments |= {"overwrite": given.overwrite}
    with ExitStack() as held:
        held.enter_context(keeping_programs(programs))

        def take_output() -> None:
            if output and shows:
                held.enter_context(owning(check_output(output)))

        hosts.together(take_output)
        with pytorch_hidden():
            explainer = Explainer(
                given.model,
                dtype=given.dtype,
                revision=given.revision,
                max_length=given.max_length,
                long=given.long,
                batch_tokens=given.batch_tokens,
                save_memory=given.save_memory,
                chunk_size=given.chunk_size,
                progress=hosts.index == 0 and not given.quiet,
                distributed=given.distributed,
                weight_dtype=given.weight_dtype,
                task=given.task,
            )
        explainer._pipeline.engine.is_reused = explainer.params.config.predicts_next_token
        yield _Started(explainer, arguments, output, shows)
    if per_host:
        hosts.gather(None)  # a host that left early would stop the others


def _chat_options(written: str | None) -> dict[str, Any] | None:
    try:
        options = None if written is None else json.loads(written)
    except ValueError:
        options = written
    if not isinstance(options, dict | None):
        raise JaxplainError(
            """Cannot read --chat-options. Write a JSON object, as in '{"enable_thinking": false}'."""
        )
    return options


def _asked(given: WithMethods) -> dict[str, Any]:
    if given.against is not None and given.target is None:
        raise JaxplainError("--against needs something to hold it against. Give --target too.")
    target: Any = given.target if given.against is None else contrast(given.target or "", given.against)
    return {"methods": given.methods or None, "target": target, "candidates": given.candidates or None}


def _typed(given: Explain, texts: list[str]) -> dict[str, Any]:
    if unused := given.reading().keys() - ({"encoding"} if given.pair_file else set()):
        raise JaxplainError(f"--{min(unused).replace('_', '-')} is for --input. Leave it out.")
    if given.pair and given.pair_file:
        raise JaxplainError("Both --pair and --pair-file give the second text. Keep one.")
    pairs = given.pair or [read_text(own, given.encoding) for own in given.pair_file or ()]
    count = len(pairs) if pairs and len(texts) == 1 else len(texts)
    if (responses := given.response or None) and len(responses) != count:
        raise JaxplainError(f"There are {count} texts and {len(responses)} responses. Give one each.")
    if len(pairs) not in (0, 1, count):
        raise JaxplainError(
            f"There are {len(texts)} texts and {len(pairs)} pairs. Give one each, or one for all."
        )
    if len(texts) == 1 and Path(texts[0]).suffix and os.path.isfile(texts[0]):  # noqa: PTH113
        raise JaxplainError(
            f"{texts[0]} is a file. To read it, put --input before it; to explain its name, run from another folder."
        )
    return {
        "texts": texts if len(texts) == count else texts * count,
        "pairs": (pairs if len(pairs) == count else pairs * count) or None,
        "responses": responses,
    }


def _passages(given: Explain, config: Config) -> Examples:
    """For a typed query."""
    if given.text_column and given.pair_column not in (None, "none"):
        raise JaxplainError("With a typed query, the input gives one column of passages. Name only that.")
    named = given.text_column or (None if given.pair_column == "none" else given.pair_column)
    columns = {"text_column": named, "pair_column": "none"} if named else {}
    examples = read_input(given, **columns, wants_response="response" in pipeline_of(config).takes)
    if column(examples, "pair") or not all(isinstance(own, str) for own in Column(examples, "text", 1)):
        raise JaxplainError(
            f"{given.source} has pairs or chats of its own. Leave out the typed query, or name the column of "
            "passages with --pair-column."
        )
    return examples


def explain_texts(given: Explain) -> None:
    if not (given.texts or given.source):
        raise JaxplainError('Give either texts or --input, as in: jaxplain explain "A fine film."')
    if given.source and len(given.texts or ()) > 1:
        raise JaxplainError(
            "With --input, a typed text is the query for each of its passages. Give one, in quotes."
        )
    if given.pair and given.source:
        raise JaxplainError("--pair goes with typed texts. With --input, use --pair-column.")
    if given.source and (given.pair_file or given.response):
        raise JaxplainError(
            "--pair-file and --response go with typed texts. With --input, name their columns."
        )
    if given.per_host and not (given.distributed and given.output):
        raise JaxplainError("--per-host writes a file for each host. Give --distributed and --output too.")
    asked: dict[str, Any] = _asked(given) | {"per_host": given.per_host}
    typed = _typed(given, given.texts) if given.texts and not given.source else None
    with _started(given, check_explanations_path, given.per_host) as (explainer, arguments, output, shows):
        config, given = explainer.params.config, replace(given, quiet=given.quiet or not shows)
        config = replace(config, labels=tuple(given.candidates or config.labels))
        examples = None if typed else _passages(given, config) if given.texts else read_corpus(given, config)
        texts = typed or corpus_columns(given, examples)
        if given.texts and not typed:
            texts |= {"texts": given.texts * len(texts["texts"]), "pairs": texts["texts"]}
        gold = gold_columns(given, examples, config, needed=given.target == "gold")
        count, suffix = len(texts["texts"]), output.suffix.lower() if output else None
        gold = answer_columns(given, examples, config) or gold
        if given.wrong and not any(gold.values()):
            raise JaxplainError(
                "--wrong needs gold labels or answers. Name their column with --label-column."
            )
        if suffix in PRINTED and not given.wrong:
            check_printable(count)
        request, faults = texts | gold | asked | arguments, dict[int, str]()
        if examples and not given.texts and "response" in pipeline_of(config).takes:
            request |= {"ids": column(examples, "id", given.limit), "faults": faults}
        results = explainer._in_chunks(request.pop("texts"), request.pop("methods"), request)
        if given.per_host:
            count = len(range(jax.process_index(), count, jax.process_count()))
        if not shows:
            deque(results.chunks, maxlen=0)
            return
        show_explanations(only_wrong(results) if given.wrong else results, output, given.top_words)
        if output:
            what = f"{count:,} explanation{'s' * (count != 1)}"
            _finish(given, output, arguments, f"the wrong ones of {what}" if given.wrong else what)
    if examples and faults:
        _name_faults(examples, faults)


def _name_faults(examples: Examples, faults: dict[int, str]) -> None:
    places = [f"{place}: {faults[row]}" for row, place in enumerate(examples._places()) if row in faults]
    for place in places[:_MOST_NAMED]:
        say(f"Error: {place}")
    raise JaxplainError(
        f"{len(faults):,} malformed row{'s' * (len(faults) > 1)} could not be explained. Each keeps its place, with "
        "the reason in `skipped`, and the other rows' results are kept."
    )


def evaluate_methods(given: Evaluate) -> None:
    asked = _asked(given)
    check_booktabs(given.booktabs, given.output)
    with _started(given, partial(check_report_path, booktabs=given.booktabs)) as (
        explainer,
        arguments,
        output,
        shows,
    ):
        config, given = explainer.params.config, replace(given, quiet=given.quiet or not shows)
        metrics = read_metrics(given.metrics or None, config).values()
        if output and output.suffix.lower() in IMAGES and not any(metric.curve() for metric in metrics):
            raise JaxplainError(
                "None of these metrics has a curve to plot. Choose another --output, such as a .json file."
            )
        needed = {metric.gold_column for metric in metrics} | ({"gold"} if given.target == "gold" else set())
        wants_label = bool(needed & {"gold", "answers"})
        examples = read_corpus(given, config, wants_label)
        if not given.metrics and task_of(config).gold == "answers":
            needed.add("answers")  # where the input has them, they get a metric of their own
        arguments |= gold_columns(given, examples, config, needed=True) if "gold" in needed else {}
        arguments |= {
            name: column(examples, name, given.limit) for name in {"answers", "rationales"} & needed
        }
        report = explainer.evaluate(
            **corpus_columns(given, examples),
            metrics=given.metrics or None,
            compare_to=given.compare_to,
            **asked,
            **arguments,
        )
        report.run |= {"input": given.source, **given.reading()}
        if given.limit:
            report.run["limit"] = given.limit
        if shows and output:
            save_report(report, output, given.booktabs)
            _finish(given, output, arguments, "the report")
        if shows:
            print_report(Console(highlight=False), report)


def learn_head_weights(given: FitAt2) -> None:
    def check_output(path: Path) -> Path:
        check_writable(path)
        return path

    with _started(given, check_output) as (explainer, arguments, output, shows):
        given = replace(given, quiet=given.quiet or not shows)
        explainer.fit_at2(
            **corpus_columns(given, read_corpus(given, explainer.params.config)), output=output, **arguments
        )
        if shows and output:
            _finish(given, output, arguments, "the head weights")


def _finish(given: WithExplainer, output: Path, arguments: dict[str, Any], what: str) -> None:
    SavedRun(arguments["checkpoint"]).end()
    remove_leftovers(output)
    if not given.quiet:
        say(f"Wrote {what} to {output}.")
