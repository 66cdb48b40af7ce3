"""Layer-wise relevance propagation: the one model, under other backward rules."""

from typing import Annotated, Any, Literal

from jaxtyping import Array, Float

from jaxplain.errors import JaxplainError
from jaxplain.methods.calling import Scores, method
from jaxplain.methods.common import roll
from jaxplain.methods.options import Between, Index
from jaxplain.passes.chefer import (
    CheferRules,
    MaskLRPCodeRules,
    MaskLRPPaperRules,
    ProjectionRule,
    QASeed,
    RuleSet,
)
from jaxplain.passes.forward import Gradients
from jaxplain.passes.gradient import GradientRules
from jaxplain.passes.numerics import positive
from jaxplain.passes.run import Run
from jaxplain.passes.slopes import AttnLRPRules, ConservativeRules, WuOngRules

Alpha = Annotated[float, Between(0)]
_RELEVANCE: dict[str, Any] = {"class_specific": True, "needs_head_rules": True}
# These rules divide by sums that nearly cancel, so rounded products would change the scores.
_DIVIDING = _RELEVANCE | {"needs_class": True, "full_precision": True}


def _relevance(run: Run, rules: CheferRules) -> Gradients:
    if rules.projection_rule == "conv1d" and not run.config.is_decoder:
        raise JaxplainError(f"projection_rule='conv1d' is for GPT-2, not {run.config.family}. Leave it out.")
    if rules.qa_seed == "broadcast" and not run.config.answers_questions:
        raise JaxplainError("qa_seed='broadcast' is for question answering. Leave it out.")
    relevance = run.gradients(rules)
    dead = run.row.per_text(abs(relevance.hidden[-1]).sum(-1)) == 0
    run.reports["dead"] = dead.astype(run.config.float_type)
    return relevance


def _chefer(
    run: Run, alpha: float, rules: RuleSet, projection_rule: ProjectionRule, qa_seed: QASeed
) -> Gradients:
    return _relevance(
        run,
        CheferRules(
            run.config, alpha=alpha, rule_set=rules, projection_rule=projection_rule, qa_seed=qa_seed
        ),
    )


def _weighted_rollout(
    run: Run, relevance: Gradients, start_layer: int, normalize_rows: bool, factor: int = 1
) -> Scores:
    blocks = run.blocks(run.gradients(), relevance)
    return roll(run.readout, blocks, lambda a, g, r: positive(g * factor * r), start_layer, normalize_rows)


@method(source="Bach et al. 2015; Chefer et al. 2021a", cost="1 F + 1 R", signed=True, **_DIVIDING)
def full_lrp(
    run: Run,
    *,
    alpha: Alpha = 1.0,
    rules: RuleSet = "chefer",
    projection_rule: ProjectionRule = "alpha_beta",
    qa_seed: QASeed = "position",
) -> Scores:
    """The relevance that reaches each token's embedding; sums to 1."""
    return _chefer(run, alpha, rules, projection_rule, qa_seed).hidden[0].sum(-1)


@method(source="Voita et al. 2019; Chefer et al. 2021a", cost="1 F", signed=False, **_DIVIDING)
def partial_lrp(
    run: Run,
    *,
    rectify: bool = True,
    alpha: Alpha = 1.0,
    rules: RuleSet = "chefer",
    projection_rule: ProjectionRule = "alpha_beta",
    qa_seed: QASeed = "position",
) -> Scores:
    """The rectified relevance of the last block's attention from the readout token, averaged over heads."""
    maps = run.attention(-1, _chefer(run, alpha, rules, projection_rule, qa_seed))
    return maps.readout_row(lambda a, r: positive(r) if rectify else r).mean(0)


@method(source="Chefer et al. 2021a (TransAtt)", cost="1 F + 1 B + 1 R", signed=False, **_DIVIDING)
def transformer_attribution(
    run: Run,
    *,
    start_layer: Index = 0,
    normalize_rows: bool = True,
    alpha: Alpha = 1.0,
    rules: RuleSet = "chefer",
    projection_rule: ProjectionRule = "alpha_beta",
    qa_seed: QASeed = "position",
) -> Scores:
    """The rollout of attention's relevance times its gradient, rectified."""
    relevance = _chefer(run, alpha, rules, projection_rule, qa_seed)
    return _weighted_rollout(run, relevance, start_layer, normalize_rows)


@method(source="Song et al. 2024", cost="1 F + 1 B + 1 R", signed=False, **_DIVIDING)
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
) -> Scores:
    """Transformer attribution, with relevance flowing only through the heads that a mask keeps.

    `head_mask` is an [L, H] array of 0 and 1, a HeadMask, or the path of a saved one.
    """
    if head_mask is None:
        raise JaxplainError(
            "mask_lrp needs a head mask. Make one with `jaxplain heads`, then write mask_lrp:head_mask=FILE."
        )
    masked = (MaskLRPCodeRules if variant == "code" else MaskLRPPaperRules)(
        run.config,
        alpha=alpha,
        rule_set=rules,
        projection_rule=projection_rule,
        qa_seed=qa_seed,
        head_mask=head_mask,
    )
    # The authors' code keeps attention's relevance before it is halved.
    factor = 2 if variant == "code" else 1
    return _weighted_rollout(run, _relevance(run, masked), start_layer, normalize_rows, factor)


@method(source="Wu and Ong 2021 (LRP)", cost="1 F + 1 B", signed=False, **_DIVIDING)
def wu_ong_lrp(run: Run) -> Scores:
    """The head's αβ relevance, carried to the embeddings by the gradient, as an L1 norm."""
    forward = run.forward(WuOngRules(run.config))
    return abs(forward.backward(forward.logits * run.seed(forward.logits)).hidden[0]).sum(-1)


def _input_times_modified_gradient(run: Run, rules: GradientRules) -> Scores:
    return (run.input("word_embedding") * run.gradients(rules).words).sum(-1)


@method(source="Achtibat et al. 2024", cost="1 F + 1 B", signed=True, **_RELEVANCE)
def attn_lrp(run: Run) -> Scores:
    """Word embeddings times a gradient that shares each product of activations evenly."""
    return _input_times_modified_gradient(run, AttnLRPRules(run.config))


@method(source="Ali et al. 2022", cost="1 F + 1 B", signed=True, **_RELEVANCE)
def cp_lrp(run: Run) -> Scores:
    """Word embeddings times a gradient that holds attention constant."""
    return _input_times_modified_gradient(run, ConservativeRules(run.config))
