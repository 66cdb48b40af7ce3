"""AT2: attention, with a learnt weight for each head."""

from jaxtyping import Array, Float

from jaxplain.basics.errors import JaxplainError
from jaxplain.methods.attention import attention_only
from jaxplain.methods.passes.run import Run
from jaxplain.methods.scoring.one_row import Scores


@attention_only(source="Cohen-Wang et al. 2025", signed=True, pools_attention=True)
def at2(run: Run, *, head_weights: Float[Array, "L H"] | None = None, per_head: bool = False) -> Scores:
    """Attention from the tokens that predict the output, summed over blocks and heads with learnt weights.

    `head_weights` is an [L, H] array, or the path of those that `jaxplain at2` saved. `per_head=True` needs
    none, and gives the attention itself as [L × H, T].
    """
    attention = run.by_layer({layer: maps.readout_row() for layer, maps in run.attending().items()})
    if per_head:
        return attention.reshape(-1, run.row.width)
    if head_weights is None:
        raise JaxplainError(
            "at2 needs head weights. Learn them with `jaxplain at2`, then write at2:head_weights=FILE."
        )
    return (head_weights[..., None] * attention).sum((0, 1))
