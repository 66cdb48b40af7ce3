"""Methods that read attention A and its gradient G."""

from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxplain.methods.calling import Scores, method
from jaxplain.methods.common import roll
from jaxplain.methods.options import Index
from jaxplain.passes.numerics import positive, ratio
from jaxplain.passes.run import Run

ONE_PASS: dict[str, Any] = {"cost": "1 F + 1 B", "shares": "gradient", "class_specific": True}
_GRADSAM_MAPS = {
    "gradsam": lambda a, g: a * positive(g),
    "att": lambda a, g: a,
    "att_grad": lambda a, g: g,
    "att_grad_r": lambda a, g: positive(g),
    "att_x_att_grad": lambda a, g: a * g,
}


def _blocks(run: Run) -> list[tuple[jax.Array, jax.Array]]:
    gradients = run.gradients()
    return list(zip(gradients.probabilities, gradients.attention, strict=True))


@method(source="Barkan et al. 2021", signed=False, **ONE_PASS)
def gradsam(
    run: Run,
    *,
    variant: Literal["gradsam", "att", "att_grad", "att_grad_r", "att_x_att_grad"] = "gradsam",
    axis: Literal["key", "query"] = "key",
) -> Scores:
    """Attention times its rectified gradient, averaged over blocks, heads and queries.

    The other variants are the paper's ablations: A, G, G⁺ and A ⊙ G. `axis="query"` scores a token by
    what it attends to, not by the attention it receives.
    """
    maps = [_GRADSAM_MAPS[variant](a, g).sum((0, 1 if axis == "key" else 2)) for a, g in _blocks(run)]
    # In this order each block is reduced as it comes. XLA would fuse a sum of sums, and keep all blocks for it.
    return (jnp.stack(maps) / (run.config.heads * run.row.lengths)).mean(0)


@method(source="Qiang et al. 2022 (Grads)", signed=True, **ONE_PASS)
def attention_gradient(run: Run) -> Scores:
    """The gradient of the last block's attention from the readout token, averaged over heads."""
    return run.readout @ run.gradients().attention[-1].mean(0)


@method(source="Qiang et al. 2022 (AttGrads)", signed=True, **ONE_PASS)
def attention_x_gradient(run: Run) -> Scores:
    """Attention from the readout token times its gradient, averaged over heads and summed over blocks."""
    return jnp.stack([run.readout @ (a * g).mean(0) for a, g in _blocks(run)]).sum(0)


@method(source="Song et al. 2024 (CAM)", signed=False, **ONE_PASS)
def attention_cam(run: Run) -> Scores:
    """The rectified mean, over heads and queries, of the last block's attention gradient."""
    return positive(run.gradients().attention[-1].mean(0).sum(0) / run.row.lengths)


@method(source="Song et al. 2024 (GradCAM)", signed=False, **ONE_PASS)
def attention_grad_cam(run: Run) -> Scores:
    """The last block's attention, each head weighted by its mean gradient, rectified and scaled to [0, 1]."""
    row, (attention, gradient) = run.row, _blocks(run)[-1]
    weights = jax.vmap(row.total)(gradient.sum(-1)) / row.lengths**2
    cam = positive((weights[:, :, None] * attention).mean(0))
    highest = row.maximum(cam.max(-1))
    lowest = -row.maximum(-jnp.where(row.same_text, cam, highest[:, None]).min(-1))
    return ratio(run.readout @ cam - lowest, highest - lowest)


@method(source="Chefer et al. 2021b (GAE)", signed=False, **ONE_PASS)
def generic_attention(run: Run, *, start_layer: Index = 0) -> Scores:
    """The product over blocks of the identity plus rectified attention times gradient."""
    maps = [positive(a * g).mean(0) for a, g in _blocks(run)]
    return roll(run.readout, maps, start_layer, normalize_rows=False)
