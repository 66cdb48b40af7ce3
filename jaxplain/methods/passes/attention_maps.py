"""Sums and vector products of a block's attention A and its gradient G, which need never be stored whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxplain.methods.rules.gradient import ToAttention
from jaxplain.models.attention.attending import attend, sweep
from jaxplain.models.attention.backward import gradsam_map
from jaxplain.models.attention.heads import Heads, Tile
from jaxplain.models.attention.softmax import Attended

# Entry by entry, of A and then of what each backward pass sends to A. It must be 0 where all those passes
# send 0, or without a pass where A is 0: such entries may be skipped.
Map = Callable[..., Float[Array, "h n m"]]


def attention_itself(attention: Float[Array, "h n m"]) -> Float[Array, "h n m"]:
    return attention


@dataclass(frozen=True)
class _TileMap:
    """A map on one tile, and its sums there. Equal ones share a kernel."""

    f: Map
    times_attention: tuple[bool, ...]  # of each pass
    hidden_keys: bool
    by_row: bool = False

    def matrix(self, tile: Tile, attention: Array, factors: list[Array]) -> Float[Array, "h n m"]:
        counted, sent = tile.mask.same_text if self.hidden_keys else tile.mask.visible, []
        for factor, times_attention in zip(factors, self.times_attention, strict=True):
            own = tile.against_values(factor)
            sent.append(jnp.where(counted, attention * own if times_attention else own, 0))
        return self.f(attention, *sent)

    def __call__(self, tile: Tile, attention: Array, arrays: PyTree) -> tuple[PyTree, PyTree]:
        factors, weights = arrays
        matrix = self.matrix(tile, attention, factors)
        return (tile.row_sums(matrix), None) if self.by_row else (None, tile.column_sums(matrix, weights))


@dataclass(frozen=True)
class AttentionMaps:
    """For each head, reductions of a map M = f(A, G, ...) with a row for each query and a column for each key.

    M is 0 between texts. G is not 0 at a text's hidden keys, but counts as 0 there without `hidden_keys`.
    """

    heads: Heads
    attended: Attended
    sent: tuple[ToAttention, ...]
    hidden_keys: bool
    readouts: Int[Array, " S"]
    has_text: Bool[Array, " S"]
    only_readouts: bool  # whether `heads` holds just those queries, all other rows of M being 0
    pooled: Float[Array, " T"] | None  # each token's weight, where an output comes from several
    crosses = ends_encoder = False  # of an encoder-decoder's blocks

    def left(self, vector: Float[Array, "*H T"], f: Map = attention_itself) -> Float[Array, "H T"]:
        """vᵀ·M, with one vector for all heads or one for each."""
        queries = self.heads.queries
        if self.only_readouts:
            vector = jnp.where(self.has_text, vector[..., self.readouts], 0)
        vector = jnp.broadcast_to(vector, queries.shape[:2]).astype(queries.dtype)[..., None]
        _, sums = sweep(self._map(f), self.heads, self.attended, (self._factors, vector), self.hidden_keys)
        return sums[:, 0]

    def column_sums(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        if f is gradsam_map and (gathered := self.sent[0].gradsam_sums) is not None:
            return gathered
        rows = self._tokens if self.only_readouts else self.heads.queries.shape[1]
        return self.left(jnp.ones(rows, bool), f)

    def row_sums(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        by_row = replace(self._map(f), by_row=True)
        sums, _ = sweep(by_row, self.heads, self.attended, (self._factors, None), self.hidden_keys)
        if not self.only_readouts:
            return sums[..., 0]
        everywhere = jnp.zeros_like(sums, shape=(len(sums), self._tokens))
        return everywhere.at[:, self.readouts].add(jnp.where(self.has_text, sums[..., 0], 0))

    def readout_row(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        """Row p of M, for all texts at once; or the mean of the rows that are pooled."""
        if self.pooled is not None:
            return self.left(self.pooled, f)
        if self.only_readouts:
            return self.column_sums(f)
        heads = self.heads.at(self.readouts)
        sent = tuple(
            own._replace(factor=own.factor[:, self.readouts], gradsam_sums=None) for own in self.sent
        )
        return replace(self, heads=heads, attended=attend(heads), sent=sent, only_readouts=True).column_sums(
            f
        )

    def row(self, query: Int[Array, ""]) -> Float[Array, "H T"]:
        """One row of A."""
        assert not self.only_readouts
        return self.heads.at(query[None]).weights()[:, 0]

    def matrix(self, f: Map = attention_itself) -> Float[Array, "H n T"]:
        """All of M, in memory that grows with the square of the row."""
        attention = self.heads.weights() if self.attended.weights is None else self.attended.weights
        return self._map(f).matrix(self.heads, attention, self._factors)

    @property
    def _tokens(self) -> int:
        return self.heads.keys.shape[1]

    @property
    def _factors(self) -> list[Float[Array, "H n d"]]:
        return [own.factor for own in self.sent]

    def _map(self, f: Map) -> _TileMap:
        return _TileMap(f, tuple(own.times_attention for own in self.sent), self.hidden_keys)
