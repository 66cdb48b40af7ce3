"""What patching each part alone does to the target: exactly, or to first order."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxplain.basics.arrays import entry
from jaxplain.basics.errors import check_choice, check_count
from jaxplain.basics.limits import MOST_STEPS
from jaxplain.methods.input_gradients import quadrature
from jaxplain.methods.passes.run import Run, summed_over_outputs
from jaxplain.methods.patching.edges import Values, existing_edges, through_edges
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
from jaxplain.models.running import check_loaded
from jaxplain.models.taps import Taps
from jaxplain.models.targets.target import At, Outputs, Target, TargetLike, is_in_range, split
from jaxplain.models.targets.task import task_of
from jaxplain.models.transformer import Transformer
from jaxplain.models.variants import map_over, sum_over
from jaxplain.runtime.batching import tokens_at_once

Estimate = Literal["gradient", "integrated", "lrp", "exact"]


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
            return (
                Run(self.model, self.row, output, self.model.config).explained(result, "logit", rules).sum()
            )

        return summed_over_outputs(of_output, self.target)

    def output(self, weights: Array, rules: Rules | None = None) -> Float[Array, ""]:
        rules = rules or Rules(self.model.config)
        return self.scalar(patched(self.model, self.row, self.source, {self.of: weights}, rules), rules)

    @property
    def zeros(self) -> Float[Array, "n m"]:
        return jnp.zeros(shape_of(self.of, self.model, self.row.width), self.model.config.float_type)


def _gradient(own: Patching, rules: Rules) -> Float[Array, "n m"]:
    if own.of != "edges":
        return jax.grad(own.output)(own.zeros, rules)
    # The same as by the weights, without the products in which they are all 0.
    counts = np.unique(existing_edges(own.model.config).sum(0), return_counts=True)[1]
    probes = [jnp.zeros((count, *own.source["hidden", 0].shape), own.zeros.dtype) for count in counts]

    def output(probes: list[Array]) -> Any:
        result, changes = through_edges(
            own.model, own.row, own.source, lambda _, so_far: probes[len(so_far) - 1], rules
        )
        return own.scalar(result, rules), changes

    gradients, changes = jax.grad(output, has_aux=True)(probes)
    changes, gradients = (jax.lax.collapse(jnp.concatenate(each), 1) for each in (changes, gradients))
    return jnp.matmul(changes, gradients.T, precision="highest") * existing_edges(own.model.config)


def _integrated(own: Patching, steps: int) -> Float[Array, "n m"]:
    """All weights rise together. But one block's residual stream holds all that comes before, so each rises alone."""
    zeros, rules = own.zeros, GradientRules(own.model.config)
    paths = len(zeros) if own.of == "residual" else 1
    t, widths = (jnp.asarray(each, zeros.dtype) for each in quadrature("gauss_legendre", steps))

    def term(i: Int[Array, ""]) -> Float[Array, "n m"]:
        (path, step) = divmod(i, steps)
        rising = zeros + (jnp.arange(len(zeros)) % paths == path)[:, None]
        return widths[step] * rising * jax.grad(own.output)(t[step] * rising, rules)

    return sum_over(term, paths * steps, own.at_once, zeros)


def _exact_edges(own: Patching) -> Float[Array, "n m"]:
    senders, receivers = map(jnp.asarray, existing_edges(own.model.config).nonzero())
    outputs = map_over(
        lambda i: own.output(own.zeros.at[senders[i], receivers[i]].set(1)), len(senders), own.at_once
    )
    return own.zeros.at[senders, receivers].set(outputs - own.output(own.zeros))


def _exact(own: Patching, reads_last: bool) -> Float[Array, "n m"]:
    """Blocks below the patch keep their intact values. With `reads_last`, the last one runs for that token alone."""
    (model, row, source), config = own[:3], own.model.config
    rules, intact, count = Rules(config), values_on(model, row), own.zeros.shape[1]
    embedded, pruned = (
        model.embed(model.word_embeddings(row), row, rules),
        model.configured(reads_every_token=False),
    )

    def output(layer: int, part: Int[Array, ""]) -> Float[Array, ""]:
        weights, first = (jnp.arange(count) == part).astype(embedded.dtype), layer * config.has_one_stream
        x, taps = (
            intact["hidden", first] if first else embedded,
            Taps(patches=patches_at(layer, own.of, weights, source)),
        )
        prune = layer < config.layers - 1
        if reads_last and prune:
            return own.scalar(
                jnp.broadcast_to(
                    pruned.from_hidden(x, row, rules, taps, first=first), (row.width, config.width)
                )
            )
        return own.scalar(model.from_hidden(x, row, rules, taps, prune, first))

    outputs = [map_over(partial(output, layer), count, own.at_once) for layer in range(config.layers)]
    effects = jnp.stack(outputs) - own.scalar(model.from_hidden(embedded, row, rules, Taps(), prune=False))
    return effects * row.real if own.of == "residual" else effects


def _estimated(
    own: Patching, _: None, *, method: Estimate, steps: int, reads_last: bool
) -> Float[Array, "n m"]:
    if method == "exact":
        return _exact_edges(own) if own.of == "edges" else _exact(own, reads_last)
    if method == "integrated":
        return _integrated(own, steps)
    return _gradient(own, (RelevancePatchingRules if method == "lrp" else GradientRules)(own.model.config))


@partial(jax.jit, static_argnames=("is_mean", "function", "options", "of", "variants"))
def _over_texts(
    model: Transformer,
    rows: Row,
    target: Target,
    given: Any,
    others: Row | None,
    is_mean: bool,
    function: Callable[..., Array],
    options: Any,
    of: str,
    variants: int,
) -> Array:
    source, (outputs, of_logits) = sources_of(model, rows, others, is_mean), split(target)
    rows_at_once = max(1, 2 * tokens_at_once() // rows.width)
    texts_at_once = min(max(1, rows_at_once // variants), len(rows.segments))

    def of_text(text: Int[Array, ""]) -> Array:
        row, own = entry(rows, text), of_logits or entry(outputs, text)
        if own is None or (isinstance(own, Outputs) and own.classes is None):
            _, own = task_of(model.config).resolve(model, model.from_row(row), row, own)
        patching = Patching(model, row, source(text), own, of, rows_at_once // texts_at_once)
        return jnp.where(
            is_in_range(own, row, model.config).all(), function(patching, given, **dict(options)), jnp.nan
        )

    with jax.default_matmul_precision("highest"):
        return map_over(of_text, len(rows.segments), texts_at_once)


def over_texts(
    function: Callable[..., Array],
    params: Transformer,
    batch: Batch,
    target: TargetLike,
    source: Source,
    of: str,
    variants: int,
    given: Any = None,
    **options: Any,
) -> Array:
    """`function(patching, given, **options)` for each text, in batches that leave room for so many `variants`."""
    rows = read_batch(batch, params.config)
    shape_of(of, params, rows.width)
    read, sources = (
        read_batch_target(target, rows, batch, params.config),
        read_source(source, batch, rows, params),
    )
    found = _over_texts(
        params, rows, read.target, given, *sources, function, tuple(options.items()), of, variants
    )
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
    check_loaded(params, "effects")
    check_choice("method of effects", method, get_args(Estimate))
    check_count("steps", steps, most=MOST_STEPS)
    has_terms = isinstance(target, At) or "response_positions" in batch
    options = {
        "method": method,
        "steps": steps,
        "reads_last": params.config.shares_prefixes and not has_terms,
    }
    variants = params.config.heads if method == "exact" else 1
    found = over_texts(_estimated, params, batch, target, source, of, variants, **options)
    return found[0] if is_single(batch) else found
