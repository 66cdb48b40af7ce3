"""From the file of --input to the arguments of an `Explainer`."""

from typing import Any

from jaxplain.basics.errors import JaxplainError, warn
from jaxplain.cli.inputs import Column, column, read_input, read_label_map
from jaxplain.cli.options import Explain, WithModel
from jaxplain.models.config import Config
from jaxplain.models.targets.labels import class_names, map_labels
from jaxplain.models.targets.task import task_of
from jaxplain.runtime.logit_requests import reranks
from jaxplain.tasks.table import pipeline_of


def read_corpus(given: WithModel, config: Config, wants_label: bool = False) -> Any:
    """One bad row must not cost a log the others' explanations. In a report it would shift the means."""
    kind = pipeline_of(config)
    writes = "response" in kind.takes
    wanted: dict[str, Any] = {
        "wants_pair": kind.needs_context,
        "wants_label": wants_label,
        "wants_response": writes,
    }
    examples = read_input(given, **wanted, _keeps_malformed=writes and isinstance(given, Explain))
    if reranks(config, is_pair=False) and given.pair_column != "none" and not column(examples, "pair"):
        raise JaxplainError(
            f"{config.name} is a reranker, and {given.source} has one text a row. Type the query, as in: jaxplain "
            'explain "Who won?" --input FILE. Or name the queries with --text-column and the passages with '
            "--pair-column."
        )
    return examples


def corpus_columns(given: WithModel, examples: Any) -> dict[str, Any]:
    context = ("documents", "documents") if "documents" in examples.filled else ("pairs", "pair")
    fields = dict([context], responses="response", tools="tools")
    others = {name: column(examples, field, given.limit) for name, field in fields.items()}
    return {"texts": Column(examples, "text", given.limit), **others}


def gold_columns(given: WithModel, examples: Any, config: Config, needed: bool = False) -> dict[str, Any]:
    """The labels are mapped over the whole input, since its first rows may not show how they count."""
    label_map, labels = read_label_map(given.label_map), examples and examples.labels
    asked = needed or label_map or given.label_column not in (None, "none")
    if label_map and not labels:
        raise JaxplainError(
            "There are no gold labels for --label-map. Name their column with --label-column."
        )
    if not labels or not (asked or task_of(config).gold == "gold"):
        return {}
    try:
        classes = map_labels(labels, class_names(config), label_map)
    except JaxplainError as error:
        if asked:
            raise
        warn(f"{error} Going on without gold labels.")
        return {}
    return {"labels": Column(examples, "label", given.limit), "label_map": classes}


def answer_columns(given: WithModel, examples: Any, config: Config) -> dict[str, Any]:
    has_answers = examples and task_of(config).gold == "answers"
    return {"answers": column(examples, "answers", given.limit)} if has_answers else {}
