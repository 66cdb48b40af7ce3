"""Running methods on rows, and the pure functions that users call."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxplain.errors import JaxplainError
from jaxplain.methods.registry import Call, Method, MethodSpecs, add, bind, read_methods
from jaxplain.models.batch import Batch, is_single, read_batch, token_shape
from jaxplain.models.config import Config
from jaxplain.models.heads import CustomHead
from jaxplain.models.row import Row, over_rows
from jaxplain.models.running import check_model
from jaxplain.models.transformer import Transformer
from jaxplain.passes.memory import devices_for, planned_bytes, usable_bytes
from jaxplain.passes.run import Run
from jaxplain.passes.sampling import variants_at_once
from jaxplain.passes.subject import Subject, check_untraced, on_the_host, one_by_one
from jaxplain.passes.target import Target, TargetLike, read_target

Scores = Float[Array, "*layers T"]
PureMethod = Callable[..., Float[Array, "B *layers T"]]
_MOST_BYTES_A_FLOAT = 64  # that passes keep, for each float of a block's width and its feed-forward width


class Explained(NamedTuple):
    logits: Float[Array, "T_or_S C"]
    prediction: Int[Array, "S ..."]
    scores: list[Scores]  # one for each call
    reports: list[dict[str, Float[Array, " S"]]]


def explain_row(
    model: Transformer, row: Row, target: Target, calls: Sequence[Call], at_once: int, rows: int = 1
) -> Explained:
    """Every call on one row, sharing passes."""
    config = model.config
    exact = replace(config, dtype="float32") if config.dtype == "bfloat16" else config
    configs = [exact if any(c.method.full_precision for c in call.chain) else config for call in calls]
    # This must cover the backward rules too, which are traced after the forward pass.
    with jax.default_matmul_precision("highest"):
        run = Run(model, row, target, exact if exact in configs else config, at_once=at_once, rows=rows)
        logits = run.forward().logits
        run = replace(run, target=target.resolved(logits, row, config))
        results = [_apply(call, replace(run, config=own)) for call, own in zip(calls, configs, strict=True)]
    valid = row.per_token(target.in_range(row, config) & _is_finite(run, logits))
    scores = [jnp.where(row.real, jnp.where(valid, scores, jnp.nan), 0) for scores, _ in results]
    return Explained(logits, target.prediction(logits, row, config), scores, [r for _, r in results])


def _is_finite(run: Run, logits: Float[Array, "T_or_S C"]) -> Bool[Array, " S"]:
    """Whether each text has a prediction to explain. Some methods would rank its tokens even if not."""
    finite = jnp.isfinite(logits).all(-1)
    if run.config.reads_every_token:
        return run.row.per_text(~finite) == 0
    return finite & jnp.isfinite(run.explained(logits))


def _apply(call: Call, run: Run) -> tuple[Scores, dict[str, Array]]:
    """For question answering, the start's scores plus the end's."""
    options = call.options
    ends = {"start": [0], "end": [1], "both": [0, 1]}[options.pop("explain", "both")]
    if not (run.config.answers_questions and call.method.reads_position(options)):
        ends = [0]
    runs = [replace(run, end=end, reports={}) for end in ends]
    results = [(scores_of(call.method, run, options), run.reports) for run in runs]
    return jax.tree.map(lambda first, *rest: sum(rest, first), *results)


def scores_of(method: Method, run: Run, options: dict[str, Any]) -> Scores:
    if method.needs_class and run.target.function is not None:
        raise JaxplainError(f"{method.name} needs a class as its target, not a function. Give a class index.")
    if method.needs_head_rules and isinstance(run.model.head, CustomHead):
        raise JaxplainError(f"{method.name} has no rules for a custom head. Choose a gradient method.")
    return method.formula(run, **options).astype(run.config.float_type)


def scores_on(call: Call, run: Run) -> Float[Array, " T"]:
    """One method's scores, for use inside another."""
    if call.method.padded:
        fields = {name: value for name, value in run.row._asdict().items() if value is not None}
        batch = {name: fields[name][None] for name in fields.keys() - {"segments", "positions", "readout"}}
        batch["attention_mask"] = run.row.real[None]
        scores = call_padded(call, run.model, batch, run.target.function or run.target.index)[0]
    else:
        scores = scores_of(call.method, run, call.options)
    if scores.ndim != 1:
        raise JaxplainError(
            f"{call.method.name} gives scores for each layer here. Choose one layer, or their sum."
        )
    return scores


@partial(jax.jit, static_argnames="at_once")
def _scores(model: Transformer, rows: Row, target: Target, calls: list[Call], at_once: int) -> list[Array]:
    def of_row(row: Row, index: Array | None) -> list[Array]:
        return explain_row(model, row, target.for_row(index), calls, at_once, len(rows.segments)).scores

    return over_rows(of_row, rows, target.index)


