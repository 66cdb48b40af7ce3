"""What is explained: some outputs of each text, or a function of its logits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxplain.basics.arrays import as_array
from jaxplain.basics.errors import JaxplainError, check_count
from jaxplain.basics.looping import map_first
from jaxplain.models.config import Config
from jaxplain.models.row import Row, over_rows
from jaxplain.models.targets.target_function import LogitFunction

ALL = "all"  # as a classifier's target: each of its labels, as an output of its own
NO_TERM = -1  # the position that fills up an output with fewer terms than the others
IGNORED = -100  # the label of a text or token that a loss leaves out, as in `transformers`


class At(NamedTuple):
    """What `at` gives."""

    positions: Any
    classes: Any = None
    against: Any = None


TargetLike = int | Int[Array | np.ndarray, "..."] | list[Any] | tuple[int, ...] | At | LogitFunction | None


class Outputs(NamedTuple):
    """K outputs of a text, which share its forward pass. A classifier has one, and a span has two.

    An entity or a statement is a sum of M terms, one for each token. The arrays then have that further axis.
    """

    classes: Int[Any, "... K"]  # of terms: None for the likeliest, until a pass has found those
    positions: Int[Any, "... K"] | None = None  # of the tokens whose logits count; None for a text's logits
    foils: Int[Any, "... K"] | None = None  # for each term, the one class that it is held against

    @property
    def counted(self) -> Any:
        """Which terms are real, where the outputs lie at tokens."""
        return self.positions != NO_TERM

    def shifted(self, by: Int[Any, " S"]) -> "Outputs":
        """Outside a row a position counts from its text's start, and inside from the row's."""
        if self.positions is None:
            return self
        moved = self.positions + jnp.expand_dims(by, range(by.ndim, self.positions.ndim))
        return self._replace(positions=jnp.where(self.positions == NO_TERM, NO_TERM, moved))


class Reserved(Outputs):
    """With room for more outputs and terms than a text has. Only the real ones, which come first, cost time."""

    __slots__ = ()


Target = Outputs | LogitFunction | None  # None is the model's own prediction


def split(target: Target) -> tuple[Outputs | None, LogitFunction | None]:
    """What differs between texts, and what they all share. At most one is given."""
    return (target, None) if isinstance(target, Outputs) else (None, target)


def over_outputs(function: Callable[[Outputs], PyTree], target: Outputs) -> PyTree:
    """`function(output)`, stacked over K. What does not depend on the output is computed once."""
    each = jax.tree.map(lambda x: x.swapaxes(0, 1), target)
    if isinstance(target, Reserved):
        return map_first(function, each, target.counted.any((0, 2)).sum())
    return over_rows(function, each)


def class_count(config: Config) -> int:
    return len(config.labels) or config.vocabulary_size


def is_in_range(target: Target, row: Row, config: Config) -> Bool[Array, " S"]:
    if not isinstance(target, Outputs):
        return jnp.ones(row.readout.shape, bool)
    classes = jnp.stack([own for own in (target.classes, target.foils) if own is not None])
    valid = ((classes >= 0) & (classes < class_count(config))).all(0)
    if (positions := target.positions) is not None:
        segments = jnp.take(row.segments, positions, mode="fill", fill_value=-1)
        valid &= (positions >= 0) & (jnp.arange(len(segments)) == segments.T).T
        if positions.ndim > 2:
            valid |= positions == NO_TERM
    return valid.reshape(len(valid), -1).all(-1)


def of_class(logits: Float[Array, "... C"], classes: Int[Array, "..."]) -> Float[Array, "..."]:
    return jnp.take_along_axis(logits, classes[..., None], -1, mode="clip")[..., 0]


def term_log_probabilities(logits: Float[Array, "... C"], terms: Outputs) -> Float[Array, "..."]:
    """Against its foil, or else all other classes. By way of the log-odds, it stays accurate near certainty."""
    if terms.foils is None:
        is_own = terms.classes[..., None] == jnp.arange(logits.shape[-1])
        rivals = jax.nn.logsumexp(jnp.where(is_own, -1e4, logits), -1)
    else:
        rivals = of_class(logits, terms.foils)
    return jax.nn.log_sigmoid(of_class(logits, terms.classes) - rivals)


@dataclass(frozen=True)
class Contrast:
    a: Any
    b: Any

    def __call__(self, logits: Float[Array, " C"]) -> Float[Array, ""]:
        if np.ndim(self.a) or np.ndim(self.b):
            raise JaxplainError("Only the next token takes a contrast for each text. Give two classes.")
        if max(self.a, self.b) >= len(logits):
            raise JaxplainError(f"contrast({self.a}, {self.b}) is out of range. Give 0 to {len(logits) - 1}.")
        return logits[self.a] - logits[self.b]


def contrast(a: Any, b: Any) -> LogitFunction:
    """A target that asks why `a` rather than `b`: the difference of their logits.

    They are classes, by index or name. For a language model they are words, or in a pure function token ids:
    one for all texts, or of the next token one for each.
    """
    if all(hasattr(own, "__len__") and not isinstance(own, str) and np.ndim(own) for own in (a, b)):
        return Contrast(as_array("target", a)[:, None], as_array("target", b)[:, None])
    for own in (a, b):
        if not isinstance(own, str):
            check_count("A class of contrast", own, least=0)
    return Contrast(*(own if isinstance(own, str) else int(own) for own in (a, b)))


def at(positions: Any, classes: Any = None, against: Any = None) -> At:
    """A target on chosen tokens: the sum of their logits for `classes`, less those for `against`. It may be traced.

    Each argument is one number, [M] for all texts, or [B, M]. One negative position counts back from a text's
    end; among several, -1 counts for nothing. By default a class is the likeliest there, or for a model that
    generates the token itself, as predicted by the one before.
    """
    return At(positions, classes, against)
