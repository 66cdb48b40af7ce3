"""Methods as the pure functions that users call, on a padded batch."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Concatenate, NamedTuple, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from jaxplain.basics.arrays import as_array, check_untraced, entry, unstacked
from jaxplain.basics.memory import devices_for, planned_bytes, usable_bytes
from jaxplain.basics.options import as_public
from jaxplain.methods.passes.run import resolved
from jaxplain.methods.scoring.binding import BoundMethod, MethodSpecs, bind, read_methods
from jaxplain.methods.scoring.diagnostics import Diagnosed
from jaxplain.methods.scoring.dispatch import removal_contexts, score
from jaxplain.methods.scoring.one_row import PassResults, call_padded, explain_row
from jaxplain.methods.scoring.registry import METHODS, Method, PassMethod, SearchMethod
from jaxplain.models.batch import Batch, is_single, read_batch
from jaxplain.models.checkpoints.choosing_head import warn_if_untrained
from jaxplain.models.config import Config
from jaxplain.models.meshes import on_any_mesh
from jaxplain.models.row import Row, over_rows
from jaxplain.models.running import check_model, readable
from jaxplain.models.targets.target import Outputs, Target, TargetLike, split
from jaxplain.models.targets.task import task_of
from jaxplain.models.targets.units import ByText
from jaxplain.models.transformer import Transformer
from jaxplain.runtime.batching import variants_at_once
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.logit_cache import LogitCache
from jaxplain.runtime.logit_requests import RemovalContext

PureMethod = Callable[..., Float[Array, "B *layers T"]]
Facts = ParamSpec("Facts")
_MOST_BYTES_A_FLOAT = 64  # that passes keep, for each float of a block's width and its feed-forward width


class BatchTarget(NamedTuple):
    """A padded batch's target, in which what is left out has a harmless stand-in."""

    target: Target
    as_given: TargetLike
    counted: Bool[Array, " B"]  # False for a row of padding, and for an ignored label


def read_batch_target(target: TargetLike, rows: Row, batch: Batch, config: Config) -> BatchTarget:
    task, counted = task_of(config), rows.real.any(-1)
    # On the host where it can be, so that a target that is not traced is still checked.
    has_text = as_array("attention_mask", batch["attention_mask"]).reshape(rows.real.shape).any(-1)
    target, is_ignored = task.without_ignored(target, rows, has_text)
    counted &= ~jnp.asarray(is_ignored)
    # Whatever position stands in for a row that does not count, it must not be refused as padding.
    rows = rows._replace(segments=jnp.where(counted[:, None], rows.segments, 0))
    return BatchTarget(task.read_target(target, rows, batch), target, counted)


def with_texts_only(rows: Row, *columns: PyTree) -> tuple[PyTree, ...]:
    """For the host, which runs no empty text: a row of padding repeats a real one, whose passes are cached."""
    has_text: Bool[Any, " B"] = np.asarray(rows.real).any(-1)
    places = np.where(has_text, np.arange(len(has_text)), has_text.argmax())
    return entry(jax.tree.map(np.asarray, (rows, *columns)), places)


class _PaddedBatch:
    """`Texts` that stay where the user put them, and may be traced."""

    packs, apart, clock = False, False, staticmethod(time.perf_counter)

    def __init__(self, model: Transformer, batch: Batch, target: TargetLike) -> None:
        self.model, self.rows = model, read_batch(batch, model.config)
        self._batch, self.read = batch, read_batch_target(target, self.rows, batch, model.config)

    def through_passes(self, methods: list[BoundMethod], target: Target) -> PassResults:
        scores = _scores_within_memory(self.model, self.rows, target, methods) if methods else []
        return PassResults(None, None, [Diagnosed(own) for own in scores])

    def through_batches(self, bound: BoundMethod, target: Target) -> Array:
        batch = self._batch
        if is_single(batch):
            batch = {name: own if own is None else as_array(name, own)[None] for name, own in batch.items()}
        return call_padded(bound, self.model, batch, self.read.as_given)

    def on_host(self, purpose: str, target: Target) -> tuple[LogitCache, list[RemovalContext]]:
        check_untraced(purpose, self.model, self.rows, target)
        return LogitCache(Engine(self.model)), contexts_of(self.model, self.rows, split(target)[0])


