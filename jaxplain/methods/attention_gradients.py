"""Methods that read attention A and its gradient G."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxplain.basics.arrays import positive, ratio
from jaxplain.basics.options import Index
from jaxplain.methods.common import roll
from jaxplain.methods.passes.attention_maps import Map, attention_itself
from jaxplain.methods.passes.run import Run
from jaxplain.methods.rules.slopes import RuleName
from jaxplain.methods.scoring.one_row import Scores
from jaxplain.methods.scoring.pure import method
from jaxplain.models.attention.backward import gradsam_map
from jaxplain.models.variants import QUERIES_AT_ONCE, map_over

one_pass = partial(method, cost="1 F + 1 B", class_specific=True)


def _bare(_: Array, gradient: Array) -> Array:
    return gradient


_GRADSAM_MAPS: dict[str, Map] = {
    "gradsam": gradsam_map,
    "att": attention_itself,
    "att_grad": _bare,
    "att_grad_r": lambda a, g: positive(g),
    "att_x_att_grad": jnp.multiply,
}


@one_pass(
    source="Barkan et al. 2021",
    signed=False,
    signed_with=lambda options: options["variant"] in ("att_grad", "att_x_att_grad"),
    pools_attention=True,
)
def gradsam(
    run: Run,
    *,
    variant: Literal["gradsam", "att", "att_grad", "att_grad_r", "att_x_att_grad"] = "gradsam",
    axis: Literal["key", "query"] = "key",
    rules: RuleName = "gradient",
) -> Scores:
    """Attention times its rectified gradient, averaged over blocks, heads and queries.

    The other variants are the paper's ablations: A, G, G⁺ and A ⊙ G. `axis="query"` scores a token by
    what it attends to, not by the attention it receives.
    """
    run = run.under(rules)
    f, passes = _GRADSAM_MAPS[variant], [] if variant == "att" else [run.gradients()]
    blocks = run.attending(*passes, hidden_keys=variant in ("att_grad", "att_grad_r")).values()
    sums = [(maps.column_sums(f) if axis == "key" else maps.row_sums(f)).sum(0) for maps in blocks]
    return (jnp.stack(sums) / (run.config.heads * run.row.lengths)).mean(0)


@one_pass(source="Qiang et al. 2022 (Grads)", signed=True)
def attention_gradient(run: Run) -> Scores:
    """The gradient of the last block's attention from the readout token, averaged over heads."""
    return run.attention(-1, run.gradients(), hidden_keys=True).readout_row(_bare).mean(0)


@one_pass(source="Qiang et al. 2022 (AttGrads)", signed=True, pools_attention=True)
def attention_x_gradient(run: Run) -> Scores:
    """Attention from the readout token times its gradient, averaged over heads and summed over blocks."""
    blocks = run.attending(run.gradients()).values()
    return jnp.stack([maps.readout_row(jnp.multiply).mean(0) for maps in blocks]).sum(0)


@one_pass(source="Song et al. 2024 (CAM)", signed=False)
def attention_cam(run: Run) -> Scores:
    """The rectified mean, over heads and queries, of the last block's attention gradient."""
    sums = run.attention(-1, run.gradients(), hidden_keys=True).column_sums(_bare)
    return positive(sums.mean(0) / run.row.lengths)


@one_pass(source="Song et al. 2024 (GradCAM)", signed=False)
def attention_grad_cam(run: Run) -> Scores:
    """The last block's attention, each head weighted by its mean gradient, rectified and scaled to [0, 1]."""
    row, attention = run.row, run.attention(-1)
    gradient_sums = run.attention(-1, run.gradients(), hidden_keys=True).column_sums(_bare)
    weights = jax.vmap(row.total)(gradient_sums) / row.lengths**2

    def cam(attention_row: Float[Array, "H T"]) -> Scores:
        return positive((weights * attention_row).mean(0))

    def extremes(query: Int[Array, ""]) -> tuple[Array, Array]:
        own = cam(attention.row(query))
        return own.max(), jnp.where(row.segments == row.segments[query], own, jnp.inf).min()

    highs, lows = map_over(extremes, row.width, QUERIES_AT_ONCE)
    highest, lowest = row.maximum(highs), -row.maximum(-lows)
    return ratio(cam(attention.readout_row()) - lowest, highest - lowest)


@one_pass(source="Chefer et al. 2021b (GAE)", signed=False)
def generic_attention(run: Run, *, start_layer: Index = 0) -> Scores:
    """The product over blocks of the identity plus rectified attention times gradient."""
    return roll(run.readout, run.blocks(run.gradients()), lambda a, g: positive(a * g), start_layer)
