"""A user's texts and what goes with them, checked and lined up."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import zip_longest
from numbers import Integral
from typing import Any

import numpy as np

from jaxplain.errors import JaxplainError, warn
from jaxplain.models.config import Config
from jaxplain.records import Item, Span
from jaxplain.tasks.labels import class_names, map_labels
from jaxplain.tasks.target_function import LogitFunction
from jaxplain.tasks.task import task_of
from jaxplain.text.encoding import check_text
from jaxplain.text.squad import squad_spans

_MISSING = object()


class Mapped:
    """A column with a function applied, which can be read as often as its source."""

    def __init__(self, function: Callable[[Any], Any], source: Any) -> None:
        self._function, self._source = function, source

    def __iter__(self) -> Iterator[Any]:
        return map(self._function, self._source)

    def __len__(self) -> int:
        return len(self._source)


def gold_column(labels: Any, label_map: Mapping[Any, Any] | None, config: Config) -> Mapped | None:
    if labels is None and label_map is not None:
        raise JaxplainError("There is a label map but no gold labels. Give them, or leave it out.")
    if labels is None:
        return None
    if task_of(config).gold != "labels":
        raise JaxplainError(
            f"Gold labels need a single-label classifier, unlike {config.name}. Leave them out."
        )
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels]
    labels = labels if isinstance(labels, Sized) else list(labels)
    return Mapped(map_labels(labels, class_names(config), label_map).get, labels)


def named_columns(columns: Mapping[str, Iterable[Any]] | None) -> list[dict[str, list[Any]]] | None:
    """{name: one array a text} as one {name: numbers} a text."""
    if columns is None or (isinstance(columns, Mapping) and not columns):
        return None
    try:
        listed = {name: [np.asarray(row, float).tolist() for row in own] for name, own in columns.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise JaxplainError("Cannot read scores. Give {name: one array of numbers a text}.") from error
    if len({len(column) for column in listed.values()}) > 1:
        raise JaxplainError("The entries of scores differ in length. Give one array a text in each.")
    return [dict(zip(listed, row, strict=True)) for row in zip(*listed.values(), strict=True)]


class Corpus:
    """Items, made as they are read. `columns` hold one value a text, or are None."""

    def __init__(self, texts: Any, target: Any, config: Config, **columns: Any) -> None:
        if isinstance(texts, Mapping | bytes) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
            raise JaxplainError(
                f"texts is a {type(texts).__name__}. Give a string, or one column of strings."
            )
        self._task = task_of(config)
        self.function: LogitFunction | None = target if callable(target) else None
        self.traced = self.function and self._task.function_target(self.function)
        self._shared_target = None
        self._explains_gold = isinstance(target, str) and target == "gold" and "gold" not in config.labels
        if self._explains_gold:
            if columns.get("gold") is None or len(config.labels) == 1:
                raise JaxplainError(
                    "The target 'gold' needs gold labels, and a model with a logit for each. Give the labels."
                )
            target = None
        if target is not None and not callable(target):
            if self._is_one_target(target):
                self._shared_target = self._read_target(target)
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
                    f"There are {self.size} texts, and {size} values for {name}. Give one a text."
                )

    def _is_one_target(self, target: Any) -> bool:
        if isinstance(target, str) or not hasattr(target, "__iter__"):
            return True
        # An index that is itself a list has to be looked into; a stream of classes must stay unread.
        depth = np.ndim(target) if self._task.index_shape else getattr(target, "ndim", 1)
        return depth <= len(self._task.index_shape)

    def _read_target(self, target: Any) -> Any:
        return self._task.read_index(target.tolist() if hasattr(target, "tolist") else target)

    def has(self, column: str) -> bool:
        return column in self._columns

    def describe_target(self) -> Any:
        if self._explains_gold or self.has("target"):
            return "gold" if self._explains_gold else "one a text"
        return repr(self.function) if self.function else self._shared_target

    def replayable(self) -> "Corpus":
        """Hold one-shot iterators in memory, for work that reads the corpus twice."""
        self._columns = {
            name: list(column) if isinstance(column, Iterator) else column
            for name, column in self._columns.items()
        }
        return self

    def __iter__(self) -> Iterator[Item]:
        for row, values in enumerate(zip_longest(*self._columns.values(), fillvalue=_MISSING)):
            fields: dict[str, Any] = dict(zip(self._columns, values, strict=True))
            if short := [name for name, value in fields.items() if value is _MISSING]:
                raise JaxplainError(
                    f"The values for {short[0]} end at row {row}, before the others. Give one a text."
                )
            fields["text"] = "" if fields["text"] is None else check_text(fields["text"], f"Text {row}")
            if fields.get("pair") is not None:
                fields["pair"] = check_text(fields["pair"], f"Pair {row}")
            elif self._task.needs_context and "pair" not in fields:
                raise JaxplainError(
                    f"{self._task.config.name} needs contexts. Give them with --pair or "
                    "--pair-column (pairs in Python)."
                )
            given = "target" in fields
            fields["target"] = self._read_target(fields["target"]) if given else self._shared_target
            if self._explains_gold:
                if fields["gold"] is None and fields["text"].strip():
                    raise JaxplainError(
                        f"Row {row} has no gold label to explain. Add one, or choose another target."
                    )
                fields["target"] = fields["gold"]
            for name, within in (("answers", fields.get("pair") or ""), ("rationales", fields["text"])):
                if fields.get(name) is not None:
                    fields[name] = _read_spans(fields[name], within, f"The {name} of row {row}")
            yield Item(row, **fields)


def _found(piece: str, text: str, what: str) -> Span:
    """Where a string lies in the text, as whole words if it can."""
    exact = re.escape(piece)
    matches = list(re.finditer(rf"(?<!\w){exact}(?!\w)", text)) or list(re.finditer(exact, text))
    if len(matches) > 1:
        warn(f"{what} hold a string that is in the text more than once. The first is taken; spans are exact.")
    return matches[0].span() if matches else (-1, -1)


def _read_spans(given: Any, text: str, what: str) -> tuple[Span, ...]:
    """From one (start, end), a list of them, strings to find, or SQuAD's answers."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if any(isinstance(own, Mapping) for own in (given if isinstance(given, list | tuple) else [given])):
        try:
            return squad_spans(given, text)
        except JaxplainError as error:
            raise JaxplainError(f"{what}: {error}") from None
    if not isinstance(given, list | tuple) or (given and isinstance(given[0], Integral)):
        given = [] if given == "" else [given]
    spans = [_found(span, text, what) if isinstance(span, str) else span for span in given]
    for span, written in zip(spans, given, strict=True):
        is_pair = np.shape(span) == (2,) and all(isinstance(place, Integral) for place in span)
        if not (is_pair and 0 <= span[0] < span[1] <= len(text)):
            raise JaxplainError(
                f"{what} hold {written!r}, which is not in the text. Give (start, end) in characters."
            )
    return tuple((int(start), int(end)) for start, end in spans)
