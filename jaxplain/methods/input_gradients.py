"""Methods that differentiate by the embeddings, at the input or along a path to it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.options import Between, Samples, Steps
from jaxplain.methods.attention_gradients import one_pass
from jaxplain.methods.common import Reduce, fresh_pooled, reduced, shares
from jaxplain.methods.passes.draws import normal, token_keys, uniform
from jaxplain.methods.passes.run import Input, Run
from jaxplain.methods.rules.slopes import RescaleRules, RuleName
from jaxplain.methods.scoring.diagnostics import Diagnosed, Diagnostics
from jaxplain.methods.scoring.one_row import Scores
from jaxplain.methods.scoring.pure import method
from jaxplain.models.families.table import FAMILIES
from jaxplain.models.taps import Taps
from jaxplain.models.targets.task import Objective, Scalar
from jaxplain.models.variants import sum_over

Baseline = Literal["pad", "mask", "zero"]
Rule = Literal["gauss_legendre", "left", "right", "midpoint"]
# The gradients of p and of the loss are this one times a factor, which cancels in shares and can underflow.
_UNSATURATED: Scalar = "log_odds"


def _keeps_sign(options: Mapping[str, Any]) -> bool:
    return options.get("reduce", "sum") == "sum" and not options.get("normalize")


_along_a_path = partial(method, signed=True, signed_with=_keeps_sign, class_specific=True)


def _gradient(run: Run, wrt: Input, objective: Scalar = "logit") -> Float[Array, "T D"]:
    gradients = run.gradients(objective=objective)
    return gradients.words if wrt == "word_embedding" else gradients.embedding_output


def _size(gradient: Float[Array, "T D"], run: Run, wrt: Input, reduce: Reduce) -> Scores:
    layout = run.config.layout
    if reduce == "sum" and (wrt == "word_embedding" or layout.pre_norm) and not layout.rms_norm:
        raise JaxplainError(
            "This gradient sums to 0 at every token, since LayerNorm ignores a shift, so reduce='sum' would "
            "give only rounding error. Use 'l1' or 'l2'."
        )
    return reduced(gradient, reduce)


def _baseline(run: Run, baseline: Baseline, wrt: Input) -> Float[Array, "T D"]:
    if baseline == "zero":
        return jnp.zeros_like(run.input(wrt))
    return run.input(wrt, run.words_with(run.config.special_id(baseline), run.row.candidates))


def _starts(run: Run, baseline: Float[Array, "T D"], wrt: Input) -> list[Float[Array, "T D"]]:
    """The two texts of a similarity move one at a time, since their baselines would be alike."""
    if run.row.side_ids is None:
        return [baseline]
    return [jnp.where((run.row.side_ids == side)[:, None], baseline, run.input(wrt)) for side in (0, 1)]


def _mean(function: Callable[[Array], Array], starts: list[Float[Array, "T D"]]) -> Array:
    return jnp.stack([function(start) for start in starts]).mean(0)


@one_pass(
    source="Li et al. 2016; Wu and Ong 2021 (GS)",
    signed=False,
    signed_with=lambda options: options["reduce"] == "sum",
)
def gradient_sensitivity(
    run: Run, *, reduce: Reduce = "l2", wrt: Input = "embedding_output", objective: Objective = "logit"
) -> Scores:
    """The size of the gradient by each token's embedding."""
    return _size(_gradient(run, wrt, objective), run, wrt, reduce)


@one_pass(source="Wu and Ong 2021 (GI); Feldhus et al. 2021", signed=True, signed_with=_keeps_sign)
def gradient_x_input(
    run: Run,
    *,
    reduce: Reduce = "sum",
    wrt: Input = "embedding_output",
    objective: Objective = "logit",
    rules: RuleName = "gradient",
) -> Scores:
    """Each token's embedding times its gradient."""
    run = run.under(rules)
    return reduced(run.input(wrt) * _gradient(run, wrt, objective), reduce)


@one_pass(source="Jain et al. 2020 (FRESH)", signed=False, objective="probability", needs_class=True)
def fresh_gradient(
    run: Run,
    *,
    pool: bool = True,
    drop_query: bool = True,
    reduce: Reduce = "sum",
    wrt: Input = "embedding_output",
) -> Scores:
    """The size of embedding times the probability's gradient, pooled by word; sums to 1.

    `pool=False` gives the shares of all tokens, before pooling.
    """
    scores = shares(reduced(run.input(wrt) * _gradient(run, wrt, _UNSATURATED), reduce), run.row)
    return fresh_pooled(scores, run, drop_query) if pool else scores


@one_pass(source="Wallace et al. 2019", signed=False, objective="loss", needs_class=True)
def simple_gradient(run: Run, *, reduce: Reduce = "sum", wrt: Input = "word_embedding") -> Scores:
    """The size of word embedding times the loss's gradient; sums to 1."""
    return shares(reduced(run.input(wrt) * _gradient(run, wrt, _UNSATURATED), reduce), run.row)


