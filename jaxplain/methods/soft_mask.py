"""The gradient by a soft mask on attention's keys."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxplain.basics.options import Between, Steps
from jaxplain.methods.input_gradients import quadrature
from jaxplain.methods.passes.run import Run
from jaxplain.methods.rules.slopes import RuleName
from jaxplain.methods.scoring.one_row import Scores
from jaxplain.methods.scoring.pure import method
from jaxplain.models.targets.task import Scalar
from jaxplain.models.variants import sum_over


@method(
    source="ours",
    cost="2 F + 1 B",
    signed=True,
    class_specific=True,
    variants_option="steps",
    has_own_pass=True,
)
def mask_gradient(
    run: Run,
    *,
    weight: Annotated[float, Between(1e-6, 1)] | None = None,
    steps: Steps = 1,
    objective: Literal["log_odds", "log_probability", "logit"] = "log_odds",
    rules: RuleName = "gradient",
) -> Scores:
    """The first-order effect of hiding each token from attention, taken where all are partly hidden.

    Each removable token has a weight m, and log m is added to its score as a key in every block. The score is the
    gradient by m at m = `weight`, which is 0.1, or 0.3 with recurrent blocks.
    With more `steps`, it is that gradient's integral from m = 0 to 1, along m = t².
    If the text has sources, only their tokens are removable. A decoder's first token keeps the weight 1.
    """
    row, dtype = run.row, run.config.float_type
    removable = run.task.removable(row) & (True if row.source_ids is None else row.source_ids >= 0)
    scalar: Scalar = "logit" if callable(run.target) else objective
    # Whichever token comes first draws the attention that has no use, so dimming it says nothing of that word.
    is_sink = (row.apart().positions == 0) & run.config.layout.causal

    # As in `Forward`, other rules must all lie on a differentiated path, or an outer gradient goes through them.
    words = row.inputs_embeds if rules == "gradient" else run.model.word_embeddings(row)

    def output(weights: Float[Array, " T"], words: Float[Array, "T D"] | None) -> Float[Array, ""]:
        masked = row._replace(key_weights=jnp.where(removable, weights, 1), inputs_embeds=words)
        return run.output_on(masked, scalar, run.under(rules).rules).sum()

    def gradient_at(m: float | Array) -> Scores:
        weights = jnp.where(is_sink, 1, jnp.zeros_like(row.positions, dtype) + m)
        return jax.grad(output, (0, 1))(weights, words)[0]

    if steps == 1:
        # A softmax makes up for dimmed keys, but nothing does for a convolution's inputs.
        return gradient_at(weight or (0.3 if run.config.recurrence else 0.1))
    t, widths = (jnp.asarray(own, dtype) for own in quadrature("gauss_legendre", steps))

    def term(i: Int[Array, ""]) -> Scores:
        return widths[i] * 2 * t[i] * gradient_at(t[i] ** 2)

    return sum_over(term, steps, run.at_once, jnp.zeros_like(row.positions, dtype))
