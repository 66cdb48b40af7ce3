"""Code that serves both traced JAX arrays and, with nothing to compile, NumPy arrays on the host."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxplain.models.config import Config

if TYPE_CHECKING:
    Array = Any  # the two kinds have no stubs in common
else:
    Array = jax.Array | np.ndarray


def namespace(*arrays: Any) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def sums_by(groups: Int[Array, " T"], values: Float[Array, " T"]) -> Float[Array, " T"]:
    """Entry g is the sum of the values in group g. Group -1 is left out."""
    xp = namespace(groups, values)
    groups, values = xp.maximum(groups, 0), xp.where(groups >= 0, values, 0)
    if xp is jnp:
        return jnp.zeros_like(values).at[groups].add(values)
    np.add.at(totals := np.zeros_like(values), groups, values)
    return totals


def log_probabilities(logits: Float[Array, "... C"], config: Config) -> Float[Array, "... C"]:
    """By softmax where classes compete, and otherwise by sigmoid."""
    xp = namespace(logits)
    if config.task != "classification" or logits.shape[-1] == 1:
        return -xp.logaddexp(0, -logits)
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))


def probabilities(logits: Float[Array, "... C"], config: Config) -> Float[Array, "... C"]:
    """For regression, the raw output."""
    return logits if config.task == "regression" else namespace(logits).exp(log_probabilities(logits, config))
