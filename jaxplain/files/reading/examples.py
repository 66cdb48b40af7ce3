"""From a file, standard input or a data set to checked examples."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jaxplain.errors import JaxplainError, warn
from jaxplain.files.escaping import SURROGATE
from jaxplain.files.reading.answers import answer_spans
from jaxplain.files.reading.clues import is_number
from jaxplain.files.reading.columns import choose_columns
from jaxplain.files.reading.formats import open_table
from jaxplain.files.reading.table import Columns, Options, RowError, Table, Unreadable, count, fault
from jaxplain.limits import MOST_TEXT_CHARACTERS
from jaxplain.records import Example

_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "итого", "合计")


class Examples:
    """The rows of one input. They are all checked on creation, and read again at each iteration."""

    def __init__(self, name: str, table: Table, columns: Columns, wants_label: bool) -> None:
        self._name, self._table, self._columns = name, table, columns
        tally: Counter[str] = Counter()
        last = Example(text="")
        for example in self._read():
            if example is None:
                tally["empty"] += 1
                continue
            last = example
            tally["rows"] += 1
            tally["text"] += bool(example.text.strip())
            tally["label"] += example.label is not None
            tally["answers"] += example.answers is not None
        if not tally["text"]:
            raise JaxplainError(
                f"{name} has no text in {table.title(columns.text)}. Name another with --text-column."
            )
        if wants_label and columns.label is not None and not tally["label"] + tally["answers"]:
            raise JaxplainError(
                f"{name} has only empty or hidden labels in {table.title(columns.label)}. "
                "Use a file or --split that has labels, or set --label-column."
            )
        if last.text.strip(" :").casefold() in _TOTALS and is_number(last.label or ""):
            warn(f"The last row of {name}, {last.text!r}, is read as a text. If it holds totals, delete it.")
        self._length = tally["rows"]
        self.description = self._describe(tally)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Example]:
        seen = 0
        for example in self._read():
            if example is not None:
                seen += 1
                yield example
        if seen != self._length:
            raise JaxplainError(f"{self._name} changed while it was being read. Run the command again.")

    def _read(self) -> Iterator[Example | None]:
        """None stands for an empty row."""
        for number, row in self._table.rows():
            try:
                yield self._example(row) if row else None
            except RowError as error:
                raise fault(self._name, self._table.unit, number, error) from None

    def _example(self, row: Sequence[Any]) -> Example:
        columns = self._columns
        text = self._cell(row, columns.text, "--text-column")
        pair = None if columns.pair is None else self._cell(row, columns.pair, "--pair-column")
        label = "" if columns.label is None else self._cell(row, columns.label, "--label-column")
        return Example(
            text=text,
            pair=pair,
            # Differences that nobody can see must not make two classes of one.
            label=unicodedata.normalize("NFC", label.strip()) or None,
            answers=None if columns.answers is None else answer_spans(row[columns.answers], pair or ""),
            rationales=None if columns.rationales is None else row[columns.rationales],
            response=None
            if columns.response is None
            else self._cell(row, columns.response, "--response-column"),
        )

    def _cell(self, row: Sequence[Any], column: int, flag: str) -> str:
        try:
            return _as_text(row[column], flag)
        except RowError as error:
            raise RowError(f"{self._table.title(column)} {error}") from None

    def _describe(self, tally: Counter[str]) -> str:
        taken = {field: column for field, column in asdict(self._columns).items() if column is not None}
        notes = list(self._table.notes)
        if tally["empty"]:
            noun = "blank line" if self._table.unit == "line" else "empty row"
            notes.append(f"skipped {count(tally['empty'], noun)}")
        for field in ("text", "label", "answers"):
            if field in taken and tally[field] < self._length:
                notes.append(f"{count(self._length - tally[field], 'row')} without {field}")
        fields = ", ".join(f"{field} from {self._table.title(column)}" for field, column in taken.items())
        return f"{self._name}: {count(self._length, 'row')}; {fields} ({'; '.join(notes)})"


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
) -> Examples:
    """Read a file, a data set, or "-" for standard input. Options left at None are guessed.

    A column is a name in any case, or a number from 1; "none" turns the pair or the label off.
    `wants_pair` asks for a question and its context. `wants_label` asks for gold labels; together
    with `wants_pair`, gold answers serve as well. `wants_response` takes a column named response, if there is one.
    """
    text, pair, label, sheet, response = (
        None if own is None else str(own)
        for own in (text_column, pair_column, label_column, sheet, response_column)
    )
    columns, dialect = (text, pair, label, wants_pair, wants_label), (delimiter, quote, header)
    options = Options(
        *columns, input_format, encoding, *dialect, sheet, config, split, response, wants_response
    )
    name, table = open_table(source, options)
    return Examples(name, table, choose_columns(name, table, options), wants_label)


def _as_text(value: Any, flag: str) -> str:
    if isinstance(value, Unreadable):
        raise RowError(value.reason)
    if isinstance(value, dict | list | tuple):
        raise RowError(f"holds a list or an object, not text. Flatten it, or set {flag}.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # one missing value makes pandas store whole numbers as floats
    text = value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value)
    if len(text) > MOST_TEXT_CHARACTERS:
        raise RowError(
            f"has {len(text):,} characters, over the limit of {MOST_TEXT_CHARACTERS:,}. Split it into parts."
        )
    if not text.isascii() and (broken := SURROGATE.search(text)):
        raise RowError(f"holds a broken character, the lone surrogate {broken[0]!a}. Remove it.")
    return text
