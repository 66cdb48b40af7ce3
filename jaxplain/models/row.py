"""A row of tokens that holds one text or several."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxplain.errors import JaxplainError


def same_segment(segments: Int[Array, " T"]) -> Bool[Array, "T T"]:
    return (segments[:, None] == segments[None, :]) & (segments >= 0)


def segment_total(values: Shaped[Array, " T"], segments: Int[Array, " T"]) -> Shaped[Array, " T"]:
    """At each token, the sum of `values` over its own text."""
    return jnp.where(same_segment(segments), values, 0).sum(-1, dtype=values.dtype)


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

    def require(self, name: str) -> Shaped[Array, " T"]:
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
    def same_text(self) -> Bool[Array, "T T"]:
        return same_segment(self.segments)

    @property
    def membership(self) -> Bool[Array, "S T"]:
        return jnp.arange(self.readout.shape[-1])[:, None] == self.segments

    @property
    def lengths(self) -> Int[Array, " T"]:
        """At each token, the length of its text; 1 on padding, so that it can divide."""
        return jnp.maximum(self.same_text.sum(-1), 1)

    def visible(self, causal: bool) -> Bool[Array, "T T"]:
        """Which keys each query attends to. One that would see nothing sees itself."""
        # XLA merges equal forward passes, such as those under two rule sets, unless they hold an eye or a tril.
        itself = (self.segments[:, None] == self.segments) & (self.positions[:, None] == self.positions)
        visible = self.same_text & self.key_mask
        visible = visible & (self.positions[:, None] >= self.positions) if causal else visible
        return visible | (itself & ~visible.any(-1, keepdims=True))

    def total(self, values: Shaped[Array, " T"]) -> Shaped[Array, " T"]:
        return segment_total(values, self.segments)

    def maximum(self, values: Float[Array, " T"]) -> Float[Array, " T"]:
        """At each token, the largest of `values` in its text; 0 on padding."""
        return jnp.where(self.real, jnp.where(self.same_text, values, -jnp.inf).max(-1), 0)

    def per_text(self, values: Shaped[Array, " T"]) -> Shaped[Array, " S"]:
        """The sum of `values` over each text."""
        return jnp.where(self.membership, values, 0).sum(-1)

    def per_token(self, values: Shaped[Array, "S ..."]) -> Shaped[Array, "T ..."]:
        """Each text's value, repeated at its tokens."""
        return values[jnp.maximum(self.segments, 0)]

    def indicator(self, places: Int[Array, " S"]) -> Bool[Array, " T"]:
        """True at one given place in each text."""
        return self.real & (self.per_token(places) == jnp.arange(self.width))
