"""Fitting texts into rows of a few fixed widths."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxplain.models.row import Row
from jaxplain.text.encoding import Tokens, length

_TOKENS_A_SLOT = 8  # a row holds at most width / 8 texts, since the last block pays for every slot
_MOST_SLOTS = 16  # in a row that a long text opened, which keeps [S, T] arrays linear in its width
ALWAYS_FILLED = frozenset({"segments", "positions", "key_mask", "token_type_ids"})


class Place(NamedTuple):
    row: int
    slot: int
    start: int


class Shelf(NamedTuple):
    """Rows of one width, each a list of the numbers of its texts."""

    width: int
    slots: int
    rows: list[list[int]]


def padded_width(tokens: int) -> int:
    """16, 24, 32, 48, 64, 96, ...: at most a third of such a row is padding."""
    power = max(16, 1 << (tokens - 1).bit_length())
    return power * 3 // 4 if power > 16 and tokens <= power * 3 // 4 else power


def one_a_row(lengths: Sequence[int]) -> list[Shelf]:
    shelves: dict[int, Shelf] = {}
    for text, tokens in enumerate(lengths):
        width = padded_width(tokens)
        shelves.setdefault(width, Shelf(width, 1, [])).rows.append([text])
    return list(shelves.values())


def packed(lengths: Sequence[int], narrowest: int) -> list[Shelf]:
    """Best fit, longest first. A text that fits in no open row opens the narrowest that holds it."""
    if len(lengths) == 1:
        return one_a_row(lengths)
    shelves: dict[int, Shelf] = {}
    gaps: list[tuple[int, int, int]] = []  # (free tokens, width, row), sorted
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        tokens = lengths[text]
        if (best := bisect_left(gaps, (tokens,))) < len(gaps):
            free, width, row = gaps.pop(best)
        else:
            free = width = narrowest if tokens <= narrowest else 1 << (tokens - 1).bit_length()
            slots = (
                width // _TOKENS_A_SLOT if width == narrowest else min(width // _TOKENS_A_SLOT, _MOST_SLOTS)
            )
            rows = shelves.setdefault(width, Shelf(width, slots, [])).rows
            row = len(rows)
            rows.append([])
        shelves[width].rows[row].append(text)
        if free > tokens and len(shelves[width].rows[row]) < shelves[width].slots:
            insort(gaps, (free - tokens, width, row))
    return list(shelves.values())


def fill(texts: Sequence[Tokens], shelf: Shelf, rows: int, reads_last: bool) -> tuple[Row, dict[int, Place]]:
    """The shelf as `rows` rows of NumPy arrays, and where each text lies. Spare rows are all padding."""
    names = ALWAYS_FILLED | texts[0].keys()
    arrays: dict[str, Any] = {
        name: np.full(
            (rows, shelf.width), -1 if name in ("segments", "word_ids", "sequence_ids") else 0, np.int32
        )
        for name in names
    }
    readout, places = np.zeros((rows, shelf.slots), np.int32), {}
    for row, members in enumerate(shelf.rows):
        start = 0
        for slot, text in enumerate(members):
            end = start + length(texts[text])
            usual = {"segments": slot, "positions": np.arange(end - start), "key_mask": 1}
            for name, values in (usual | texts[text]).items():
                arrays[name][row, start:end] = values
            readout[row, slot], places[text] = end - 1 if reads_last else start, Place(row, slot, start)
            start = end
    masks = {name: array.astype(bool) for name, array in arrays.items() if name.endswith("mask")}
    return Row(readout=readout, **arrays | masks), places  # type: ignore[arg-type]


def by_slot(values: np.ndarray, places: dict[int, Place], rows: Row) -> np.ndarray:
    """One value a text, laid out as [rows, slots, ...]."""
    laid_out = np.zeros((*rows.readout.shape, *values.shape[1:]), values.dtype)
    for text, place in places.items():
        laid_out[place.row, place.slot] = values[text]
    return laid_out
