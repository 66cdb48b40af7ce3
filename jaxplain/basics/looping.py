"""Loops whose length is known only when they run, so that one compiled program serves any length."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, Float, Int, PyTree

from jaxplain.basics.arrays import ceil_div, entry


def _with_invariants_done(function: Callable[[PyTree], PyTree], like: PyTree) -> tuple[Any, PyTree]:
    """The function, with all that does not depend on its argument computed already; and its result's shapes."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(like)
    jaxpr, varying = traced.jaxpr, set(traced.jaxpr.invars)
    once: list[core.JaxprEqn] = []
    each_time: list[core.JaxprEqn] = []
    for equation in jaxpr.eqns:
        varies = any(own in varying for own in equation.invars if isinstance(own, core.Var))
        (each_time if varies else once).append(equation)
        varying.update(equation.outvars if varies else ())
    read = [*(own for equation in each_time for own in equation.invars), *jaxpr.outvars]
    shared = list(dict.fromkeys(own for own in read if isinstance(own, core.Var) and own not in varying))
    ahead = core.ClosedJaxpr(jaxpr.replace(invars=[], eqns=once, outvars=shared), traced.consts)
    rest = core.ClosedJaxpr(jaxpr.replace(constvars=shared, eqns=each_time), core.jaxpr_as_fun(ahead)())

    def remaining(argument: PyTree) -> PyTree:
        return jax.tree.unflatten(
            jax.tree.structure(shapes), core.jaxpr_as_fun(rest)(*jax.tree.leaves(argument))
        )

    return remaining, shapes


def map_first(function: Callable[[PyTree], PyTree], stacked: PyTree, count: Int[Array, ""]) -> PyTree:
    """As `vmap`, on the first `count` entries in turn, with zeros for the others. What they share runs once."""
    remaining, shapes = _with_invariants_done(function, entry(stacked, 0))
    size = len(jax.tree.leaves(stacked)[0])

    def step(index: Array, results: PyTree) -> PyTree:
        return jax.tree.map(
            lambda old, new: old.at[index].set(new), results, remaining(entry(stacked, index))
        )

    return jax.lax.fori_loop(
        0, count, step, jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), shapes)
    )


def sum_in_blocks(
    function: Callable[[Float[Array, "n D"], PyTree], Float[Array, ""]],
    x: Float[Array, "N D"],
    others: PyTree,
    count: Int[Array, ""],
    size: int,
) -> Float[Array, ""]:
    """The sum over the blocks of `size` rows that hold the first `count`. Only its first derivative is right."""
    fixed = jax.lax.stop_gradient(x)
    blocks = jax.tree.map(lambda own: own.reshape(-1, size, *own.shape[1:]), (fixed, others))

    def step(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        value, gradient = jax.value_and_grad(function)(*entry(blocks, index))
        return sums[0] + value, sums[1].at[index].set(gradient)

    # Reverse mode cannot go through such a loop, so the gradient is made on the way.
    start = jnp.zeros((), x.dtype), jnp.zeros_like(blocks[0])
    total, gradient = jax.lax.fori_loop(0, ceil_div(count, size), step, start)
    return total + ((x - fixed) * gradient.reshape(x.shape)).sum()
