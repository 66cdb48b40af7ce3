"""What every format is turned into, and the user's options."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxplain.basics.errors import JaxplainError

SAMPLE_ROWS = 200  # guesses rest on this many rows; checks cover them all

Row = tuple[int, Sequence[Any]]  # its number in the file, from 1, and its values


@dataclass(frozen=True)
class Options:
    text_column: str | None
    pair_column: str | None
    label_column: str | None
    wants_pair: bool
    wants_label: bool
    input_format: str | None
    encoding: str | None
    delimiter: str | None
    quote: str | None
    header: bool | None
    sheet: str | None
    config: str | None
    split: str | None
    response_column: str | None
    wants_response: bool
    keeps_malformed: bool = False  # rows, which otherwise stop the reading


@dataclass(kw_only=True)
class Table:
    names: list[str]  # "" for a column without one
    rows: Callable[[], Iterable[Row]]  # a fresh pass at each call; a row without values is an empty one
    unit: str  # what the rows' numbers count: "line", "row" ...
    notes: list[str] = field(default_factory=list)  # for the description
    layout: dict[str, int] = field(default_factory=dict)  # each job's column, where the format fixes it


@dataclass(frozen=True)
class Unreadable:
    """A cell that is an error only if its column is used."""

    reason: str

    def __str__(self) -> str:
        return "#"  # so that no guess takes the reason for the cell's words


class BrokenRecord(Unreadable):
    """In every cell of a row that cannot be read at all."""


class Number(str):
    """A number in JSON, as it is written, so that a label 1.50 keeps its zero."""

    __slots__ = ()

    def value(self) -> int | float:
        return int(self) if self.lstrip("-").isdecimal() else float(self)


class RowError(Exception):
    """A fault in one row. Whoever knows the file and the line turns it into a JaxplainError."""


def fault(name: str, unit: str, number: int, reason: object) -> JaxplainError:
    return JaxplainError(f"{name}, {unit} {number}: {reason}")


def quote(value: str, most: int = 40) -> str:
    """A piece of the file, made safe for a one-line message."""
    return repr(value if len(value) <= most else value[:most] + "...")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
