"""What patching each part alone does to the target: exactly, or to first order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxplain.basics.arrays import entry
from jaxplain.basics.errors import check_choice, check_count
from jaxplain.basics.limits import MOST_STEPS
from jaxplain.methods.input_gradients import quadrature
from jaxplain.methods.passes.run import Run, summed_over_outputs
from jaxplain.methods.patching.edges import Values, edge_gradients, existing_edges
from jaxplain.methods.patching.patched import (
    Parts,
    Source,
    patched,
    patches_at,
    read_source,
    shape_of,
    sources_of,
    values_on,
)
from jaxplain.methods.rules.gradient import GradientRules
from jaxplain.methods.rules.slopes import RelevancePatchingRules
from jaxplain.methods.scoring.pure import read_batch_target
from jaxplain.models.batch import Batch, is_single, read_batch
from jaxplain.models.meshes import on_any_mesh
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps
from jaxplain.models.targets.target import At, Outputs, Target, TargetLike, is_in_range, split
from jaxplain.models.targets.task import task_of
from jaxplain.models.transformer import Transformer
from jaxplain.models.variants import map_over, sum_over
from jaxplain.runtime.batching import tokens_at_once

Estimate = Literal["gradient", "integrated", "lrp", "exact"]
Job = Callable[["Patching"], Array]
_ROOM_FOR_EDGES = 4  # variants of a text, since each receiver has a gradient of its own


class Patching(NamedTuple):
    """One text, with its source and its target."""

    model: Transformer
    row: Row
    source: Values
    target: Any
    of: str
    at_once: int  # variants of the row

    def scalar(self, result: Array, rules: Rules | None = None) -> Float[Array, ""]:
        def of_output(output: Any) -> Float[Array, ""]:
            return Run(self.model, self.row, output, self.model.config).explained(result, rules=rules).sum()

        return summed_over_outputs(of_output, self.target)

    def output(self, weights: Array, rules: Rules | None = None) -> Float[Array, ""]:
        rules = rules or Rules(self.model.config)
        return self.scalar(patched(self.model, self.row, self.source, {self.of: weights}, rules), rules)

    @property
    def zeros(self) -> Float[Array, "n m"]:
        return jnp.zeros(shape_of(self.of, self.model, self.row.width), self.model.config.float_type)


def _gradient(own: Patching, rules: Rules) -> Float[Array, "n m"]:
    if own.of == "edges":
        return edge_gradients(*own[:3], partial(own.scalar, rules=rules), rules)

    def output(weights: Array, words: Float[Array, "T D"]) -> Float[Array, ""]:
        return own._replace(row=own.row._replace(inputs_embeds=words)).output(weights, rules)

    # By the embeddings too, as in `Forward`: an outer gradient would go through a rule below the first patch.
    return jax.grad(output, (0, 1))(own.zeros, own.model.word_embeddings(own.row))[0]


def _integrated(own: Patching, steps: int) -> Float[Array, "n m"]:
    """All weights rise together. But one block's residual stream holds all that comes before, so each rises alone."""
    zeros, rules = own.zeros, GradientRules(own.model.config)
    paths = len(zeros) if own.of == "residual" else 1
    t, widths = (jnp.asarray(each, zeros.dtype) for each in quadrature("gauss_legendre", steps))

    def term(i: Int[Array, ""]) -> Float[Array, "n m"]:
        path, step = divmod(i, steps)
        rising = zeros + (jnp.arange(len(zeros)) % paths == path)[:, None]
        return widths[step] * rising * jax.grad(own.output)(t[step] * rising, rules)

    return sum_over(term, paths * steps, own.at_once, zeros)


def _exact_edges(own: Patching) -> Float[Array, "n m"]:
    edges = jnp.array(existing_edges(own.model.config).nonzero())
    outputs = map_over(lambda i: own.output(own.zeros.at[*edges[:, i]].set(1)), edges.shape[1], own.at_once)
    return own.zeros.at[*edges].set(outputs - own.output(own.zeros))