@method(
    source="Smilkov et al. 2017",
    objective="loss",
    cost="10 (F + B)",
    variants_option="samples",
    signed=False,
    class_specific=True,
    needs_class=True,
)
def smooth_grad(
    run: Run,
    *,
    samples: Samples = 10,
    noise: Annotated[float, Between(0)] = 0.01,
    key: PRNGKeyArray | None = None,
    reduce: Reduce = "l1",
    wrt: Input = "word_embedding",
) -> Scores:
    """The size of the loss's gradient, averaged over noisy embeddings; sums to 1.

    `noise` is the standard deviation, as a share of the range of the text's embeddings.
    """
    x, row = run.input(wrt), run.row
    deviation = noise * (row.maximum(x.max(-1)) + row.maximum(-x.min(-1)))

    def log_slope(log_odds: Float[Array, " S"]) -> Float[Array, " S"]:
        """ln(1 − p): the size of the loss's slope by the log-odds. It is taken relative to the intact text's."""
        return jax.nn.log_sigmoid(-log_odds) if run.task.has_probabilities else 0 * log_odds

    intact = log_slope(run.explained(run.forward().logits, _UNSATURATED))

    def gradient(sample: Int[Array, ""]) -> Array:
        noisy = x + deviation[:, None] * normal(token_keys(row, key, sample), x.shape[-1])
        log_odds, pull_back = jax.vjp(lambda x: run.output_at(x, wrt, _UNSATURATED, run.rules), noisy)
        return pull_back(jnp.exp(log_slope(log_odds) - intact))[0]

    return shares(_size(sum_over(gradient, samples, run.at_once, x) / samples, run, wrt, reduce), row)


def quadrature(rule: Rule, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1]."""
    if rule == "gauss_legendre":
        from scipy.special import roots_legendre  # NumPy's needs a [steps, steps] matrix

        nodes, weights = roots_legendre(steps)
        return (nodes + 1) / 2, weights / 2
    within_step = {"left": 0, "midpoint": 0.5, "right": 1}[rule]
    return (np.arange(steps) + within_step) / steps, np.full(steps, 1 / steps)


@_along_a_path(source="Sundararajan et al. 2017", variants_option="steps", cost="25 (F + B)")
def integrated_gradients(
    run: Run,
    *,
    steps: Steps = 25,
    baseline: Baseline = "pad",
    rule: Rule = "gauss_legendre",
    objective: Objective = "logit",
    normalize: bool = False,
    reduce: Reduce = "sum",
    wrt: Input = "embedding_output",
) -> Diagnosed:
    """The gradient integrated from a baseline to the input; sums to about the change in the output.

    `normalize=True` ends with |s| / Σ|s|, as AllenNLP does.
    """
    x, starts = run.input(wrt), _starts(run, _baseline(run, baseline, wrt), wrt)
    nodes, weights = (jnp.asarray(array, x.dtype) for array in quadrature(rule, steps))

    def along_path(start: Float[Array, "T D"]) -> Array:
        def term(i: Int[Array, ""]) -> Array:
            return weights[i] * run.gradient_at(start + nodes[i] * (x - start), wrt, objective)

        return (x - start) * sum_over(term, steps, run.at_once, x)

    parts = _mean(along_path, starts)
    change = run.explained(run.forward().logits, objective)
    change -= _mean(lambda start: run.output_at(start, wrt, objective), starts)
    error = abs(run.row.per_text(parts.sum(-1)) - change)
    sums_to = change if reduce == "sum" and not normalize else None
    scores = shares(reduced(parts, reduce), run.row) if normalize else reduced(parts, reduce)
    return Diagnosed(scores, Diagnostics(change=change, completeness_error=error, sums_to=sums_to))


@_along_a_path(source="Lundberg and Lee 2017", variants_option="samples", cost="5 (F + B)")
def gradient_shap(
    run: Run,
    *,
    samples: Samples = 5,
    key: PRNGKeyArray | None = None,
    baseline: Baseline = "pad",
    reduce: Reduce = "sum",
    wrt: Input = "embedding_output",
) -> Scores:
    """Integrated gradients, at random points of the path."""
    x, starts = run.input(wrt), _starts(run, _baseline(run, baseline, wrt), wrt)

    def along_path(start: Float[Array, "T D"]) -> Array:
        def gradient(sample: Int[Array, ""]) -> Array:
            along = uniform(token_keys(run.row, key, sample, same_within_text=True))
            return run.gradient_at(start + along[:, None] * (x - start), wrt)

        return (x - start) * sum_over(gradient, samples, run.at_once, x) / samples

    return reduced(_mean(along_path, starts), reduce)


@_along_a_path(source="Lundberg and Lee 2017", cost="3 F + 2 B", needs_head_rules=True)
def deep_lift_shap(
    run: Run,
    *,
    rescale: Literal["head", "all"] = "head",
    reduce: Reduce = "sum",
    wrt: Input = "embedding_output",
) -> Scores:
    """DeepLIFT's rescale rule, averaged over two baselines: all ids 0, and the pad id for all but specials.

    `rescale="head"` changes the slope of the head's activation only; "all" adds the blocks'.
    """
    x, layers = run.input(wrt), run.config.layers
    baselines = run.input(wrt, run.words_with(0, run.row.real)), _baseline(run, "pad", wrt)
    starts = jnp.stack([start for baseline in baselines for start in _starts(run, baseline, wrt)])
    in_head = [layers] if FAMILIES[run.config.family].head_activation_is_module else []
    rescaled = range(layers + 1) if rescale == "all" else in_head

    def against(start: Float[Array, "T D"]) -> Array:
        taps = Taps()
        run.output_at(start, wrt, taps=taps)
        seen = {
            layer: z
            for (kind, layer), z in taps.seen.items()
            if kind == "preactivation" and layer in rescaled
        }
        return (x - start) * run.gradient_at(x, wrt, rules=RescaleRules(run.config, baselines=seen))

    return reduced(jax.vmap(against)(starts).mean(0), reduce)
