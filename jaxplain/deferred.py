"""Fields that stay in a chunk's flat arrays until they are read, since most go straight to a file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Column(NamedTuple):
    """One field of all texts of a chunk."""

    values: np.ndarray  # [total], or [total, 2] for spans
    places: list[slice]  # of each text


class _HasAttributes:
    """Gives `Deferring` the plain `__dict__` that its own stands in front of."""


class Deferring(_HasAttributes):
    """To its users, `vars`, `copy` and `pickle` among them, every field is there as a list."""

    __slots__ = ("_source",)
    _source: tuple[Mapping[str, Column], int]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        for name in _source_of(self)[0]:
            getattr(self, name)
        return super().__dict__

    def __getattr__(self, name: str) -> Any:
        if name == "_source" or name not in _source_of(self)[0]:
            return object.__getattribute__(self, name)
        columns, number = self._source
        array = columns[name].values[columns[name].places[number]]
        return super().__dict__.setdefault(
            name, list(map(tuple, array.tolist())) if array.ndim == 2 else array.tolist()
        )


def _source_of(holder: Deferring) -> tuple[Mapping[str, Column], int]:
    return getattr(holder, "_source", ({}, 0))


def defer(holder: Deferring, columns: Mapping[str, Column], number: int) -> None:
    holder._source, own = (columns, number), super(Deferring, holder).__dict__
    for name in columns:
        own.pop(name, None)


def peek(holder: Deferring) -> dict[str, Any]:
    """All fields, with an array for each list that has not been read or set."""
    columns, number = _source_of(holder)
    unread = {name: values[places[number]] for name, (values, places) in columns.items()}
    return unread | super(Deferring, holder).__dict__