def _exact(own: Patching, reads_last: bool) -> Float[Array, "n m"]:
    """Blocks below the patch keep their intact values. With `reads_last`, the last one runs for that token alone."""
    (model, row, source), config, count = own[:3], own.model.config, own.zeros.shape[1]
    rules, intact, pruned = Rules(config), values_on(model, row), model.configured(reads_every_token=False)
    embedded = model.embed(model.word_embeddings(row), row, rules)

    def output(layer: int, part: Int[Array, ""]) -> Float[Array, ""]:
        weights, first = (jnp.arange(count) == part).astype(embedded.dtype), layer * config.has_one_stream
        x, prune = intact["hidden", first] if first else embedded, layer < config.layers - 1
        taps = Taps(patches=patches_at(layer, own.of, weights, source))
        if reads_last and prune:
            return own.scalar(pruned.from_hidden(x, row, rules, taps, first=first).repeat(row.width, 0))
        return own.scalar(model.from_hidden(x, row, rules, taps, prune, first))

    outputs = [map_over(partial(output, layer), count, own.at_once) for layer in range(config.layers)]
    effects = jnp.stack(outputs) - own.scalar(model.from_hidden(embedded, row, rules, Taps(), prune=False))
    return effects * row.real if own.of == "residual" else effects


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Estimator:
    method: Estimate
    steps: int
    reads_last: bool

    def __call__(self, own: Patching) -> Float[Array, "n m"]:
        if self.method == "exact":
            return _exact_edges(own) if own.of == "edges" else _exact(own, self.reads_last)
        if self.method == "integrated":
            return _integrated(own, self.steps)
        rules = RelevancePatchingRules if self.method == "lrp" else GradientRules
        return _gradient(own, rules(own.model.config))


@partial(jax.jit, static_argnums=(5, 6))
def _over_texts(
    job: Job, model: Transformer, rows: Row, target: Target, source: Any, of: str, most: int
) -> Any:
    values, (outputs, function) = sources_of(model, rows, source), split(target)
    rows_at_once = max(1, 2 * tokens_at_once() // rows.width)
    texts_at_once = min(max(1, rows_at_once // most), len(rows.segments))

    def of_text(text: Int[Array, ""]) -> Array:
        row, own = entry(rows, text), function or entry(outputs, text)
        if own is None or (isinstance(own, Outputs) and own.classes is None):
            _, own = task_of(model.config).resolve(model, model.from_row(row), row, own)
        found = job(Patching(model, row, values(text), own, of, rows_at_once // texts_at_once))
        return jnp.where(is_in_range(own, row, model.config).all(), found, jnp.nan)

    with jax.default_matmul_precision("highest"):
        return map_over(of_text, len(rows.segments), texts_at_once)


def over_texts(
    job: Job, params: Transformer, batch: Batch, target: TargetLike, source: Source, of: str, variants: int
) -> Array:
    """The job, which is a pytree, for each text. A batch leaves room for so many `variants` of each."""
    rows = read_batch(batch, params.config)
    read, others = (
        read_batch_target(target, rows, batch, params.config),
        read_source(source, batch, rows, params),
    )
    found = _over_texts(job, params, rows, read.target, others, of, variants)
    return jnp.where(jnp.expand_dims(read.counted, range(1, found.ndim)), found, 0)


@on_any_mesh
def effects(
    params: Transformer,
    batch: Batch,
    target: TargetLike = None,
    *,
    source: Source,
    of: Parts = "heads",
    method: Estimate = "gradient",
    steps: int = 4,
) -> Float[Array, "B n m"]:
    """For each part, the target with that part patched from `source`, less the target intact.

    The shape is [B, L, H] for heads, [B, L, I] for neurons, [B, L, T] for the residual stream, and
    [B, senders, receivers] for edges. `steps` is of the method "integrated".
    """
    shape_of(of, params, 0)
    check_choice("method of effects", method, get_args(Estimate))
    check_count("steps", steps, most=MOST_STEPS)
    has_terms = isinstance(target, At) or "response_positions" in batch
    job = _Estimator(method, steps, reads_last=params.config.shares_prefixes and not has_terms)
    variants = params.config.heads if method == "exact" else _ROOM_FOR_EDGES if of == "edges" else 1
    found = over_texts(job, params, batch, target, source, of, variants)
    return found[0] if is_single(batch) else found
