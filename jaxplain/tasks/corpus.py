"""A user's texts and what goes with them, checked and lined up."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import zip_longest
from numbers import Integral
from typing import Any

import numpy as np

from jaxplain.basics.errors import JaxplainError, check_count
from jaxplain.basics.limits import MOST_TOKENS
from jaxplain.inputs.rows import Item, Malformed
from jaxplain.inputs.text.items import check_texts, is_chat, one_with_many
from jaxplain.inputs.text.prompts import read_template
from jaxplain.inputs.text.spans import read_spans
from jaxplain.models.config import Config
from jaxplain.models.targets.labels import class_names, map_labels
from jaxplain.models.targets.target import At, Contrast
from jaxplain.models.targets.target_function import LogitFunction
from jaxplain.tasks.pipeline import Pipeline

_FIELDS = {
    "pairs": "pair",
    "responses": "response",
    "labels": "gold",
    "ids": "id",
}  # of an item, where a request has another name
MAY_BE_SHARED = (
    "sources",
    "statements",
    "template",
    "max_new_tokens",
    "chat_options",
    "rendered",
    "cite_roles",
)  # by all texts
_NOT_TAKEN = {
    **dict.fromkeys(
        ("response", "statements", "template", "max_new_tokens", "documents", "tools", "cite_roles", "id"),
        "{model} writes no response, so it takes no {field}. Leave that out.",
    ),
    **dict.fromkeys(
        ("chat_options", "rendered"), "{model} reads no chats. Leave out chat_options and rendered."
    ),
    "gold": "Gold labels need a single-label classifier, unlike {model}. Leave them out.",
    "answers": "Gold answers are for question answering, unlike {model}. Leave them out.",
}
_COLUMNS = {"pair", "sources", "rationales", "scores", *_NOT_TAKEN}
_MISSING = object()


class Mapped:
    """A column with a function applied, which can be read as often as its source."""

    def __init__(self, function: Callable[[Any], Any], source: Any) -> None:
        self._function, self._source = function, source

    def __iter__(self) -> Iterator[Any]:
        return map(self._function, self._source)

    def __len__(self) -> int:
        return len(self._source)


def _gold_column(labels: Any, label_map: Mapping[Any, Any] | None, config: Config) -> Mapped:
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels]
    labels = labels if isinstance(labels, Sized) else list(labels)
    return Mapped(map_labels(labels, class_names(config), label_map).get, labels)


def _score_rows(columns: Mapping[str, Iterable[Any]]) -> list[dict[str, list[Any]]]:
    """{name: one array a text} as one {name: numbers} a text."""
    try:
        listed = {name: [np.asarray(row, float).tolist() for row in own] for name, own in columns.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise JaxplainError("Cannot read scores. Give {name: one array of numbers a text}.") from error
    if len({len(column) for column in listed.values()}) > 1:
        raise JaxplainError("The entries of scores differ in length. Give one array a text in each.")
    return [dict(zip(listed, row, strict=True)) for row in zip(*listed.values(), strict=True)]


def _is_one_list(given: Any) -> bool:
    """Of documents or tools, and not a list of such lists."""
    if not isinstance(given, list | tuple):
        return False
    return not any(isinstance(own, list | tuple | np.ndarray | None) for own in given)


def _shared_lists(columns: dict[str, Any]) -> dict[str, Any]:
    """Takes out those that hold for all texts. One list of documents is one text's."""
    shared: dict[str, Any] = {}
    if (roles := columns.pop("cite_roles", None)) is not None:
        shared["cite_roles"] = tuple(roles) if isinstance(roles, list | tuple | set) else (roles,)
    if isinstance(columns.get("tools"), str | Mapping) or _is_one_list(columns.get("tools")):
        shared["tools"] = columns.pop("tools")
    documents: Any = columns.get("documents")
    if isinstance(documents, str | Mapping):
        columns["documents"] = [[documents]]
    elif _is_one_list(documents := documents.tolist() if hasattr(documents, "tolist") else documents):
        columns["documents"] = [documents]
    if isinstance(columns.get("id"), Integral):
        columns["id"] = [columns["id"]]
    return shared


