"""Methods on one row, inside a compiled step."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxplain.basics.arrays import entry
from jaxplain.basics.errors import JaxplainError, Unsupported
from jaxplain.inputs.token_fields import TOKEN_FIELDS
from jaxplain.methods.passes.run import Run, summed_over_outputs
from jaxplain.methods.passes.tapped import forward_pass
from jaxplain.methods.rules.gradient import GradientRules
from jaxplain.methods.scoring.binding import BoundMethod
from jaxplain.methods.scoring.diagnostics import Diagnosed
from jaxplain.methods.scoring.registry import BatchMethod, PassMethod
from jaxplain.models.batch import Batch, token_shape
from jaxplain.models.heads import CustomHead
from jaxplain.models.row import Row
from jaxplain.models.targets.target import (
    NO_TERM,
    Outputs,
    Reserved,
    Target,
    TargetLike,
    is_in_range,
    over_outputs,
    split,
)
from jaxplain.models.targets.task import Task, task_of
from jaxplain.models.targets.units import ByText, ByToken
from jaxplain.models.transformer import Transformer

Scores = Float[Array, "*layers T"]


class PassResults(NamedTuple):
    logits: Any
    prediction: Any  # as `Outputs`
    results: list[Diagnosed]  # one for each method


def explain_row(
    model: Transformer,
    row: Row,
    target: Target,
    methods: Sequence[BoundMethod],
    at_once: int,
    rows: int = 1,
    decodes: bool = False,
    apart: bool = False,
) -> PassResults:
    """All methods on one forward pass. Scores are summed over the target's outputs, or else [*layers, K, T]."""
    task, config = task_of(model.config), model.config
    # The prediction comes from the most exact pass that any method needs.
    exact = next((own for bound in methods if (own := bound.precision(config)) != config), config)
    # This must cover the backward rules too, which are traced after the forward pass.
    with jax.default_matmul_precision("highest"):
        forward = forward_pass(model, row, GradientRules(exact))
        prediction, target = task.resolve(model, forward.logits, row, target, decodes)

        def of_output(numbers: list[int], output: Any) -> dict[int, Diagnosed]:
            run = Run(model, row, output, config, at_once, rows, {forward.rules: forward})
            return {number: apply(methods[number], run) for number in numbers}

        results: dict[int, Diagnosed] = {}
        if apart and methods:
            assert isinstance(target, Outputs)
            each = over_outputs(partial(of_output, list(range(len(methods)))), target)
            results = {number: _kept_apart(result, target) for number, result in each.items()}
        for chosen, numbers in {} if apart else _by_outputs(methods, target, task).items():
            outputs = entry(target, np.s_[:, chosen]) if chosen else target
            results |= summed_over_outputs(partial(of_output, numbers), outputs)

    # Some methods would rank a text's tokens even where it has no prediction to explain.
    finite = jnp.isfinite(forward.logits).all(-1)
    have_own_passes = all(getattr(bound.method, "has_own_pass", False) for bound in methods)
    if config.predicts_next_token and (apart or have_own_passes):  # so that nothing may need this pass
        finite = jnp.ones_like(row.real)
    valid = row.per_text(~finite) == 0 if config.reads_every_token else finite
    if callable(target):
        valid &= jnp.isfinite(jax.vmap(target)(task.function_input(model, forward.logits, row, None)))
    valid &= is_in_range(target, row, config)

    def masked(result: Diagnosed) -> Diagnosed:
        if isinstance(scores := result.scores, ByText):
            return result._replace(scores=ByText(jnp.where(valid, scores.array.T, jnp.nan).T))
        return result._replace(
            scores=jnp.where(row.real, jnp.where(row.per_token(valid), scores, jnp.nan), 0)
        )

    return PassResults(forward.logits, prediction, [masked(results[number]) for number in sorted(results)])


def _kept_apart(result: Diagnosed, target: Outputs) -> Diagnosed:
    """Diagnostics are still summed, though not over outputs that only fill up the shape."""
    is_real = True if target.positions is None else (target.positions != NO_TERM).any(-1).T
    diagnostics = jax.tree.map(lambda x: jnp.where(is_real, x, 0).sum(0), result.diagnostics)
    if isinstance(result.scores, ByText):
        return Diagnosed(ByText(result.scores.array.swapaxes(0, 1)), diagnostics)
    return Diagnosed(jnp.moveaxis(result.scores, 0, -2), diagnostics)


