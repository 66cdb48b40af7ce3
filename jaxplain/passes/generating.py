"""Greedy decoding with a key-value cache, for several prompts side by side."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxplain.devices.batching import prompts_at_once
from jaxplain.devices.engine import Engine
from jaxplain.models.attention.cache import Cache
from jaxplain.models.transformer import Transformer
from jaxplain.passes.prefix_tree import Nodes, advance, capacity_for, walk

_NOTHING = -1  # in the place of a token that was not written


@partial(jax.jit, donate_argnames="caches")
def _decode(
    model: Transformer,
    caches: Cache,
    states: Float[Array, "B D"],
    lengths: Int[Array, " B"],
    ends: Int[Array, " B"],
    stop_ids: Int[Array, " stops"],
) -> tuple[Int[Array, "B C"], Cache]:
    """From each prompt's last state, the ids from its length on, up to its end or a token that stops it."""

    def chosen(
        states: Float[Array, "B D"], depths: Int[Array, " B"], going: Bool[Array, " B"]
    ) -> Int[Array, " B"]:
        ids = model.word_logits(states).argmax(-1).astype(jnp.int32)
        return jnp.where(going & (depths < ends) & ~jnp.isin(ids, stop_ids), ids, _NOTHING)

    def step(state: Any) -> Any:
        written, caches, ids, depths = state
        going, written = ids != _NOTHING, written.at[jnp.arange(len(ids)), depths].set(ids, mode="drop")
        nodes = Nodes(*(jnp.where(going, own, 0)[:, None] for own in (ids, depths, depths)))
        caches, states = jax.vmap(partial(advance, model), (0, 0, None))(caches, nodes, nodes.depths.max())
        return written, caches, chosen(states[:, 0], depths + 1, going), depths + 1

    start = jnp.full_like(caches.positions, _NOTHING), caches, chosen(states, lengths, lengths > 0), lengths
    # The caches go back out, so that the loop may write into those that came in.
    return jax.lax.while_loop(lambda state: (state[2] != _NOTHING).any(), step, start)[:2]


@jax.jit
def _stacked(caches: list[Cache]) -> Cache:
    return jax.tree.map(lambda *each: jnp.stack(each), *caches)


def _prefilled(
    engine: Engine, prompt: Int[np.ndarray, " n"], capacity: int
) -> tuple[Cache, Float[np.ndarray, " D"]]:
    places = np.arange(len(prompt), dtype=np.int32)
    empty = engine.replicated(Cache.empty(engine.model.config, capacity))
    ((cache, states),) = deque(walk(engine, empty, Nodes(prompt, places, places)), maxlen=1)
    return cache, np.asarray(states)[(len(prompt) - 1) % len(states)]


def generate(
    engine: Engine, prompts: Sequence[Int[np.ndarray, " n"]], most: Sequence[int], stop_ids: Sequence[int]
) -> list[list[int]]:
    """For each prompt at `most` so many tokens, without the one that stopped it."""
    lengths = np.array([len(prompt) for prompt in prompts], np.int32)
    ends, stops = lengths + np.array(most, np.int32), np.array(stop_ids, np.int32)
    by_capacity = defaultdict(list)
    for number in np.argsort(lengths, stable=True):
        by_capacity[capacity_for(int(ends[number]))].append(number)
    responses: dict[int, list[int]] = {}
    for capacity, numbers in by_capacity.items():
        # Few batch sizes, since each compiles anew.
        size = min(prompts_at_once(engine.model.config, capacity), 1 << (len(numbers) - 1).bit_length())
        for first in range(0, len(numbers), size):
            members = numbers[first : first + size]
            filled = np.resize(np.arange(len(members)), size)
            caches, states = zip(
                *(_prefilled(engine, prompts[number], capacity) for number in members), strict=True
            )
            inputs = np.array(states)[filled], lengths[members][filled], ends[members][filled], stops
            written = np.asarray(engine.call(_decode, _stacked([caches[own] for own in filled]), *inputs)[0])
            responses |= {
                number: own[own != _NOTHING].tolist() for number, own in zip(members, written, strict=False)
            }
    return [responses[number] for number in range(len(prompts))]
