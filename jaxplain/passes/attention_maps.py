"""Sums and vector products of a block's attention A and its gradient G, which need never be stored whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxplain.models.attention.attending import Attended, attend, sweep
from jaxplain.models.attention.heads import Heads
from jaxplain.rule_sets.gradient import ToAttention, gradsam_map, weighted_rows

# Entry by entry, of A and then of what each backward pass sends to A. It must be 0 where all those passes
# send 0, or without a pass where A is 0: such entries may be skipped.
Map = Callable[..., Float[Array, "h n m"]]


def attention_itself(attention: Float[Array, "h n m"]) -> Float[Array, "h n m"]:
    return attention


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

    def left(self, vector: Float[Array, "*H T"], f: Map = attention_itself) -> Float[Array, "H T"]:
        """vᵀ·M, with one vector for all heads or one for each."""
        queries = self.heads.queries
        if self.only_readouts:
            vector = jnp.where(self.has_text, vector[..., self.readouts], 0)
        vector = jnp.broadcast_to(vector, queries.shape[:2]).astype(queries.dtype)[..., None]
        _, sums = self._sweep(f, lambda matrix, own: (None, weighted_rows(own, matrix)), vector)
        return sums[:, 0]

    def column_sums(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        if f is gradsam_map and (gathered := self.sent[0].gradsam_sums) is not None:
            return gathered
        return self.left(jnp.ones(self._tokens, bool), f)

    def row_sums(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        sums, _ = self._sweep(f, lambda matrix, _: (matrix.sum(-1, keepdims=True), None), None)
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
        return self._map(f, self.heads, attention, [own.factor for own in self.sent])

    @property
    def _tokens(self) -> int:
        return self.heads.keys.shape[1]

    def _map(self, f: Map, tile: Heads, attention: Array, factors: list[Array]) -> Float[Array, "h n m"]:
        counted = tile.mask.same_text if self.hidden_keys else tile.mask.visible
        sent = (own.in_tile(tile, attention, factor) for own, factor in zip(self.sent, factors, strict=True))
        return f(attention, *(jnp.where(counted, own, 0) for own in sent))

    def _sweep(self, f: Map, reduce: Callable[[Array, PyTree], PyTree], by_query: PyTree) -> PyTree:
        def in_tile(tile: Heads, attention: Array, arrays: PyTree) -> PyTree:
            factors, own = arrays
            return reduce(self._map(f, tile, attention, factors), own)

        factors = [own.factor for own in self.sent]
        return sweep(in_tile, self.heads, self.attended, (factors, by_query), self.hidden_keys)