def _by_outputs(
    methods: Sequence[BoundMethod], target: Target, task: Task
) -> dict[tuple[int, ...], list[int]]:
    """The numbers of the methods, by the outputs that they explain. () stands for all."""
    groups = defaultdict(list)
    for number, bound in enumerate(methods):
        assert isinstance(bound.method, PassMethod)
        name, chosen = bound.options.get("explain"), []
        if name in task.output_names:
            chosen = [task.output_names.index(name)]
        elif isinstance(target, Outputs) and target.classes.shape[1] > 1:
            chosen = [] if bound.method.reads_position(bound.options) else [0]
        groups[tuple(chosen)].append(number)
    return groups


def apply(bound: BoundMethod, run: Run) -> Diagnosed:
    method, run = bound.method, replace(run, config=bound.precision(run.config))
    assert isinstance(method, PassMethod)
    if method.needs_class and callable(run.target):
        raise JaxplainError(f"{method.name} needs a class as its target, not a function. Give a class index.")
    if method.needs_head_rules and isinstance(run.model.head, CustomHead):
        raise JaxplainError(f"{method.name} has no rules for a custom head. Choose a gradient method.")
    method.check_fits(run.config)
    try:
        result = method.formula(
            run, **{name: own for name, own in bound.options.items() if name != "explain"}
        )
    except Unsupported as error:
        raise type(error)(f"{method.name}: {error}") from None
    result = result if isinstance(result, Diagnosed) else Diagnosed(result)
    return jax.tree.map(lambda x: x.astype(run.config.float_type), result)


def scores_on(bound: BoundMethod, run: Run) -> Float[Array, " T"]:
    """One method's scores, for use inside another."""
    if isinstance(bound.method, BatchMethod):
        fields = {name: value for name, value in run.row._asdict().items() if value is not None}
        batch = {name: fields[name][None] for name in fields.keys() & {*TOKEN_FIELDS, "inputs_embeds"}}
        batch["attention_mask"] = run.row.real[None]
        output, function = split(run.target)
        # A user's method takes a whole target, so every output in it is this one.
        width = len(run.task.output_names) or 1
        target = function or run.task.index(jax.tree.map(lambda x: jnp.repeat(x[:, None], width, 1), output))
        scores = call_padded(bound, run.model, batch, target)[0]
    else:
        scores = apply(bound, run).scores
    if isinstance(scores, ByText) or scores.ndim != 1:
        raise JaxplainError(
            f"{bound.method.name} gives more than one score a token here. Choose one layer, or their sum."
        )
    return scores


def call_padded(bound: BoundMethod, params: Transformer, batch: Batch, target: TargetLike) -> Array:
    """A method with the public signature, on a batch of shape [B, T]."""
    scores = jnp.asarray(bound.method.formula(params, batch, target, **bound.options))
    shape = token_shape(batch)
    if scores.ndim not in (2, 3) or (scores.shape[0], scores.shape[-1]) != shape:
        raise JaxplainError(f"{bound.method.name} gave scores of shape {scores.shape}. It must give {shape}.")
    real = jnp.asarray(batch["attention_mask"], bool)
    return jnp.where(real if scores.ndim == 2 else real[:, None], scores, 0)


def explain_step(
    model: Transformer, row: Row, outputs: Outputs | None, shared: Any, at_once: int, apart: bool = False
) -> PassResults:
    """`explain_row` as a step of the engine, where a position counts from its text's start."""
    function, methods = shared
    if isinstance(outputs, Reserved):  # a spare row's zeros would count as terms, and all be run
        positions = jnp.where(row.has_text[:, None, None], jnp.asarray(outputs.positions), NO_TERM)
        outputs = outputs._replace(positions=positions)
    target = outputs.shifted(row.starts) if outputs else function
    logits, prediction, results = explain_row(model, row, target, methods, at_once, decodes=True, apart=apart)
    results = [
        own if isinstance(own.scores, ByText) else own._replace(scores=ByToken(own.scores)) for own in results
    ]
    if apart and model.config.predicts_next_token:
        return PassResults(None, None, results)
    evidence = task_of(model.config).evidence(model, logits, row, prediction)
    return PassResults(evidence, prediction.shifted(-row.starts), results)


def apart_step(model: Transformer, row: Row, outputs: Outputs, shared: Any, at_once: int) -> PassResults:
    return explain_step(model, row, outputs, shared, max(at_once // side_by_side(outputs), 1), apart=True)


def side_by_side(outputs: Outputs) -> int:
    """How many of a text's outputs are in memory together."""
    return 1 if isinstance(outputs, Reserved) else jax.tree.leaves(outputs)[0].shape[1]
