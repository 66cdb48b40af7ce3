"""The ordinary gradient, with attention's backward pass written out."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxplain.models.attention.attending import Attended, attend, sweep
from jaxplain.models.attention.heads import Heads
from jaxplain.models.rules import Rules
from jaxplain.numerics import positive
from jaxplain.rule_sets.backward import with_backward


class ToAttention(NamedTuple):
    """What a backward pass sends to A, in linear memory: `factor`·Vᵀ, or that times A."""

    factor: Float[Array, "H n d"]
    times_attention: bool = False
    gradsam_sums: Float[Array, "H T"] | None = None  # the column sums of `gradsam_map`

    def in_tile(self, tile: Heads, attention: Float[Array, "h n m"], factor: Float[Array, "h n d"]) -> Array:
        sent = tile.against_values(factor)
        return attention * sent if self.times_attention else sent


def gradsam_map(attention: Float[Array, "h n m"], gradient: Float[Array, "h n m"]) -> Float[Array, "h n m"]:
    return attention * positive(gradient)


def weighted_rows(vector: Float[Array, "h n 1"], matrix: Float[Array, "h n m"]) -> Float[Array, "h 1 m"]:
    """vᵀ·M. On a CPU, XLA can take many times as long for the same as a sum."""
    return jnp.matmul(vector.mT, matrix, precision="highest")


def to_inputs(heads: Heads, queries: Array, keys: Array, values: Array, by_offset: Any = None) -> Heads:
    """A backward rule's result for `heads`."""
    by_offset = by_offset or jax.tree.map(lambda _: None, heads.by_offset)
    return replace(heads, queries=queries, keys=keys, values=values, by_offset=by_offset, mask=None)  # type: ignore[arg-type]


class GradientRules(Rules):
    """The base of every rule set that methods run backward.

    Autodiff gives the same gradient under plain `Rules`, but in tiles it is slower and gathers no sums.
    """

    def attend(self, heads: Heads, probe: Float[Array, "H T"] | None) -> Attended:
        return with_backward(lambda heads, _: attend(heads), _through_attention)(heads, probe)

    def to_attention(
        self,
        incoming: Float[Array, "H n d"],
        context: Float[Array, "H n d"],
        column_sums: Float[Array, "H T"],
    ) -> ToAttention:
        """From what reached the `context`, and what `attend` sent to its probe."""
        return ToAttention(incoming, gradsam_sums=column_sums)


def _through_attention(
    incoming: Attended, attended: Attended, heads: Heads, probe: Array | None
) -> tuple[Heads, Array | None]:
    """G = dO·Vᵀ and dS = A ⊙ (G − δ), where δ = Σ_d O ⊙ dO (Dao et al. 2022)."""

    def in_tile(tile: Heads, attention: Float[Array, "h n m"], own: PyTree) -> tuple[PyTree, PyTree]:
        to_context, delta = own
        gradient = tile.against_values(to_context)
        to_scores = attention * (gradient - delta)
        # A and G are at hand here, so Grad-SAM needs no sweep of its own. Unread, the compiler drops this.
        sums = weighted_rows(jnp.ones_like(delta), gradsam_map(attention, gradient))
        _, to_terms = jax.vjp(lambda terms: terms.added_to(to_scores, tile.mask), tile.by_offset)
        (terms,) = to_terms(to_scores)
        to_keys = (
            tile.onto_keys(to_scores, tile.queries),
            tile.onto_keys(attention, to_context),
            sums,
            terms.by_key,
            None if tile.key_bias is None else weighted_rows(jnp.ones_like(delta), to_scores),
        )
        return (tile.onto_queries(to_scores, tile.keys), terms.by_query), to_keys

    delta = (incoming.context * attended.context).sum(-1, keepdims=True)
    to_queries, to_keys = sweep(in_tile, heads, attended, (incoming.context, delta))
    (queries, by_query), (keys, values, sums, by_key, key_bias) = to_queries, to_keys
    by_offset = replace(heads.by_offset, by_query=by_query, by_key=by_key)
    to_heads = to_inputs(heads, heads.scale * queries, heads.scale * keys.mT, values.mT, by_offset)
    return replace(to_heads, key_bias=key_bias), None if probe is None else sums[:, 0]
