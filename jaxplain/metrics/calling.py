"""Metrics as the pure functions that users call."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxplain.errors import JaxplainError
from jaxplain.metrics.registry import METRICS, Measure, Measured, Metric, Options, Trial, bind, no_curve
from jaxplain.models.batch import Batch, as_array, is_single, is_traced, read_batch, token_shape
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.models.running import check_model
from jaxplain.models.transformer import Transformer
from jaxplain.passes.sampling import variants_at_once
from jaxplain.passes.subject import answered, check_untraced, forward_passes, on_the_host, one_by_one
from jaxplain.passes.target import Target, TargetLike, read_target

PureMetric = Callable[..., Array]


def read_scores(scores: Any, batch: Batch, what: str = "scores") -> Float[Array, "B T"]:
    scores, shape = as_array(what, scores), token_shape(batch)
    if scores.shape != shape:
        raise JaxplainError(f"The {what} have shape {scores.shape}. Give one a token: {shape}.")
    real = as_array("attention_mask", batch["attention_mask"])
    if not (is_traced(scores) or is_traced(real) or np.isfinite(scores[real.astype(bool)]).all()):
        raise JaxplainError(f"Some {what} are not finite, so they have no order. Replace them.")
    return jnp.where(real, jnp.asarray(scores, jnp.result_type(float)), 0).reshape(-1, shape[-1])


def read_labels(labels: Any, count: int, config: Config) -> Array:
    classes, labels = max(len(config.labels), 2), as_array("labels", labels).reshape(-1)
    if not jnp.issubdtype(labels.dtype, jnp.integer) or len(labels) != count:
        raise JaxplainError(
            f"There are {len(labels)} labels of type {labels.dtype}. Give {count} class indices."
        )
    if not is_traced(labels) and (outside := labels[(labels < 0) | (labels >= classes)]).size:
        raise JaxplainError(f"The label {outside[0]} is out of range. Give 0 to {classes - 1}.")
    return jnp.asarray(labels)


def _trial(config: Config, row: Row, fields: dict[str, Any]) -> Trial:
    return Trial(config=config, row=row, **fields)


@partial(jax.jit, static_argnames="measure")
def _traced(model: Transformer, rows: Row, fields: dict[str, Any], measure: Measure) -> Measured:
    answer = partial(forward_passes, model, at_once=variants_at_once(rows))
    return jax.vmap(lambda row, own: answered(measure.of(_trial(model.config, row, own)), answer))(
        rows, fields
    )


def _on_host(model: Transformer, rows: Row, fields: dict[str, Any], measure: Measure) -> Measured:
    check_untraced(f"With these options, {measure.metric.name}", model, rows, fields)
    trials = [_trial(model.config, *own) for own in one_by_one((rows, fields), len(rows.segments))]
    return jax.tree.map(lambda *each: jnp.stack(each), *(on_the_host(model, measure.of(t)) for t in trials))


def measure_batch(
    metric: Metric,
    params: Transformer,
    batch: Batch,
    scores: Any,
    options: Options,
    target: TargetLike = None,
    curve: bool = False,
    **fields: Any,
) -> Array:
    """For each text or for the batch, the metric or its curve. `fields` are those of a Trial, stacked."""
    check_model(params)
    config, measure = params.config, bind(metric, options, params.config)
    if curve and metric.curve(measure.options) is None:
        raise JaxplainError(f"With these options {metric.name} has no curve. Leave out curve=True.")
    if callable(target):
        raise JaxplainError(f"{metric.name} needs a class as its target, not a function. Give a class index.")
    if target is None and measure.setting.explains == "gold":
        raise JaxplainError("This preset scores the gold class. Pass the gold labels as the target.")
    rows = read_batch(batch, config)
    chosen = read_target(target, rows, config)
    fields["scores"] = read_scores(scores, batch)
    if chosen.index is not None and not config.answers_questions:
        fields["target"] = chosen.index[:, 0]
    if metric.needs == "labels":
        fields["gold"] = read_labels(fields["gold"], len(rows.segments), config)
    statistics, counted, _ = (_on_host if metric.on_host(measure.options) else _traced)(
        params, rows, fields, measure
    )

    # Traced input cannot raise, so what is wrong in it gives NaN.
    sound = (
        jnp.isfinite(fields["scores"]).all(-1)
        & jax.vmap(partial(Target.in_range, config=config))(chosen, rows)[:, 0]
    )
    sound &= jax.vmap(lambda row: row.is_sound)(rows)
    if "gold" in fields:
        sound &= (fields["gold"] >= 0) & (fields["gold"] < max(len(config.labels), 2))
    statistics = jnp.where(sound[:, None], statistics, jnp.nan).astype(config.float_type)
    if not metric.per_text:
        means = jnp.where((counted | ~sound)[:, None], statistics, 0).sum(0) / jnp.sum(counted)
        return means if curve else jnp.where(jnp.isnan(means).any(), jnp.nan, measure.summary(means))
    values = statistics if curve else measure.summary(statistics)[:, None]
    values = jnp.where((counted & sound)[:, None], values, jnp.nan)
    values = values if curve else values[:, 0]
    return values[0] if is_single(batch) else values


def _per_text(
    metric: Metric,
    params: Transformer,
    batch: Batch,
    scores: Float[Array, "B T"],
    target: TargetLike = None,
    *,
    curve: bool = False,
    **options: Any,
) -> Float[Array, "B ..."]:
    return measure_batch(metric, params, batch, scores, options, target, curve)


def _over_corpus(
    metric: Metric,
    /,  # accuracy_drop has an option of this name
    params: Transformer,
    batch: Batch,
    scores: Float[Array, "B T"],
    labels: Any,
    *,
    curve: bool = False,
    **options: Any,
) -> Float[Array, "..."]:
    return measure_batch(metric, params, batch, scores, options, curve=curve, gold=labels)


def metric(
    front: Callable[..., Any] | None = None, **facts: Any
) -> Callable[[Callable[..., Any]], PureMetric]:
    """Register `formula(trial, *, options)` and make it public. `front` gives the public arguments."""

    def register(formula: Callable[..., Any]) -> PureMetric:
        entry = METRICS[formula.__name__] = Metric(name=formula.__name__, formula=formula, **facts)
        bound = partial(front or (_per_text if entry.per_text else _over_corpus), entry)

        def pure(*arguments: Any, **options: Any) -> Any:
            return bound(*arguments, **options)

        own = inspect.signature(bound)
        hidden = {"options", *["curve"] * (entry.curve is no_curve)}
        fixed = [p for name, p in own.parameters.items() if name not in hidden]
        rest = [p for name, p in entry.options.items() if name not in own.parameters]
        wraps(formula)(pure).__dict__["__signature__"] = own.replace(parameters=[*fixed, *rest])
        return pure

    return register