class Corpus:
    """Items, made as they are read. `classes` names the classes, where the pipeline's model does not.

    If the request has a dict `faults`, a malformed row goes in there by its number, and the others go on.
    """

    def __init__(
        self, pipeline: Pipeline, texts: Any, request: Mapping[str, Any], classes: Config | None = None
    ) -> None:
        if isinstance(texts, Mapping | bytes) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
            raise JaxplainError(
                f"texts is a {type(texts).__name__}. Give a string, or one column of strings."
            )
        self.pipeline, self._config = pipeline, classes or pipeline.named_classes
        columns = self._checked_columns(request)
        texts, columns["pair"] = one_with_many(texts, columns.get("pair"))
        texts = [texts] if "chat_options" in pipeline.takes and is_chat(texts) else texts
        self._faults: dict[int, str] | None = request.get("faults")
        self._shared = _shared_lists(columns) | {
            name: columns.pop(name)
            for name in MAY_BE_SHARED
            if isinstance(columns.get(name), str | Integral | Mapping)
        }

        self._target = target = request.get("target")
        self.function: LogitFunction | None = target if pipeline.is_function(target) else None
        self.traced = self.function and pipeline.task.function_target(self.function)
        self.keyword = target if isinstance(target, str) and target in pipeline.keywords else None
        if self.keyword == "gold" and ("gold" not in columns or len(self._config.labels) == 1):
            raise JaxplainError(
                "The target 'gold' needs gold labels, and a model with a logit for each. Give the labels."
            )
        if self.keyword:
            self._shared["target"] = self.keyword
        elif target is not None and not self.function:
            if pipeline.is_one_target(target):
                self._shared["target"] = self._read_target(target)
            else:
                columns["target"] = target

        self._columns = {
            name: [column] if isinstance(column, str) else column
            for name, column in {"text": texts, **columns}.items()
            if column is not None
        }
        sizes = {name: len(column) for name, column in self._columns.items() if isinstance(column, Sized)}
        self.size = sizes.get("text")
        for name, size in sizes.items():
            if self.size not in (None, size):
                raise JaxplainError(
                    f"There are {self.size} texts, and {size} values for {name}. "
                    f"Give one {'list for each' if name == 'documents' else 'a'} text."
                )

    def _checked_columns(self, request: Mapping[str, Any]) -> dict[str, Any]:
        columns = {_FIELDS.get(name, name): value for name, value in request.items() if value is not None}
        columns = {name: value for name, value in columns.items() if name in _COLUMNS}
        if columns.pop("rendered", False):
            columns["rendered"] = True
        if not isinstance(options := columns.get("chat_options", {}), Mapping):
            raise JaxplainError(
                f"chat_options is {options!r:.40}. Give a dict, such as {{'enable_thinking': False}}."
            )
        for name in ("chat_options", "scores"):
            if isinstance(columns.get(name), Mapping) and not columns[name]:
                del columns[name]
        for name in columns:
            if name not in self.pipeline.takes and name != self.pipeline.task.gold:
                raise JaxplainError(_NOT_TAKEN[name].format(model=self._config.name, field=name))
        if "max_new_tokens" in columns:
            check_count("max_new_tokens", columns["max_new_tokens"], most=MOST_TOKENS)
        if "template" in columns:
            read_template(columns["template"], has_pair="pair" in columns or "documents" in columns)
        if "scores" in columns:
            columns["scores"] = _score_rows(columns["scores"])
        if "gold" in columns:
            columns["gold"] = _gold_column(columns["gold"], request.get("label_map"), self._config)
        elif request.get("label_map") is not None:
            raise JaxplainError("There is a label map but no gold labels. Give them, or leave it out.")
        return columns

    def _read_target(self, target: Any) -> Any:
        return self.pipeline.read_index(target.tolist() if hasattr(target, "tolist") else target)

    def has(self, column: str) -> bool:
        return column in self._columns

    @property
    def usual_method(self) -> str:
        method = self.pipeline.usual_method(self.has("pair") or self.has("documents"), bool(self.function))
        # Grad-SAM cannot see what passes through a recurrent block.
        return "mask_gradient" if method == "gradsam" and self.pipeline.config.recurrence else method

    def describe_target(self) -> Any:
        target = "one a text" if self.has("target") else self.function or self._shared.get("target")
        return repr(target) if callable(target) or isinstance(target, At) else target

    @property
    def target_kind(self) -> str:
        if isinstance(self._target, Contrast):
            return "contrast"
        if self.function or self.keyword:
            return self.keyword or "function"
        if len(self._config.labels) == len(self.pipeline.config.labels) == 1:
            return "only"
        return "predicted" if self._target is None else "chosen"

    @property
    def contrasted(self) -> list[str]:
        """The two classes or words of a contrast, by name."""
        if not isinstance(target := self._target, Contrast):
            return []
        names = dict[Any, str](enumerate(self._config.labels))
        sides = self.pipeline.task.judged(target) if self.function else (target.a, target.b)
        return [str(names.get(own, own)) for own in sides]

    def replayable(self) -> "Corpus":
        """Hold one-shot iterators in memory, for work that reads the corpus twice."""
        self._columns = {
            name: list(column) if isinstance(column, Iterator) else column
            for name, column in self._columns.items()
        }
        return self

    def __iter__(self) -> Iterator[Item]:
        lacks_contexts = self.pipeline.needs_context and not self.has("pair")
        for row, values in enumerate(zip_longest(*self._columns.values(), fillvalue=_MISSING)):
            item = Item(row, **self._shared, text="")
            for name, value in zip(self._columns, values, strict=True):
                if value is _MISSING:
                    raise JaxplainError(
                        f"The values for {name} end at row {row}, before the others. Give one a text."
                    )
                if value is not None:
                    setattr(item, name, value)
            item = self._checked(item)
            if lacks_contexts:
                raise JaxplainError(
                    f"{self._config.name} needs contexts. Give them with --pair or --pair-column (pairs in Python)."
                )
            yield self._completed(item)

    def _checked(self, item: Item) -> Item:
        takes = self.pipeline.takes
        if self._faults is None:
            return check_texts(item, "chat_options" in takes, "response" in takes)
        try:
            if isinstance(item.text, Malformed):
                raise JaxplainError(item.text.reason)
            self.pipeline.check(check_texts(item, "chat_options" in takes, "response" in takes))
        except JaxplainError as error:
            # Its number from 0 would confuse, beside its line in the file.
            fault = self._faults[item.row] = re.sub(rf"(?i)\b(text|chat) {item.row}\b", "the row", str(error))
            return Item(item.row, "", id=item.id, fault=fault)
        return item

    def _completed(self, item: Item) -> Item:
        if "sources" in self._columns and item.sources is None:
            raise JaxplainError(
                f"Row {item.row} has no sources. Give its spans, or a unit such as 'sentence'."
            )
        if "target" in self._columns:
            item.target = self._read_target(item.target)
        elif self.keyword == "gold":
            if item.gold is None and item.text.strip():
                raise JaxplainError(
                    f"Row {item.row} has no gold label to explain. Add one, or choose another target."
                )
            item.target = item.gold
        if item.answers is not None:
            item.answers = read_spans(item.answers, item.pair or "", f"The answers of row {item.row}")
        if item.rationales is not None:
            item.rationales = read_spans(item.rationales, item.text, f"The rationales of row {item.row}")
        return item
