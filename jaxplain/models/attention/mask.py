"""Which keys each query sees, as a rule about tokens and not as a [T, T] array."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxplain.basics.arrays import entry
from jaxplain.models.attention.grid import Grid
from jaxplain.models.attention.kernels.plan import Kernels
from jaxplain.models.row import Row


@dataclass(frozen=True)
class Reach:
    """How far a block looks within a text."""

    causal: bool = False
    window: int | None = None  # the greatest distance between a query and a key that it sees
    crosses: bool = False  # from a decoder's tokens to its encoder's


class Side(NamedTuple):
    """The queries or the keys."""

    segments: Int[Array, " n"]
    positions: Int[Array, " n"]
    # Of a key: the user's key mask. Of a query: whether no key is in its reach, so that it sees itself.
    marked: Bool[Array, " n"]

    def cut(self, grid: Grid) -> "Side":
        return Side(
            grid.cut(self.segments, 0, fill=-1), grid.cut(self.positions, 0), grid.cut(self.marked, 0)
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tiling:
    """The tiles that need work, by query and then by key; or None, where the grid skips none."""

    grid: Grid = field(metadata={"static": True})
    visible: Bool[Array, "count count"] | None = None
    same_text: Bool[Array, "count count"] | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mask:
    queries: Side
    keys: Side
    reach: Reach = field(metadata={"static": True})
    tiling: Tiling | None = None  # None where plain code handles the matrix whole
    kernels: Kernels | None = field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, row: Row, reach: Reach, grid: Grid | None, kernels: Kernels | None = None) -> Self:
        tokens = Side(row.segments, row.positions, row.key_mask)
        mask = cls(tokens, tokens, reach)
        if grid is None and kernels is None:
            return mask.whole()
        queries = tokens._replace(marked=mask._sees_no_key() & row.real)
        mask = cls(queries, tokens, reach, None if grid is None else Tiling(grid), kernels)
        return mask._surveyed(grid) if grid and grid.skips else mask

    @classmethod
    def across(cls, decoder: Row, encoder: Row) -> Self:
        """Positions play no part. Padding joins the first key's text, so that its softmax stays finite."""
        segments = jnp.where(decoder.real, decoder.segments, encoder.segments[0])
        keys = Side(encoder.segments, 0 * encoder.positions, encoder.key_mask)
        return cls(Side(segments, 0 * segments, decoder.key_mask), keys, Reach(crosses=True)).whole()

    @property
    def keeps_matrix(self) -> bool:
        return self.tiling is None and self.kernels is None

    def whole(self) -> Self:
        """Without tiles. Padding then sees itself too, which keeps its softmax finite."""
        alone = ~self._in_reach.any(-1)
        return replace(self, queries=self.queries._replace(marked=alone), tiling=None, kernels=None)

    def at(self, places: Int[Array, " n"]) -> Self:
        """For some of the queries."""
        return replace(self, queries=Side(*(own[places] for own in self.queries))).whole()

    def _sees_no_key(self) -> Bool[Array, " T"]:
        """A query that sees any key sees the nearest on one side, so no pair need be stored."""
        places, shown = jnp.arange(len(self.keys.marked)), self.keys.marked & (self.keys.segments >= 0)
        before = jax.lax.cummax(jnp.where(shown, places, 0))
        after = jax.lax.cummin(jnp.where(shown, places, places[-1]), reverse=True)

        def sees_one(query: Side, nearest: Side) -> Bool[Array, ""]:
            return replace(self, queries=entry(query, None), keys=nearest)._in_reach.any()

        return ~jax.vmap(sees_one)(self.queries, entry(self.keys, jnp.stack([before, after], -1)))

    def _surveyed(self, grid: Grid) -> Self:
        def by_tile(pairs: Bool[Array, "n T"]) -> Bool[Array, " count"]:
            return grid.cut(pairs.any(0), 0).any(-1)

        def survey(queries: Side) -> tuple[Array, Array]:
            band = replace(self, queries=queries)
            return by_tile(band.visible), by_tile(band.same_text)

        visible, same_text = jax.lax.map(survey, self.queries.cut(grid))
        return replace(self, tiling=Tiling(grid, _in_any_row(visible), _in_any_row(same_text)))

    @property
    def offsets(self) -> Int[Array, "n m"]:
        """From each query to each key. Deleting tokens renumbers positions, so places in the row would not do."""
        return self.keys.positions - self.queries.positions[:, None]

    @property
    def same_text(self) -> Bool[Array, "n m"]:
        return (self.queries.segments[:, None] == self.keys.segments) & (self.keys.segments >= 0)

    @property
    def _in_reach(self) -> Bool[Array, "n m"]:
        pairs = self.same_text & self.keys.marked
        if self.reach.causal:
            pairs &= self.offsets <= 0
        if self.reach.window is not None:
            pairs &= abs(self.offsets) <= self.reach.window
        return pairs

    @property
    def visible(self) -> Bool[Array, "n m"]:
        # XLA merges equal forward passes, such as those under two rule sets, unless they hold an eye or a tril.
        itself = (self.queries.segments[:, None] == self.keys.segments) & (self.offsets == 0)
        return self._in_reach | (itself & self.queries.marked[:, None])


@jax.custom_batching.custom_vmap
def _in_any_row(needed: Bool[Array, "count count"]) -> Bool[Array, "count count"]:
    """One answer for a whole batch. Under `vmap`, a `cond` that differs between rows would skip nothing."""
    return needed


_in_any_row.def_vmap(lambda _size, _batched, needed: (_in_any_row(needed.any(0)), False))
