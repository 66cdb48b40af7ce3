"""What is explained: a class, a span, or a function of the logits."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxplain.errors import JaxplainError, check_count
from jaxplain.models.batch import as_array, is_traced
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.passes.target_function import LogitFunction, as_it_is_now

TargetLike = int | Int[Array | np.ndarray, "..."] | list[Any] | tuple[int, ...] | LogitFunction | None
Objective = Literal["logit", "probability", "loss"]
Scalar = Objective | Literal["log_odds"]
LONGEST_ANSWER = 30  # tokens


@dataclass(frozen=True)
class _Contrast:
    a: int
    b: int

    def __call__(self, logits: Float[Array, " C"]) -> Float[Array, ""]:
        if max(self.a, self.b) >= len(logits):
            raise JaxplainError(f"contrast({self.a}, {self.b}) is out of range. Give 0 to {len(logits) - 1}.")
        return logits[self.a] - logits[self.b]


def contrast(a: int, b: int) -> LogitFunction:
    """A target that asks why class `a` rather than class `b`: the difference of their logits."""
    check_count("A class of contrast", a, least=0)
    check_count("A class of contrast", b, least=0)
    return _Contrast(int(a), int(b))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    """With neither an index nor a function, the model's own prediction."""

    index: Int[Array, "*rows S"] | Int[Array, "*rows S 2"] | None = None  # classes, or places in the row
    function: LogitFunction | None = None  # from `as_it_is_now`, and shared by all rows
    best_span: bool = field(default=False, metadata={"static": True})  # predict a valid answer

    def for_row(self, index: Int[Array, " S"] | Int[Array, "S 2"] | None) -> "Target":
        return replace(self, index=index)

    def resolved(self, logits: Float[Array, "T_or_S C"], row: Row, config: Config) -> "Target":
        if self.index is not None or self.function is not None:
            return self
        return Target(self.prediction(logits, row, config))

    def prediction(self, logits: Float[Array, "T_or_S C"], row: Row, config: Config) -> Int[Array, "S ..."]:
        if not config.answers_questions:
            return logits.argmax(-1)
        if self.best_span:
            return best_spans(logits, row, config)
        return jnp.where(row.membership[..., None], logits, -jnp.inf).argmax(1)

    def in_range(self, row: Row, config: Config) -> Bool[Array, " S"]:
        if self.index is None:
            return jnp.ones(row.readout.shape, bool)
        if config.answers_questions:
            hits = row.membership[..., None] & (jnp.arange(row.width)[:, None] == self.index[:, None])
            return hits.any(1).all(-1)
        return (self.index >= 0) & (self.index < len(config.labels))


def best_spans(logits: Float[Array, "T 2"], row: Row, config: Config) -> Int[Array, "S 2"]:
    """The likeliest stretch of each context, or an encoder's first token for no answer."""
    context = row.require("sequence_ids") == 1
    starts = jnp.arange(row.width)[:, None]
    ends = jnp.minimum(starts + jnp.arange(LONGEST_ANSWER), row.width - 1)
    allowed = (row.segments[starts] == row.segments[ends]) & context[starts] & context[ends]
    if not config.is_decoder:
        allowed |= row.indicator(row.readout)[starts] & (starts == ends)
    totals = jnp.where(allowed, logits[starts, 0] + logits[ends, 1], -jnp.inf)
    best = jnp.where(row.membership, totals.max(-1), -jnp.inf).argmax(-1)
    return jnp.stack([best, ends[best, totals[best].argmax(-1)]], -1)


def log_odds_of(
    logits: Float[Array, "S C"], chosen: Bool[Array, "S C"], rivals: Bool[Array, "S C"] | None
) -> Float[Array, " S"]:
    """ln(p / (1 - p)), from which p and its gradient stay accurate when p is nearly 1."""
    own = jnp.where(chosen, logits, 0).sum(-1)
    if rivals is None:
        return own
    return own - jax.nn.logsumexp(jnp.where(rivals & ~chosen, logits, -1e4), -1)


def class_log_odds(logits: Float[Array, "S C"], classes: Int[Array, " S"], config: Config) -> Array:
    chosen = classes[:, None] == jnp.arange(logits.shape[-1])
    compete = config.task == "classification" and logits.shape[-1] > 1
    return log_odds_of(logits, chosen, jnp.ones_like(chosen) if compete else None)


def from_log_odds(log_odds: Array, objective: Scalar, config: Config) -> Array:
    if objective == "log_odds" or config.task == "regression":
        return log_odds  # in regression it is the raw output, and there is no probability
    log_probability = jax.nn.log_sigmoid(log_odds)
    return -log_probability if objective == "loss" else jnp.exp(log_probability)


def read_target(target: TargetLike, rows: Row, config: Config) -> Target:
    """A user's target for a batch with one text a row. It is checked unless it is traced."""
    config.check_explainable()
    count, spans = len(rows.segments), config.answers_questions
    if target is None:
        return Target()
    if callable(target):
        if spans:
            raise JaxplainError(
                "Question answering takes no function as target. Give [start, end] positions."
            )
        return Target(function=as_it_is_now(target, config))
    index = as_array("target", target)
    one = (2,) if spans else ()
    if not jnp.issubdtype(index.dtype, jnp.integer) or index.shape not in (one, (count, *one)):
        wanted = (
            f"[start, end] positions of shape [{count}, 2]" if spans else f"a class index, or {count} of them"
        )
        raise JaxplainError(f"The target has type {index.dtype} and shape {index.shape}. Give {wanted}.")
    if not is_traced(index):
        _check_range(np.broadcast_to(index, (count, *one)), rows, config)
    return Target(jnp.broadcast_to(jnp.asarray(index, jnp.int32), (count, *one))[:, None])


def _check_range(index: np.ndarray, rows: Row, config: Config) -> None:
    size = rows.width if config.answers_questions else len(config.labels)
    if (outside := index[(index < 0) | (index >= size)]).size:
        raise JaxplainError(f"The target {outside[0]} is out of range. Give 0 to {size - 1}.")
    if config.answers_questions and not is_traced(rows.segments):
        on_padding = (np.take_along_axis(np.asarray(rows.segments), index, -1) < 0).any(-1)
        if on_padding.any():
            raise JaxplainError(
                f"The target of text {on_padding.argmax()} lies on padding. Give real tokens."
            )
