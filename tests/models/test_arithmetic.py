"""Arithmetic at sizes where the compiler takes other paths than on the tiny models."""

import jax
import numpy as np

from jaxplain.models.arithmetic import standardised
from tests.support import error


def test_many_gradients_through_the_norms_of_many_rows():
    """JAX 0.10.2 is a fifth off here."""
    generator = np.random.default_rng(0)
    x, incoming = (generator.standard_normal((2, count, 256, 768), np.float32) for count in (1, 8))

    def of_row(x, incoming):
        return jax.vmap(jax.vjp(lambda x: standardised(x, 0.0, False), x)[1])(incoming)[0]

    size = np.sqrt((x**2).mean(-1, keepdims=True))
    expected = (incoming - x * (x * incoming).mean(-1, keepdims=True) / size**2) / size
    assert error(jax.jit(jax.vmap(of_row))(x[:, 0], incoming), expected) < 1e-5
