"""The compiled loop of greedy decoding."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxplain.basics.platforms import platform
from jaxplain.models.arithmetic import left_product
from jaxplain.models.attention.cache import Cache
from jaxplain.models.layers import Linear, value
from jaxplain.models.rules import Rules
from jaxplain.models.targets.target import Outputs, term_log_probabilities
from jaxplain.models.transformer import Transformer
from jaxplain.runtime.programs import kept
from jaxplain.runtime.tree_steps import Nodes, advance
from jaxplain.tasks.generation.next_token import steered

Caches = TypeVar("Caches")
NOTHING = -1  # in the place of a token that was not written


class _FewRowRules(Rules):
    """For a vocabulary's matrix, which is stored [out, in]."""

    ordinary = None

    def linear(self, layer: Linear, x: Float[Array, "n in"]) -> Float[Array, "n out"]:
        kernel, bias = layer.arrays
        if self.config.dtype == "bfloat16" or value(layer.kernel).dtype.itemsize < 4 or not platform().is_cpu:
            return super().linear(layer, x)
        return left_product(x, kernel.T, kernel) + bias


@partial(jax.jit, donate_argnames="caches")
@kept
def decode(model: Transformer, caches: Cache, *given: Array) -> tuple[Array, Array, Cache]:
    return greedy(model, partial(advance, model), caches, *given)


def greedy(
    model: Transformer,
    advance_one: Callable[[Caches, Nodes, Array], tuple[Caches, Array, Any]],
    caches: Caches,
    states: Float[Array, "B D"],
    prompts: Int[Array, "B C"],
    lengths: Int[Array, " B"],
    ends: Int[Array, " B"],
    stop_ids: Int[Array, " stops"],
) -> tuple[Int[Array, "B C"], Float[Array, "B C"], Caches]:
    """From each prompt's last state, its ids continued up to its end or a token that stops it.

    Each new token also gets the log-probability that the model gave it, before any steering.
    """
    steer = jax.vmap(partial(steered, model.config.decoding, stop_ids))

    def chosen(
        states: Float[Array, "B D"],
        known: Int[Array, "B C"],
        depths: Int[Array, " B"],
        going: Bool[Array, " B"],
    ) -> tuple[Int[Array, " B"], Float[Array, " B"]]:
        logits = model.word_logits(states, _FewRowRules(model.config))
        ids = steer(logits, known, depths, lengths, ends).argmax(-1).astype(jnp.int32)
        goes_on = going & (depths < ends) & ~jnp.isin(ids, stop_ids)
        return jnp.where(goes_on, ids, NOTHING), term_log_probabilities(logits, Outputs(ids))

    def step(state: Any) -> Any:
        written, values, caches, (ids, found), depths = state
        going, places = ids != NOTHING, (jnp.arange(len(ids)), depths)
        written, values = written.at[places].set(ids, mode="drop"), values.at[places].set(found, mode="drop")
        nodes = Nodes(*(jnp.where(going, own, 0)[:, None] for own in (ids, depths, depths)))
        caches, states, _ = jax.vmap(advance_one, (0, 0, None))(caches, nodes, nodes.depths.max())
        return written, values, caches, chosen(states[:, 0], written, depths + 1, going), depths + 1

    start = (
        prompts,
        jnp.zeros(prompts.shape, states.dtype),
        caches,
        chosen(states, prompts, lengths, lengths > 0),
        lengths,
    )
    # The caches go back out, so that the loop may write into those that came in.
    return jax.lax.while_loop(lambda state: (state[3][0] != NOTHING).any(), step, start)[:3]
