"""Ranking a text's tokens or words, and taking some away."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxplain.basics.arrays import Array, namespace, sums_by
from jaxplain.models.row import Row
from jaxplain.models.targets.task import Removal as Removal
from jaxplain.models.transformer import Transformer

Unit = Literal["token", "word", "source"]


def without(model: Transformer, row: Row, removed: Bool[Array, "*K T"], removal: Removal) -> Row:
    """The row with some tokens removed. The others stay where they are in it. What changes gains the axis K."""
    if removal == "delete":
        row = _deleted(model, row, removed)
    else:
        row = overwritten(model, row, removed, model.config.special_id("pad" if removal == "pad" else "mask"))
    if removal == "hide":
        row = row._replace(key_mask=row.key_mask & ~removed)
    # On the host, the engine finds the readout when it runs the changed text.
    return row if namespace(removed, *row) is np else row.reading_before(model.config.readout_skips)


def overwritten(model: Transformer, row: Row, where: Bool[Array, "*K T"], token_id: int) -> Row:
    xp = namespace(where, *row)
    if row.inputs_embeds is not None:
        row = row._replace(
            inputs_embeds=xp.where(where[..., None], model.looked_up(token_id), row.inputs_embeds)
        )
    return row if row.input_ids is None else row._replace(input_ids=xp.where(where, token_id, row.input_ids))


def _deleted(model: Transformer, row: Row, removed: Bool[Array, "*K T"]) -> Row:
    """A deleted token becomes padding and the rest are numbered again, which is the same as closing up."""
    xp = namespace(removed, *row)
    places = xp.arange(row.width)
    member = xp.arange(len(row.readout))[:, None] == row.segments
    kept = row.real & ~removed
    if "pad" in dict(model.config.special_ids) or not model.config.layout.framed:
        # A model needs a token to read, so a text with nothing left is one pad token.
        is_emptied = ~(member & kept[..., None, :]).any(-1, keepdims=True)
        lone = (member & is_emptied).any(-2) & (row.positions == 0)
        row, kept = overwritten(model, row, lone, model.config.special_id("pad")), kept | lone
    counts = xp.cumsum(member & kept[..., None, :], -1)
    readout = (counts if model.config.layout.reads_last else counts > 0).argmax(-1)
    return row._replace(
        segments=xp.where(kept, row.segments, -1),
        positions=xp.where(kept, counts[..., xp.maximum(row.segments, 0), places] - 1, 0).astype(xp.int32),
        readout=readout.astype(xp.int32),
    )


def _unit_ids(row: Row, unit: Unit) -> Int[Array, " T"]:
    return namespace(*row).arange(row.width) if unit == "token" else row.require(f"{unit}_ids")


def first_pieces(row: Row, unit: Unit = "word") -> Bool[Array, " T"]:
    """False on a unit's later tokens."""
    xp, units = namespace(*row), _unit_ids(row, unit)
    continues = (xp.diff(units, prepend=-1) == 0) & (xp.diff(row.segments, prepend=-1) == 0)
    return ~continues | (units < 0)


@dataclass(frozen=True)
class RankedSets:
    """K sets of tokens, each a stretch of one ranking. Indexed as a [K, T] mask, which is never held whole."""

    places: Int[Array, " T"]
    starts: Int[Array, " K"]
    stops: Int[Array, " K"]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Bool[Array, "*k T"]:
        return (self.places >= self.starts[index][..., None]) & (self.places < self.stops[index][..., None])


RemovedSets = Bool[Array, "K T"] | RankedSets


class Ranking(NamedTuple):
    """An order of one text's units: tokens, words or sources."""

    places: Int[Array, " T"]  # of each token's unit, from 0; T for a token that is not ranked
    size: Int[Array, ""]  # M, the number of units

    def top(self, counts: Int[Array, " K"]) -> Bool[Array, "K T"]:
        return (self.places < counts[:, None]) & (self.places < self.size)

    def all_but_top(self, counts: Int[Array, " K"]) -> Bool[Array, "K T"]:
        return (self.places >= counts[:, None]) & (self.places < self.size)

    def tokens_of(self, units: Bool[np.ndarray, "K M"]) -> Bool[np.ndarray, "K T"]:
        """On the host, from a choice of units by their places."""
        return np.pad(units, ((0, 0), (0, 1)))[:, np.minimum(self.places, self.size)]

    def spread(self, scores: Float[np.ndarray, "... M"]) -> Float[np.ndarray, "... T"]:
        """On the host, each unit's score split evenly among its tokens."""
        places = np.minimum(self.places, self.size)
        padded = np.concatenate([scores, np.zeros((*scores.shape[:-1], 1))], -1)
        return padded[..., places] / np.bincount(places)[places]

    def totals(self, scores: Float[np.ndarray, "P T"]) -> Float[np.ndarray, "P M"]:
        """On the host, each unit's score."""
        places = np.minimum(self.places, self.size)
        return np.array([np.bincount(places, own, self.size + 1)[:-1] for own in scores])


def ranked(row: Row, scores: Float[Array, " T"], unit: Unit, among: Array | None = None) -> Ranking:
    """By falling signed score, with ties to the earlier. A word's score is the sum over its pieces."""
    xp = namespace(scores, *row)
    among = row.candidates if among is None else among
    units = xp.where(among, _unit_ids(row, unit), -1)
    exists = sums_by(units, xp.ones_like(units)) > 0
    places = xp.argsort(xp.lexsort((-sums_by(units, scores), ~exists)))
    return Ranking(xp.where(units >= 0, places[units], row.width), exists.sum())
