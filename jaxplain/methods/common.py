"""Steps that several families of methods share."""

from collections.abc import Sequence
from typing import Literal, cast

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplain.basics.arrays import l2_norm, ratio, sums_by
from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.options import layer_index
from jaxplain.methods.passes.attention_maps import AttentionMaps, Map, attention_itself
from jaxplain.methods.passes.run import Run
from jaxplain.models.branches.attention import Attention
from jaxplain.models.branches.feed_forward import FeedForward
from jaxplain.models.row import Row

Reduce = Literal["sum", "l1", "l2", "squared_l2"]
# ALTI and DecompX write the block out for themselves, so they refuse a choice of layout that they do not know.
WRITTEN_OUT_CHOICES = ("causal", "pre_norm", "positions_follow_padding", "reads_last", "framed")


def written_out(run: Run, layer: int, method: str) -> tuple[Attention, FeedForward]:
    """A block's branches, for a formula that knows just these two."""
    branches = tuple(run.model.blocks[layer].branches)
    if (kinds := [type(own) for own in branches]) != [Attention, FeedForward]:
        names = " and ".join(kind.__name__ for kind in kinds)
        raise JaxplainError(f"{method} is not defined for a block of {names}. Choose another method.")
    return cast(tuple[Attention, FeedForward], branches)


def reduced(x: Float[Array, "T D"], how: Reduce) -> Float[Array, " T"]:
    return {
        "sum": lambda: x.sum(-1),
        "l1": lambda: abs(x).sum(-1),
        "l2": lambda: l2_norm(x),
        "squared_l2": lambda: jnp.square(x).sum(-1),
    }[how]()


def roll(
    start: Float[Array, " T"],
    blocks: Sequence[AttentionMaps],
    f: Map = attention_itself,
    start_layer: int = 0,
    normalize_rows: bool = False,
    factor: float = 1,
) -> Float[Array, " T"]:
    """start · M̂_L ⋯ M̂_1, where M̂ is `factor` times the identity plus the heads' mean of the map f.

    What a decoder sends across waits aside for its encoder's turn, and then the decoder's own result does.
    """
    vector, aside = start, 0 * start
    for maps in reversed(blocks[layer_index(start_layer, len(blocks)) :]):
        if maps.ends_encoder:
            vector, aside = aside, vector
        vector = vector / (maps.row_sums(f).mean(0) + 1) if normalize_rows else factor * vector
        attended = maps.left(vector, f).mean(0)
        vector, aside = (vector, aside + attended) if maps.crosses else (vector + attended, aside)
    return vector + aside


def shares(scores: Float[Array, " T"], row: Row) -> Float[Array, " T"]:
    """|s| / Σ|s| within each text."""
    return ratio(abs(scores), row.total(abs(scores)))


def fresh_pooled(scores: Float[Array, " T"], run: Run, drop_query: bool) -> Float[Array, " T"]:
    """FRESH: word totals, without special tokens and the query, as shares. A word's pieces split its share."""
    row = run.row
    if row.word_ids is None or row.sequence_ids is None:
        raise JaxplainError(
            "Pooling by word needs 'word_ids' and 'sequence_ids' in the batch. Make it with jaxplain.encode."
        )
    # The query is the question that a context follows, and elsewhere the second text.
    query = False if run.task.query_sequence is None else row.sequence_ids == run.task.query_sequence
    kept = (row.word_ids >= 0) & ~jnp.logical_and(query, drop_query)
    words = jnp.where(kept & row.real, row.first_alike(row.word_ids), -1)
    means = ratio(sums_by(words, scores), sums_by(words, jnp.ones_like(scores)))
    return shares(jnp.where(words >= 0, means[words], 0), row)