def _scores_within_memory(model: Transformer, rows: Row, target: Target, calls: list[Call]) -> list[Array]:
    """Where the compiler's plan would not fit, fewer variants run at a time; at last, blocks are computed again."""
    config, at_once = model.config, variants_at_once(rows)
    usable = usable_bytes() * devices_for(len(rows.segments))
    floats_a_token = config.layers * (
        config.width + config.feed_forward_width + config.heads * rows.width / 8
    )
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (model, rows, target, calls))
    # Under jit, asking the compiler means compiling twice, so it is not asked about what surely fits.
    while _MOST_BYTES_A_FLOAT * floats_a_token * rows.segments.size * at_once > usable:
        excess = planned_bytes(_scores.lower(*shapes, at_once=at_once)) / max(usable, 1)
        if excess > 1 and at_once == 1:
            model = model.configured(save_memory=True)
        if excess <= 1 or at_once == 1:
            break
        at_once = max(1, at_once >> math.ceil(math.log2(excess)))
    return _scores(model, rows, target, calls, at_once=at_once)


def call_padded(call: Call, params: Transformer, batch: Batch, target: TargetLike) -> Array:
    """A method with the public signature, on a batch of shape [B, T]."""
    scores, shape = (
        jnp.asarray(call.method.formula(params, batch, target, **call.options)),
        token_shape(batch),
    )
    if scores.ndim not in (2, 3) or (scores.shape[0], scores.shape[-1]) != shape:
        raise JaxplainError(f"{call.method.name} gave scores of shape {scores.shape}. It must give {shape}.")
    real = jnp.asarray(batch["attention_mask"], bool)
    return jnp.where(real if scores.ndim == 2 else real[:, None], scores, 0)


def check_searchable(call: Call, config: Config, target: object) -> None:
    if config.answers_questions or callable(target):
        raise JaxplainError(
            f"{call.method.name} needs a classifier's class as its target. Choose another method."
        )


def _search(call: Call, params: Transformer, rows: Row, target: Target) -> Array:
    check_searchable(call, params.config, target.function)
    check_untraced(call.method.name, params, rows, target)
    subjects = [
        Subject(config=params.config, row=row, target=None if index is None else index[0])
        for row, index in one_by_one((rows, target.index), len(rows.segments))
    ]
    scores = [on_the_host(params, call.method.formula(subject, **call.options)) for subject in subjects]
    return jnp.asarray(np.array(scores), params.config.float_type)


def run_calls(
    params: Transformer, batch: Batch, target: TargetLike, calls: dict[str, Call]
) -> dict[str, Array]:
    rows = read_batch(batch, params.config)
    ours = {key: call for key, call in calls.items() if call.compiled}
    chosen = read_target(target, rows, params.config)
    scores: dict[str, Array] = {}
    if ours:
        scores.update(
            zip(ours, _scores_within_memory(params, rows, chosen, list(ours.values())), strict=True)
        )
    single = is_single(batch)
    for key in calls.keys() - ours.keys():
        if calls[key].method.searches:
            scores[key] = _search(calls[key], params, rows, chosen)
            continue
        whole = {name: jnp.asarray(value)[None] for name, value in batch.items()} if single else batch
        scores[key] = call_padded(calls[key], params, whole, target)
    return {key: scores[key][0] if single else scores[key] for key in calls}


def attribute(
    params: Transformer, batch: Batch, methods: MethodSpecs, target: TargetLike = None
) -> dict[str, Float[Array, "B *layers T"]]:
    """Several methods at once, sharing their passes.

    `methods` holds strings such as "gradsam:variant=att", or is a dict `{name: (method, options)}`.
    """
    check_model(params)
    return run_calls(params, batch, target, read_methods(methods, params.config))


def method(**facts: Any) -> Callable[[Callable[..., Any]], PureMethod]:
    """Register `formula(run, *, options)`, and make it the public `f(params, batch, target, *, options)`."""

    def register(formula: Callable[..., Any]) -> PureMethod:
        entry = Method(name=formula.__name__, formula=formula, **facts)
        add(entry)

        def pure(params: Transformer, batch: Batch, target: TargetLike = None, **options: Any) -> Array:
            check_model(params)
            return run_calls(params, batch, target, {"": bind(entry, options, params.config)})[""]

        own = inspect.signature(pure)
        signature = own.replace(parameters=[*list(own.parameters.values())[:3], *entry.options.values()])
        wraps(formula)(pure).__dict__.update(__signature__=signature, method=entry)
        return pure

    return register
