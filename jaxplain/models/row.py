"""A row of tokens that holds one text or several."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PyTree, Shaped

from jaxplain.basics.arrays import entry
from jaxplain.basics.errors import JaxplainError


def text_totals(values: Shaped[Array, " T"], membership: Bool[Array, "S T"]) -> Shaped[Array, " T"]:
    """At each token, the sum of `values` over its own text; 0 on padding."""
    totals = jnp.where(membership, values, 0).sum(-1, keepdims=True, dtype=values.dtype)
    return jnp.where(membership, totals, 0).sum(0, dtype=values.dtype)


def over_rows(function: Callable[..., PyTree], *stacked: PyTree) -> PyTree:
    """`vmap`, but not for a single row: an axis of length 1 leads XLA to copies and slow sums on a CPU."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.vmap(function)(*stacked)
    result = function(*entry(stacked, 0))
    return entry(result, None)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Widths:
    """At most how many of a row's tokens an encoder reads, and how many its decoder."""

    encoder: int
    decoder: int


class Row(NamedTuple):
    """T tokens, which belong to at most S texts. A padded batch is a stack of rows with S = 1."""

    segments: Int[Array, " T"]  # which text a token belongs to; -1 on padding
    positions: Int[Array, " T"]  # a token's place in its text
    readout: Int[Array, " S"]  # where in the row a classifier reads each text
    key_mask: Bool[Array, " T"]
    token_type_ids: Int[Array, " T"]
    input_ids: Int[Array, " T"] | None = None
    inputs_embeds: Float[Array, "T D"] | None = None
    special_tokens_mask: Bool[Array, " T"] | None = None
    word_ids: Int[Array, " T"] | None = None
    sequence_ids: Int[Array, " T"] | None = None
    source_ids: Int[Array, " T"] | None = None
    key_weights: Float[Array, " T"] | None = None  # a soft mask: each multiplies the attention to its token
    side_ids: Int[Array, " T"] | None = None  # 0 or 1, in a pair whose two texts are embedded apart
    pooling_mask: Bool[Array, " T"] | None = None  # False on a prompt that an embedding leaves out
    decoder_mask: Bool[Array, " T"] | None = (
        None  # the tokens of an encoder-decoder's response, and its start
    )
    widths: Widths | None = None  # without them, each stack pays for the whole row

    def require(self, name: str) -> Shaped[Array, " T"]:
        if name == "source_ids" and self.source_ids is None:
            raise JaxplainError("There are no sources. Choose them with --sources (sources in Python).")
        if (value := getattr(self, name)) is None:
            raise JaxplainError(f"This needs {name!r} in the batch. Make the batch with jaxplain.encode.")
        return value

    @property
    def width(self) -> int:
        return self.segments.shape[-1]

    @property
    def real(self) -> Bool[Array, " T"]:
        return self.segments >= 0

    @property
    def candidates(self) -> Bool[Array, " T"]:
        """The tokens that may be ranked and removed."""
        return self.real & ~self.require("special_tokens_mask")

    @property
    def membership(self) -> Bool[Array, "S T"]:
        return jnp.arange(self.readout.shape[-1])[:, None] == self.segments

    @property
    def starts(self) -> Int[Array, " S"]:
        return self.membership.argmax(-1)

    @property
    def has_text(self) -> Bool[Array, " S"]:
        return self.membership.any(-1)

    @property
    def lengths(self) -> Int[Array, " T"]:
        """At each token, the length of its text; 1 on padding, so that it can divide."""
        return jnp.maximum(self.total(self.real.astype(int)), 1)

    def total(self, values: Shaped[Array, " T"]) -> Shaped[Array, " T"]:
        return text_totals(values, self.membership)

    def maximum(self, values: Float[Array, " T"]) -> Float[Array, " T"]:
        """At each token, the largest of `values` in its text; 0 on padding."""
        return jnp.where(self.real, self.per_token(jnp.where(self.membership, values, -jnp.inf).max(-1)), 0)

    def per_text(self, values: Shaped[Array, " T"]) -> Shaped[Array, " S"]:
        """The sum of `values` over each text."""
        return jnp.where(self.membership, values, 0).sum(-1)

    def per_token(self, values: Shaped[Array, "S ..."]) -> Shaped[Array, "T ..."]:
        """Each text's value, repeated at its tokens."""
        return values[jnp.maximum(self.segments, 0)]

    def first_alike(self, labels: Int[Array, " T"]) -> Int[Array, " T"]:
        """For each token, the first place in its text that has the same label."""
        places = jnp.arange(self.width)
        order = jnp.lexsort((places, labels, self.segments))
        differs = (jnp.diff(labels[order]) != 0) | (jnp.diff(self.segments[order]) != 0)
        group_starts = jax.lax.cummax(jnp.where(jnp.append(True, differs), places, 0))
        return jnp.zeros_like(order).at[order].set(order[group_starts])

    @property
    def is_sound(self) -> Bool[Array, ""]:
        """False if `read_batch` found a traced text invalid."""
        if self.inputs_embeds is not None:
            return ~(self.real & jnp.isnan(self.inputs_embeds).any(-1)).any()
        return ~(self.real & (self.require("input_ids") < 0)).any()

    def reading_before(self, skipped_id: int | None) -> "Row":
        """With each readout at the text's last token of another id, as in `transformers`; or else its first."""
        if skipped_id is None or self.input_ids is None:
            return self
        readable = self.membership & (self.input_ids != skipped_id)
        last = jnp.where(readable, jnp.arange(self.width), -1).max(-1)
        return self._replace(readout=jnp.maximum(last, self.starts).astype(jnp.int32))

    def apart(self) -> "Row":
        """With the two sides of pair s as the texts 2s and 2s + 1; or without sides, the row itself."""
        if self.side_ids is None:
            return self
        segments = jnp.where(self.real, 2 * self.segments + self.side_ids, -1)
        row = self._replace(segments=segments, readout=jnp.repeat(self.readout, 2), side_ids=None)
        positions = jnp.where(row.real, row.positions - row.per_token(row.positions[row.starts]), 0)
        return row._replace(positions=positions, readout=row.starts.astype(jnp.int32))

    def pooling_weights(self, dtype: DTypeLike) -> Float[Array, "S T"]:
        """Equal over a text's visible tokens, as in `transformers`; or with none, all on its readout."""
        pooled = self.membership & self.key_mask
        pooled |= self.membership & self.indicator(self.readout) & ~pooled.any(-1, keepdims=True)
        weights = pooled.astype(dtype) * (1 if self.key_weights is None else self.key_weights)
        return weights / jnp.where(pooled.any(-1), weights.sum(-1), 1)[:, None]

    def indicator(self, places: Int[Array, " S"]) -> Bool[Array, " T"]:
        """True at one given place in each text."""
        return self.real & (self.per_token(places) == jnp.arange(self.width))