def contexts_of(model: Transformer, rows: Row, outputs: Outputs | None) -> list[RemovalContext]:
    if model.config.reads_every_token:
        outputs = resolved(model, rows, outputs)
    rows, outputs = with_texts_only(rows, outputs)
    return removal_contexts(model.config, unstacked(rows), entry(outputs, np.s_[:, 0]))


@partial(jax.jit, static_argnames="at_once")
def _scores(model: Transformer, rows: Row, target: Target, methods: list[BoundMethod], at_once: int) -> Any:
    outputs, function = split(target)

    def of_row(row: Row, own: Outputs | None) -> list[Array]:
        found = explain_row(
            model, readable(model, row), function or own, methods, at_once, len(rows.segments)
        )
        return [own.array[0] if isinstance(own, ByText) else own for own, _ in found.results]

    return over_rows(of_row, rows, outputs)


def _scores_within_memory(model: Transformer, rows: Row, target: Target, methods: list[BoundMethod]) -> Any:
    """Where the compiler's plan would not fit, fewer variants run at a time; at last, blocks are computed again."""
    config, at_once = model.config, variants_at_once(rows)
    usable = usable_bytes() * devices_for(len(rows.segments))
    floats_a_block = config.width + config.feed_forward_width + config.heads * rows.width / 8
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (model, rows, target, methods))
    # Under jit, asking the compiler means compiling twice, so it is not asked about what surely fits.
    while _MOST_BYTES_A_FLOAT * floats_a_block * config.layers * rows.segments.size * at_once > usable:
        excess = planned_bytes(_scores.lower(*shapes, at_once=at_once)) / max(usable, 1)
        if excess > 1 and at_once == 1:
            model = model.configured(save_memory=True)
        if excess <= 1 or at_once == 1:
            break
        at_once = max(1, at_once >> math.ceil(math.log2(excess)))
    return _scores(model, rows, target, methods, at_once=at_once)


def batch_scores(
    params: Transformer, batch: Batch, target: TargetLike, methods: Mapping[str, BoundMethod]
) -> dict[str, Array]:
    texts = _PaddedBatch(params, batch, target)
    scores = {}
    for key, result in score(texts, methods, texts.read.target).results.items():
        own = jnp.asarray(result.scores)
        scores[key] = jnp.where(jnp.expand_dims(texts.read.counted, range(1, own.ndim)), own, 0)
    return {key: own[0] if is_single(batch) else own for key, own in scores.items()}


@on_any_mesh
def attribute(
    params: Transformer, batch: Batch, methods: MethodSpecs, target: TargetLike = None
) -> dict[str, Float[Array, "B *layers T"]]:
    """Several methods at once, sharing their passes.

    `methods` holds strings such as "gradsam:variant=att", or is a dict `{name: (method, options)}`.
    """
    check_model(params)
    warn_if_untrained(params)
    return batch_scores(params, batch, target, read_methods(methods, params.config))


def _registering(
    kind: Callable[Concatenate[str, Callable[..., Any], Facts], Method],
) -> Callable[Facts, Callable[[Callable[..., Any]], PureMethod]]:
    """A decorator that takes the fields of this `kind` of method as its keywords."""

    def decorator(*given: Facts.args, **facts: Facts.kwargs) -> Callable[[Callable[..., Any]], PureMethod]:
        return lambda formula: _published(kind(formula.__name__, formula, *given, **facts))

    return decorator


def _published(method: Method) -> PureMethod:
    """Put the method in the table, and make it the public `f(params, batch, target, *, options)`."""

    @on_any_mesh
    def pure(params: Transformer, batch: Batch, target: TargetLike = None, **options: Any) -> Array:
        check_model(params)
        warn_if_untrained(params)
        return batch_scores(params, batch, target, {"": bind(method, options, params.config)})[""]

    METHODS[method.name] = vars(pure)["method"] = method
    return as_public(pure, method.name, method.formula, method.options)


def formula_of(pure: PureMethod) -> Callable[..., Any]:
    """What a published method computes from a `Run`, for another to build on."""
    return vars(pure)["method"].formula


method, search = _registering(PassMethod), _registering(SearchMethod)
