"""What is explained: some outputs of each text, or a function of its logits."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxplain.errors import JaxplainError, check_count
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.tasks.target_function import LogitFunction

TargetLike = int | Int[Array | np.ndarray, "..."] | list[Any] | tuple[int, ...] | LogitFunction | None


class Outputs(NamedTuple):
    """K outputs of a text, which share its forward pass. A classifier has one, and a span has two."""

    classes: Int[Any, "... K"]
    positions: Int[Any, "... K"] | None = None  # of the tokens whose logits count; None for a text's logits

    def shifted(self, by: Int[Any, "..."]) -> "Outputs":
        """Outside a row a position counts from its text's start, and inside from the row's."""
        return self if self.positions is None else self._replace(positions=self.positions + by[..., None])


Target = Outputs | LogitFunction | None  # None is the model's own prediction


def split(target: Target) -> tuple[Outputs | None, LogitFunction | None]:
    """What differs between texts, and what they all share. At most one is given."""
    return (target, None) if isinstance(target, Outputs) else (None, target)


def is_in_range(target: Target, row: Row, config: Config) -> Bool[Array, " S"]:
    if not isinstance(target, Outputs):
        return jnp.ones(row.readout.shape, bool)
    valid = (target.classes >= 0) & (target.classes < len(config.labels))
    if target.positions is not None:
        segments = jnp.take(row.segments, target.positions, mode="fill", fill_value=-1)
        valid &= (target.positions >= 0) & (segments == jnp.arange(len(segments))[:, None])
    return valid.all(-1)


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
