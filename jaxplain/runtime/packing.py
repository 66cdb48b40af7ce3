"""Fitting texts into rows of a few fixed widths."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped

from jaxplain.basics.ragged import counts, ranges
from jaxplain.inputs.text.tokens import TokenTable
from jaxplain.inputs.token_fields import MASKS, PADDING
from jaxplain.models.config import Layout
from jaxplain.models.row import Row, Widths

_TOKENS_A_SLOT = 8  # a row holds at most width / 8 texts, since the last block pays for every slot
_MOST_SLOTS = 16  # in a row that a long text opened, which keeps [S, T] arrays linear in its width
_PADDING = PADDING | {"segments": -1}


class Bucket(NamedTuple):
    """Rows of one width, each a list of the numbers of its texts."""

    width: int
    slots: int
    rows: list[list[int]]


def padded_width(tokens: int, least: int = 16) -> int:
    """16, 24, 32, 48, 64, 96, ...: at most a third of such a row is padding."""
    power = max(least, 1 << (tokens - 1).bit_length())
    return power * 3 // 4 if power > least and tokens <= power * 3 // 4 else power


def one_a_row(lengths: Sequence[int]) -> list[Bucket]:
    buckets: dict[int, Bucket] = {}
    for text, tokens in enumerate(lengths):
        width = padded_width(tokens)
        buckets.setdefault(width, Bucket(width, 1, [])).rows.append([text])
    return list(buckets.values())


def padded_groups(
    lengths: Sequence[int], tokens: int
) -> Iterator[tuple[list[int], Int[np.ndarray, " B"], int]]:
    """For a user's function: the texts of each padded batch, the same filled up with repeats, and its width."""
    for bucket in one_a_row(lengths):
        size = max(1, tokens // bucket.width)
        for first in range(0, len(bucket.rows), size):
            members = [text for (text,) in bucket.rows[first : first + size]]
            # Repeats round a batch up to a power of two, which bounds its shapes.
            yield members, np.resize(members, min(size, 1 << (len(members) - 1).bit_length())), bucket.width


def packed(lengths: Sequence[int], narrowest: int) -> list[Bucket]:
    return one_a_row(lengths) if len(lengths) == 1 else best_fit(lengths, narrowest)


def best_fit(lengths: Sequence[int], narrowest: int) -> list[Bucket]:
    """Longest first. A text that fits in no open row opens the narrowest that holds it."""
    buckets: dict[int, Bucket] = {}
    gaps: list[tuple[int, int, int]] = []  # (free tokens, width, row), sorted
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        tokens = lengths[text]
        if (best := bisect_left(gaps, (tokens,))) < len(gaps):
            free, width, row = gaps.pop(best)
        else:
            free = width = narrowest if tokens <= narrowest else 1 << (tokens - 1).bit_length()
            slots = width // _TOKENS_A_SLOT
            slots = slots if width == narrowest else min(slots, _MOST_SLOTS)
            rows = buckets.setdefault(width, Bucket(width, slots, [])).rows
            row = len(rows)
            rows.append([])
        buckets[width].rows[row].append(text)
        if free > tokens and len(buckets[width].rows[row]) < buckets[width].slots:
            insort(gaps, (free - tokens, width, row))
    return list(buckets.values())


def widths_of(texts: TokenTable, bucket: Bucket) -> Widths | None:
    """Of an encoder-decoder's stacks, for all texts that have a row of this width to themselves."""
    if "decoder_mask" not in texts.columns:
        return None
    alike = np.array([padded_width(own) == bucket.width for own in texts.lengths.tolist()])
    written = counts(texts.columns["decoder_mask"] > 0, texts.bounds)[alike]
    return Widths(*(padded_width(int(own.max())) for own in (texts.lengths[alike] - written, written)))


class Placement:
    """Where the texts of a bucket lie in `count` rows. Spare rows are all padding."""

    def __init__(self, texts: TokenTable, bucket: Bucket, count: int) -> None:
        self._texts, self._bucket, self._count = texts, bucket, count
        sizes = np.array(list(map(len, bucket.rows)))
        self.numbers = np.fromiter(chain.from_iterable(bucket.rows), int)
        self._rows, self._slots = np.repeat(np.arange(len(sizes)), sizes), ranges(0 * sizes, sizes)
        self._lengths = texts.bounds[self.numbers + 1] - texts.bounds[self.numbers]
        before = np.cumsum(self._lengths) - self._lengths
        self._starts = before - before[np.arange(len(before)) - self._slots]
        self._positions = ranges(0 * before, self._lengths)
        self._places = self._spread(self._rows), self._spread(self._starts) + self._positions
        self.token_numbers = self._spread(texts.bounds[self.numbers]) + self._positions  # in `texts`

    def _spread(self, values: Int[np.ndarray, " texts"]) -> Int[np.ndarray, " tokens"]:
        return np.repeat(values, self._lengths)

    @property
    def shares_row(self) -> Bool[np.ndarray, " texts"]:
        return np.bincount(self._rows)[self._rows] > 1

    def on_all_tokens(self, holds: Bool[np.ndarray, "rows T"]) -> Bool[np.ndarray, " texts"]:
        return np.logical_and.reduceat(holds[self._places], np.cumsum(self._lengths) - self._lengths)

    def rows(self, layout: Layout) -> Row:
        flat = {"segments": self._spread(self._slots), "positions": self._positions}
        flat |= {"key_mask": np.ones_like(self._positions), "token_type_ids": np.zeros_like(self._positions)}
        flat |= {name: own[self.token_numbers] for name, own in self._texts.columns.items()}
        arrays: dict[str, Any] = {}
        for name, values in flat.items():
            dtype = bool if name in MASKS else values.dtype if values.ndim > 1 else np.int32
            arrays[name] = self.by_token(values.astype(dtype), _PADDING.get(name, 0))
        readouts = self._starts + (self._lengths - 1 if layout.reads_last else 0)
        arrays["widths"] = widths_of(self._texts, self._bucket)
        return Row(readout=self.by_slot(readouts.astype(np.int32)), **arrays)

    def by_token(self, flat: Shaped[np.ndarray, "tokens ..."], padding: int = 0) -> Shaped[Any, "rows T ..."]:
        laid_out = np.full((self._count, self._bucket.width, *flat.shape[1:]), padding, flat.dtype)
        laid_out[self._places] = flat
        return laid_out

    def by_slot(self, values: Shaped[np.ndarray, "texts ..."]) -> Shaped[Any, "rows S ..."]:
        laid_out = np.zeros((self._count, self._bucket.slots, *values.shape[1:]), values.dtype)
        laid_out[self._rows, self._slots] = values
        return laid_out

    def from_slots(self, laid_out: Shaped[np.ndarray, "rows S ..."]) -> Shaped[np.ndarray, "texts ..."]:
        return laid_out[self._rows, self._slots]

    def from_tokens(self, laid_out: Shaped[np.ndarray, "rows ... T"]) -> Shaped[np.ndarray, "... tokens"]:
        return np.moveaxis(laid_out, 0, -2)[..., *self._places]
