"""Methods that read attention alone."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from jaxtyping import Array, Float

from jaxplain.basics.options import Index, layer_index
from jaxplain.methods.common import fresh_pooled, roll
from jaxplain.methods.passes.run import Run
from jaxplain.methods.scoring.one_row import Scores
from jaxplain.methods.scoring.pure import method

Query = Literal["readout", "mean"]
attention_only = partial(method, cost="1 F", signed=False, class_specific=False)


def _reads_position(options: Mapping[str, Any]) -> bool:
    return options.get("query") != "mean"


def _queries(run: Run, query: Query) -> Float[Array, " T"]:
    if query == "readout":
        return run.readout
    return run.row.real.astype(run.config.float_type) / run.row.lengths


def _attended(run: Run, layer: int, query: Query) -> Scores:
    maps = run.attention(layer_index(layer, run.config.layers))
    return (maps.readout_row() if query == "readout" else maps.left(_queries(run, query))).mean(0)


@attention_only(source="Qiang et al. 2022 (RawAtt)", reads_position=_reads_position)
def raw_attention(run: Run, *, layer: int = -1, query: Query = "readout") -> Scores:
    """Attention from the readout token in one block, averaged over heads.

    `layer` counts blocks from 0, or back from -1. `query="mean"` averages over all queries.
    """
    return _attended(run, layer, query)


@attention_only(source="Jain et al. 2020 (FRESH)")
def cls_attention(run: Run, *, layer: int = -1, drop_query: bool = True) -> Scores:
    """Raw attention pooled by word, without special tokens and the question; sums to 1."""
    return fresh_pooled(_attended(run, layer, "readout"), run, drop_query)


@attention_only(source="Abnar and Zuidema 2020", reads_position=_reads_position)
def attention_rollout(run: Run, *, start_layer: Index = 0, query: Query = "readout") -> Scores:
    """The product over blocks of head-averaged attention plus the identity; sums to 1."""
    # Every row of A + I sums to 2.
    return roll(_queries(run, query), run.blocks(), start_layer=start_layer, factor=1 / 2)


@attention_only(source="Wu and Ong 2021 (LAT)")
def attention_tracing(run: Run, *, mix_heads: bool = False) -> Scores:
    """The product over blocks of each head's attention, with no residual; sums to the number of heads.

    `mix_heads=True` averages the heads in every block, and sums to 1.
    """
    *earlier, last = run.blocks()
    traces = last.readout_row()
    for maps in reversed(
        earlier[: run.config.encoder_layers or None]
    ):  # cross-attention leads to the encoder
        traces = maps.left(traces.mean(0) if mix_heads else traces)
    return traces.mean(0) if mix_heads else traces.sum(0)
