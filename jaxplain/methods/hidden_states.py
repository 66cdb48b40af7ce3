"""Methods that read hidden states and their gradient."""

from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplain.basics.arrays import positive
from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.options import layer_index
from jaxplain.methods.attention_gradients import one_pass
from jaxplain.methods.passes.run import Run
from jaxplain.methods.rules.slopes import RuleName
from jaxplain.methods.scoring.diagnostics import Diagnosed, Diagnostics
from jaxplain.methods.scoring.one_row import Scores
from jaxplain.models.config import Layout
from jaxplain.models.targets.task import Scalar

Side = Literal["input", "normalized", "output"]
_ROUNDING_MARGIN = 1000  # units in the last place, below which fewer than three digits are right


def class_activations(run: Run, objective: Scalar = "logit") -> list[Float[Array, " T"]]:
    """Σ_D h ⊙ ∇h, for the embeddings and for each block's output."""
    gradients = run.gradients(objective=objective)
    return [(h * g).sum(-1) for h, g in zip(run.tensors.hidden, gradients.hidden, strict=True)]


def rounding_at(run: Run, layer: int) -> Diagnostics:
    """For each text, whether its rectified activations at this layer are all within rounding of zero.

    A state that only a LayerNorm reads is orthogonal to its gradient, as in a decoder's last block.
    """
    terms = run.tensors.hidden[layer] * run.gradients().hidden[layer]
    noise = _ROUNDING_MARGIN * jnp.finfo(terms.dtype).eps * abs(terms).sum(-1)
    above_noise, above_zero = (run.row.per_text(terms.sum(-1) > bound) for bound in (noise, 0))
    return Diagnostics(rounding=(above_noise == 0) & (above_zero > 0))


def usual_side(layout: Layout) -> Side:
    """The paper's post-norm blocks take a normalised input. A pre-norm block's branches cannot see its size.

    So enlarging it only dilutes what they add, and its product with its gradient is minus their effect. That is no
    better than chance in an encoder. A decoder measured no better after the norm, and keeps to Mask-LRP's code.
    """
    return "normalized" if layout.pre_norm and not layout.causal else "input"


def _by_block(run: Run, hidden: Side | None) -> Float[Array, "L T"]:
    # The other rules hold each norm's divisor constant, so a state's size counts again.
    hidden = hidden or (usual_side(run.config.layout) if run.rule_name == "gradient" else "input")
    if hidden == "normalized" and run.config.layout.pre_norm:
        states, gradients = run.tensors.attention_inputs, run.gradients().attention_inputs
        return jnp.stack([(states[layer] * gradients[layer]).sum(-1) for layer in states])
    activations = class_activations(run)
    return jnp.stack(activations[1:] if hidden == "output" else activations[:-1])


@one_pass(source="Qiang et al. 2022", signed=True)
def cat(
    run: Run, *, hidden: Side | None = None, per_layer: bool = False, rules: RuleName = "gradient"
) -> Scores:
    """Each block's input times its gradient, summed over blocks; `per_layer=True` gives [L, T]."""
    terms = _by_block(run.under(rules), hidden)
    return terms if per_layer else terms.sum(0)


@one_pass(
    source="Qiang et al. 2022",
    signed=True,
    signed_with=lambda options: not options["rollout"],
    pools_attention=True,
)
def attcat(
    run: Run,
    *,
    hidden: Side | None = None,
    per_layer: bool = False,
    rollout: bool = False,
    rules: RuleName = "gradient",
) -> Scores:
    """CAT, with each block's term weighted by the mean attention that the token receives there.

    `rollout=True` multiplies the blocks' terms instead of adding them, as in the paper's ablation.
    """
    if rollout and per_layer:
        raise JaxplainError("A rollout has no score for each layer. Leave out rollout or per_layer.")
    run = run.under(rules)
    blocks = dict(enumerate(run.blocks())) if rollout else run.attending()
    received = (
        run.by_layer({layer: maps.column_sums().mean(0) for layer, maps in blocks.items()}) / run.row.lengths
    )
    terms = _by_block(run, hidden) * received
    if rollout:
        return terms.prod(0)
    return terms if per_layer else terms.sum(0)


@one_pass(source="Decoding Layer Saliency (Grad-CAM)", signed=False)
def layer_grad_cam(run: Run, *, layer: int | Literal["all"] = 0) -> Scores | Diagnosed:
    """One hidden state times its gradient, rectified. Layer 0 is the embeddings; "all" gives [L + 1, T]."""
    activations = class_activations(run)
    if layer == "all":
        return positive(jnp.stack(activations))
    layer = layer_index(layer, len(activations))
    return Diagnosed(positive(activations[layer]), rounding_at(run, layer))
