"""The loss, and one update of the weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxplain.errors import JaxplainError
from jaxplain.methods.calling import explain_row, run_calls
from jaxplain.methods.registry import Call
from jaxplain.models.batch import Batch
from jaxplain.models.row import Row
from jaxplain.models.running import NEVER
from jaxplain.models.taps import Taps
from jaxplain.models.transformer import Transformer
from jaxplain.passes.target import Target
from jaxplain.training.examples import TrainingBatch
from jaxplain.training.penalties import Penalty

STEPS_A_CALL = 8  # XLA maps fresh working memory for each call, which can take a quarter of one step


def _task_loss(model: Transformer, row: Row, gold: Array, key: PRNGKeyArray) -> Float[Array, " S"]:
    logits = model(row, Taps(dropout_key=key))
    if not model.config.answers_questions:
        return optax.softmax_cross_entropy_with_integer_labels(logits, gold)
    within_text = jnp.where(row.membership[:, None], logits.T, NEVER)
    return optax.softmax_cross_entropy_with_integer_labels(within_text, gold).mean(-1)


def _alone(one: TrainingBatch, scores: Array | None, slot: Int[Array, ""]) -> tuple[Any, Batch]:
    """One text of a packed row, as a padded batch of its own. An empty slot stands in the first text."""
    row = one.rows
    member = jnp.where(row.membership[slot].any(), row.membership[slot], row.membership[0])

    def moved(values: Array, padding: int = 0) -> Array:
        return jnp.roll(jnp.where(member, values, padding), -member.argmax(), -1)[None]

    batch = {name: moved(row.require(name)) for name in ("input_ids", "token_type_ids")}
    batch |= {name: moved(row.require(name), -1) for name in ("word_ids", "sequence_ids")}
    batch |= {
        "attention_mask": moved(member),
        "special_tokens_mask": moved(row.require("special_tokens_mask"), 1),
    }
    if one.rationales is not None:
        batch["rationale_mask"] = moved(jnp.asarray(one.rationales))
    return None if scores is None else moved(scores), batch


def _penalty_loss(model: Transformer, one: TrainingBatch, gold: Array, penalty: Penalty, call: Call) -> Array:
    packed_scores = explain_row(model, one.rows, Target(gold), [call], 1).scores[0] if call.packs else None

    def of_text(slot: Int[Array, ""]) -> Array:
        scores, batch = _alone(one, packed_scores, slot)
        if scores is None:
            scores = run_calls(model, batch, one.gold[slot], {"": call})[""]
        if (value := jnp.asarray(penalty.function(scores, batch))).size != 1:
            raise JaxplainError(f"The penalty gave shape {value.shape} for one text. It must give a scalar.")
        return value.reshape(())

    return penalty.weight * jax.vmap(of_text)(jnp.arange(len(gold)))


def loss(
    model: Transformer, part: TrainingBatch, key: PRNGKeyArray, penalty: Penalty | None, call: Call | None
) -> Array:
    def of_row(one: TrainingBatch) -> Array:
        one = one._replace(rows=one.rows.reading_before(model.config.readout_skips))
        # Positions count from a text's start in the data, and from the row's in the model.
        starts = one.rows.membership.argmax(-1, keepdims=True) if model.config.answers_questions else 0
        gold = jnp.asarray(one.gold) + starts
        losses = _task_loss(model, one.rows, gold, jax.random.fold_in(key, one.numbers))
        if penalty and call:
            losses += _penalty_loss(model, one, gold, penalty, call)
        return jnp.where(one.weights > 0, one.weights * losses, 0).sum()

    return jax.vmap(of_row)(part).sum()


def make_steps(optimizer: optax.GradientTransformation, penalty: Penalty | None) -> Callable[..., Any]:
    """`steps(model, state, batches, key, done, count, call)` trains on the first `count` of stacked batches."""

    def step(
        model: Transformer, state: Any, batch: TrainingBatch, key: PRNGKeyArray, call: Call | None
    ) -> Any:
        def of_part(part: TrainingBatch) -> Any:
            return jax.value_and_grad(loss)(model, part, key, penalty, call)

        if len(batch.numbers) == 1:
            value, gradients = of_part(jax.tree.map(lambda x: x[0], batch))
        else:
            zero = jnp.zeros((), model.config.float_type), optax.tree.zeros_like(model)
            value, gradients = jax.lax.scan(
                lambda sums, part: (optax.tree.add(sums, of_part(part)), None), zero, batch
            )[0]
        updates, state = optimizer.update(gradients, state, model)
        return optax.apply_updates(model, updates), state, value

    @partial(jax.jit, donate_argnums=(0, 1))
    def steps(
        model: Transformer,
        state: Any,
        batches: TrainingBatch,
        key: PRNGKeyArray,
        done: int,
        count: int,
        call: Call | None,
    ) -> Any:
        def one(index: Array, carried: Any) -> Any:
            model, state, losses = carried
            batch = jax.tree.map(lambda x: x[index], batches)
            model, state, value = step(model, state, batch, jax.random.fold_in(key, done + index + 1), call)
            return model, state, losses.at[index].set(value)

        return jax.lax.fori_loop(0, count, one, (model, state, jnp.zeros(len(batches.numbers))))

    return steps


def stacked(batches: list[TrainingBatch]) -> TrainingBatch:
    """Filled up with repeats, so that one program serves any count."""
    return jax.tree.map(lambda *each: np.resize(each, (STEPS_A_CALL, *each[0].shape)), *batches)


def adamw(learning_rate: float, steps: int, warmup: float, weight_decay: float, max_norm: float) -> Any:
    """A linear rise and fall. Biases and LayerNorm are not decayed."""
    rising = round(warmup * steps)

    def schedule(step: Array) -> Array:
        return learning_rate * jnp.minimum((step + 1) / (rising + 1), (steps - step) / max(steps - rising, 1))

    decayed = partial(jax.tree.map, lambda weight: weight.ndim > 1)
    return optax.chain(
        optax.clip_by_global_norm(max_norm), optax.adamw(schedule, weight_decay=weight_decay, mask=decayed)
    )
