"""From a file, standard input or a data set to checked examples."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jaxplain.basics.errors import JaxplainError, check_choice
from jaxplain.basics.limits import MOST_LABELS
from jaxplain.inputs.rows import Example, Malformed
from jaxplain.inputs.tables import logs
from jaxplain.inputs.tables.cells import as_answers, checked, titled
from jaxplain.inputs.tables.chats import split_chat
from jaxplain.inputs.tables.clues import is_number
from jaxplain.inputs.tables.columns import choose_columns
from jaxplain.inputs.tables.formats import open_table
from jaxplain.inputs.tables.survey import Column, Reader
from jaxplain.inputs.tables.table import BrokenRecord, Options, RowError, Table, count, fault

_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "итого", "合计")
_JOBS = ("text", "title", "pair", "label", "answers", "rationales", "response")
_OF_LOGS = ("passage ids", "tools", "id")


class Examples:
    """The rows of one input. They are all checked on creation, and read again at each iteration."""

    filled: frozenset[str]  # the fields of `Example` that any row has
    labels: tuple[str, ...]  # the distinct gold labels as they first appear, up to one past MOST_LABELS
    description: str

    def __init__(self, name: str, table: Table, jobs: dict[str, Column], options: Options) -> None:
        self._name, self._table, self._readers = name, table, _field_readers(jobs, options)
        self._length, empty = 0, 0
        self._malformed: dict[int, str] = {}  # by their numbers in the file
        tally = dict.fromkeys(self._readers, 0)
        labels: dict[str, int] = {}
        values: dict[str, Any] = {}
        for number, row in table.rows():
            if not row:
                empty += 1
                continue
            self._length += 1
            try:
                if isinstance(row[0], BrokenRecord):
                    raise RowError(row[0].reason)
                values = {field: read(row) for field, read in self._readers.items()}
            except RowError as error:
                if not options.keeps_malformed:
                    raise fault(name, table.unit, number, error) from None
                self._malformed[number] = str(error)
                continue
            for field, value in values.items():
                tally[field] += value is not None
            tally["text"] -= isinstance(values["text"], str) and not values["text"].strip()
            if (label := values.get("label")) is not None and len(labels) <= MOST_LABELS:
                labels[label] = labels.get(label, 0) + 1
        self.filled, self.labels = frozenset(filter(tally.get, tally)), tuple(labels)
        if len(self._malformed) == self._length > 0:
            raise fault(name, table.unit, *min(self._malformed.items()))
        if "text" not in self.filled:
            raise JaxplainError(
                f"{name} has no text in {jobs['text'].title}. Name another with --text-column."
            )
        if options.wants_label and "label" in jobs and not self.filled & {"label", "answers"}:
            raise JaxplainError(
                f"{name} has only empty or hidden labels in {jobs['label'].title}. "
                "Use a file or --split that has labels, or set --label-column."
            )
        _check_no_totals(name, Example(**values), labels)
        self.description = self._describe(jobs, tally, empty)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Example]:
        fields = self._readers
        return self._each(lambda *place: Example(**{field: self._cell(field, *place) for field in fields}))

    def column(self, field: str) -> Iterator[Any]:
        """One field of `Example`, for each row."""
        check_choice("field", field, Example.__annotations__)
        return self._each(partial(self._cell, field))

    def _places(self) -> Iterator[str]:
        """Where each row stands in the file."""
        return self._each(lambda number, _: f"{self._name}, {self._table.unit} {number}")

    def _cell(self, field: str, number: int, row: Sequence[Any]) -> Any:
        if number not in self._malformed:
            return self._readers[field](row) if field in self._readers else None
        with suppress(RowError):
            if field == "id" and field in self._readers:
                return self._readers[field](row)
        return Malformed(self._malformed[number]) if field == "text" else None

    def _each(self, read: Callable[[int, Sequence[Any]], Any]) -> Iterator[Any]:
        seen = 0
        for number, row in self._table.rows():
            if row:
                seen += 1
                try:
                    yield read(number, row)
                except RowError as error:
                    raise fault(self._name, self._table.unit, number, error) from None
        if seen != self._length:
            raise JaxplainError(f"{self._name} changed while it was being read. Run the command again.")

    def _describe(self, jobs: dict[str, Column], tally: dict[str, int], empty: int) -> str:
        notes = list(self._table.notes)
        if empty:
            notes.append(
                f"skipped {count(empty, 'blank line' if self._table.unit == 'line' else 'empty row')}"
            )
        for field in ("text", "label", "answers"):
            if field in jobs and (missing := self._length - len(self._malformed) - tally[field]):
                notes.append(f"{count(missing, 'row')} without {field}")
        if "response" in self.filled and "response" not in jobs:
            notes.append(f"{count(tally['response'], 'response')} from the assistant's last turn")
        fields = ", ".join(f"{job} from {jobs[job].title}" for job in (*_JOBS, *_OF_LOGS) if job in jobs)
        return f"{self._name}: {count(self._length, 'row')}; {fields} ({'; '.join(notes)})"


def _field_readers(jobs: dict[str, Column], options: Options) -> dict[str, Reader]:
    """For each field of `Example` that the table can fill, how a row gives it."""
    cells = {job: jobs[job].reader(job) for job in _JOBS if job in jobs}
    if written := cells.get("response"):
        cells["response"] = lambda row: logs.read_answer(written(row))
    fields = {job: read for job, read in cells.items() if job != "title"}
    if "title" in jobs:
        fields["text"] = lambda row: checked(titled(cells["title"](row), cells["text"](row)))
    if "answers" in jobs:
        fields["answers"] = lambda row: as_answers(cells["answers"](row), cells["pair"](row))

    def turns(row: Sequence[Any]) -> tuple[Any, str | None]:
        if "response" not in jobs:
            return split_chat(cells["text"](row), None, options, "")
        return split_chat(cells["text"](row), cells["response"](row), options, jobs["response"].title)

    if jobs["text"].shape == "chat":
        fields |= {"text": lambda row: turns(row)[0], "response": lambda row: turns(row)[1]}
    # Documents come first, since they say best what is wrong with a passage.
    return (_log_readers(jobs) if options.wants_response else {}) | fields


def _log_readers(jobs: dict[str, Column]) -> dict[str, Reader]:
    converters = {"id": logs.read_id, "tools": logs.read_tools}
    fields = {job: jobs[job].through(convert) for job, convert in converters.items() if job in jobs}
    is_chat = jobs["text"].shape == "chat"
    if "pair" not in jobs or not (is_chat or jobs["pair"].shape == "passages"):
        return fields
    passages = jobs["pair"].through(logs.read_documents)

    def documents(row: Sequence[Any]) -> Any:
        found = passages(row)
        if "passage ids" in jobs:
            found = jobs["passage ids"].through(partial(logs.with_ids, found))(row)
        return found if is_chat else found or []  # a question without any has found none

    return fields | {"documents": documents}


def _check_no_totals(name: str, last: Example, labels: dict[str, int]) -> None:
    is_total = isinstance(last.text, str) and last.text.strip(" :").casefold() in _TOTALS
    is_sum = last.label is not None and is_number(last.label) and labels.get(last.label, 1) == 1
    if is_total and (is_sum or last.pair == ""):
        raise JaxplainError(
            f"The last row of {name}, {last.text!r}, holds totals. Delete it; if it is a text, move it up."
        )


def read_examples(
    source: str | Path,
    *,
    text_column: str | int | None = None,
    pair_column: str | int | None = None,
    label_column: str | int | None = None,
    wants_pair: bool = False,
    wants_label: bool = False,
    input_format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    config: str | None = None,
    split: str | None = None,
    quote: str | None = None,
    response_column: str | int | None = None,
    wants_response: bool = False,
    _keeps_malformed: bool = False,
) -> Examples:
    """Read a file, a data set, or "-" for standard input. Options left at None are guessed.

    A column is a name in any case, or a number from 1; "none" turns the pair or the label off.
    `wants_pair` asks for a question and its context. `wants_label` asks for gold labels; together
    with `wants_pair`, gold answers serve as well. `wants_response` takes a column such as `response`, or
    the assistant's turn that ends a chat. A chat's `text` is its list of messages. It also takes a
    log's `documents`, `tools` and `id`.
    """
    text, pair, label, sheet, response = (
        None if own is None else str(own)
        for own in (text_column, pair_column, label_column, sheet, response_column)
    )
    columns, dialect = (text, pair, label, wants_pair, wants_label), (delimiter, quote, header)
    options = Options(
        *columns,
        input_format,
        encoding,
        *dialect,
        sheet,
        config,
        split,
        response,
        wants_response,
        _keeps_malformed,
    )
    name, table = open_table(source, options)
    return Examples(name, table, choose_columns(name, table, options), options)
