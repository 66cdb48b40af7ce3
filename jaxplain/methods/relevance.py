"""Layer-wise relevance propagation: the one model, under other backward rules."""

from functools import partial
from typing import Annotated, Literal

from jaxtyping import Array, Float

from jaxplain.basics.arrays import positive
from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.options import Between, Index
from jaxplain.methods.common import roll
from jaxplain.methods.input_gradients import gradient_x_input
from jaxplain.methods.passes.forward import Gradients
from jaxplain.methods.passes.run import Run
from jaxplain.methods.rules.alpha_beta import AlphaBetaRules
from jaxplain.methods.rules.chefer import (
    CheferRules,
    MaskLRPCodeRules,
    MaskLRPPaperRules,
    ProjectionRule,
    QASeed,
    RuleSet,
)
from jaxplain.methods.rules.slopes import WuOngRules
from jaxplain.methods.scoring.diagnostics import Diagnosed, Diagnostics
from jaxplain.methods.scoring.one_row import Scores
from jaxplain.methods.scoring.pure import formula_of, method
from jaxplain.models.families.table import FAMILIES

Alpha = Annotated[float, Between(0)]
_relevance = partial(method, class_specific=True, needs_head_rules=True)
# These rules divide by sums that nearly cancel, so rounded products would change the scores.
_dividing = partial(_relevance, needs_class=True, full_precision=True)


def _propagated(run: Run, rules: CheferRules) -> tuple[Gradients, Diagnostics]:
    if rules.projection_rule == "conv1d" and not FAMILIES[run.config.family].conv1d:
        raise JaxplainError(f"projection_rule='conv1d' is for GPT-2, not {run.config.family}. Leave it out.")
    if rules.qa_seed == "broadcast" and not run.task.output_names:
        raise JaxplainError("qa_seed='broadcast' is for question answering. Leave it out.")
    relevance = run.gradients(rules)
    return relevance, Diagnostics(dead=run.row.per_text(abs(relevance.hidden[-1]).sum(-1)) == 0)


def _weighted_rollout(
    run: Run, rules: CheferRules, start_layer: int, normalize_rows: bool, factor: int = 1
) -> Diagnosed:
    relevance, diagnostics = _propagated(run, rules)
    blocks = run.blocks(run.gradients(), relevance)
    scores = roll(run.readout, blocks, lambda a, g, r: positive(g * factor * r), start_layer, normalize_rows)
    return Diagnosed(scores, diagnostics)


@_dividing(source="Bach et al. 2015; Chefer et al. 2021a", cost="1 F + 1 R", signed=True)
def full_lrp(
    run: Run,
    *,
    alpha: Alpha = 1.0,
    rules: RuleSet = "chefer",
    projection_rule: ProjectionRule = "alpha_beta",
    qa_seed: QASeed = "position",
) -> Diagnosed:
    """The relevance that reaches each token's embedding; sums to 1."""
    relevance, diagnostics = _propagated(run, CheferRules(run.config, alpha, rules, projection_rule, qa_seed))
    return Diagnosed(relevance.embedding_output.sum(-1), diagnostics)


@_dividing(
    source="Voita et al. 2019; Chefer et al. 2021a",
    cost="1 F",
    signed=False,
    signed_with=lambda options: not options["rectify"],
)
def partial_lrp(
    run: Run,
    *,
    rectify: bool = True,
    alpha: Alpha = 1.0,
    rules: RuleSet = "chefer",
    projection_rule: ProjectionRule = "alpha_beta",
    qa_seed: QASeed = "position",
) -> Diagnosed:
    """The rectified relevance of the last block's attention from the readout token, averaged over heads."""
    relevance, diagnostics = _propagated(run, CheferRules(run.config, alpha, rules, projection_rule, qa_seed))
    by_head = run.attention(-1, relevance).readout_row(lambda a, r: positive(r) if rectify else r)
    return Diagnosed(by_head.mean(0), diagnostics)


@_dividing(source="Chefer et al. 2021a (TransAtt)", cost="1 F + 1 B + 1 R", signed=False)
def transformer_attribution(
    run: Run,
    *,
    start_layer: Index = 0,
    normalize_rows: bool = True,
    alpha: Alpha = 1.0,
    rules: RuleSet = "chefer",
    projection_rule: ProjectionRule = "alpha_beta",
    qa_seed: QASeed = "position",
) -> Diagnosed:
    """The rollout of attention's relevance times its gradient, rectified."""
    chefer = CheferRules(run.config, alpha, rules, projection_rule, qa_seed)
    return _weighted_rollout(run, chefer, start_layer, normalize_rows)


@_dividing(source="Song et al. 2024", cost="1 F + 1 B + 1 R", signed=False)
def mask_lrp(
    run: Run,
    *,
    head_mask: Float[Array, "L H"] | None = None,
    variant: Literal["code", "paper"] = "code",
    start_layer: Index = 0,
    normalize_rows: bool = True,
    alpha: Alpha = 1.0,
    rules: RuleSet = "chefer",
    projection_rule: ProjectionRule = "alpha_beta",
    qa_seed: QASeed = "position",
) -> Diagnosed:
    """Transformer attribution, with relevance flowing only through the heads that a mask keeps.

    `head_mask` is an [L, H] array of 0 and 1, a HeadMask, or the path of a saved one.
    """
    if head_mask is None:
        raise JaxplainError(
            "mask_lrp needs a head mask. Make one with `jaxplain heads`, then write mask_lrp:head_mask=FILE."
        )
    kind = MaskLRPCodeRules if variant == "code" else MaskLRPPaperRules
    masked = kind(run.config, alpha, rules, projection_rule, qa_seed, head_mask=head_mask)
    # The authors' code keeps attention's relevance before it is halved.
    factor = 2 if variant == "code" else 1
    return _weighted_rollout(run, masked, start_layer, normalize_rows, factor)


@_dividing(source="Wu and Ong 2021 (LRP)", cost="1 F + 1 B", signed=False, explains_parts=False)
def wu_ong_lrp(run: Run, *, variant: Literal["code", "paper"] = "code", alpha: Alpha = 0.5) -> Scores:
    """The head's αβ relevance, carried to the embeddings by the gradient, as an L1 norm.

    `variant="paper"` applies the αβ rule to every layer's Jacobian instead, with β = 1 − `alpha`.
    """
    if variant == "code" and alpha != 0.5:
        raise JaxplainError("The authors' code fixes alpha at 0.5. Add variant='paper' to choose another.")
    forward = run.forward(WuOngRules(run.config) if variant == "code" else AlphaBetaRules(run.config, alpha))
    return abs(forward.backward(forward.logits * run.seed(forward.logits)).embedding_output).sum(-1)


@_relevance(source="Achtibat et al. 2024", cost="1 F + 1 B", signed=True)
def attn_lrp(run: Run) -> Scores:
    """Word embeddings times a gradient that shares each product of activations evenly."""
    return formula_of(gradient_x_input)(run, wrt="word_embedding", rules="attn_lrp")


@_relevance(source="Ali et al. 2022", cost="1 F + 1 B", signed=True)
def cp_lrp(run: Run) -> Scores:
    """Word embeddings times a gradient that holds attention constant."""
    return formula_of(gradient_x_input)(run, wrt="word_embedding", rules="cp")
