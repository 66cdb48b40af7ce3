"""Guarded operations. Each replaces a bad input before using it, so its gradient is finite too."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def ratio(a: Array, b: Array) -> Array:
    """a / b, and 0 where b is 0."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def l2_norm(x: Float[Array, "... D"]) -> Float[Array, " ..."]:
    squares = jnp.square(x).sum(-1)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def positive(x: Array) -> Array:
    return jnp.maximum(x, 0)


def negative(x: Array) -> Array:
    return jnp.minimum(x, 0)


def log_odds_of(log_probability: Any) -> Any:
    """ln(p / (1 − p)), traced or on the host."""
    xp = jnp if isinstance(log_probability, jax.Array) else np
    log_probability = xp.minimum(
        log_probability, -1e-18
    )  # a smaller size would overflow the second derivative
    return log_probability - xp.log(-xp.expm1(log_probability))
