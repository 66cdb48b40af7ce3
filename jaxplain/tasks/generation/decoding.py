"""Greedy decoding with a key-value cache, for several prompts side by side."""

from collections import defaultdict, deque
from collections.abc import Sequence, Sized
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxplain.basics.arrays import entry
from jaxplain.basics.errors import JaxplainError
from jaxplain.models.attention.cache import Cache
from jaxplain.models.config import Config
from jaxplain.runtime.batching import prompts_at_once
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.prefix_tree import capacity_for, tree_of, walk
from jaxplain.tasks.generation.greedy import NOTHING, decode


class Written(NamedTuple):
    ids: list[int]
    log_probabilities: Float[np.ndarray, " n"]


def written_after(
    start: int, ids: Int[np.ndarray, " C"], log_probabilities: Float[np.ndarray, " C"]
) -> Written:
    new = slice(start, (ids != NOTHING).sum())
    return Written(ids[new].tolist(), log_probabilities[new].astype(float))


def check_can_write(config: Config, prompts: Sized) -> None:
    if len(prompts) and config.decoding.refused:
        raise JaxplainError(
            f"{config.name} sets {' and '.join(config.decoding.refused)} for generation, which jaxplain cannot "
            "follow. Write the response with transformers, and give it with --response (responses= in Python)."
        )


def _prefilled(
    engine: Engine, prompts: Sequence[Int[np.ndarray, " n"]], capacity: int
) -> tuple[Cache, Float[np.ndarray, "B D"]]:
    """Each prompt's cache and last state. As one tree they need no padding, and their template runs once."""
    if len(prompts) > 1 and engine.model.config.recurrence:  # whose state is known only at the end of a walk
        alone = [_prefilled(engine, [own], capacity) for own in prompts]
        return jax.tree.map(lambda *each: jnp.concatenate(each), *alone)
    nodes, paths = tree_of([{"input_ids": own} for own in prompts], [np.arange(len(own)) for own in prompts])
    if len(prompts) == 1:  # the walk ends on its path, and gathering would compile for each number of chunks
        (last,) = deque(walk(engine, nodes, capacity), maxlen=1)
        return entry(last.cache, None), np.asarray(last.states)[paths[0][-1:] % len(last.states)]
    states, entries = zip(*((own.states, own.entries) for own in walk(engine, nodes, capacity)), strict=True)
    places = np.array([np.pad(path, (0, capacity - len(path))) for path in paths])
    return Cache.along(entries, places), np.concatenate(states)[[path[-1] for path in paths]]


def generate(
    engine: Engine, prompts: Sequence[Int[np.ndarray, " n"]], most: Sequence[int], stop_ids: Sequence[int]
) -> list[Written]:
    """For each prompt at `most` so many tokens, without the one that stopped it."""
    config = engine.model.config
    check_can_write(config, prompts)
    lengths = np.array([len(prompt) for prompt in prompts], np.int32)
    ends, stops = lengths + np.array(most, np.int32), np.array(stop_ids, np.int32)
    by_capacity = defaultdict(list)
    for number in np.argsort(lengths, stable=True):
        by_capacity[capacity_for(int(ends[number]))].append(number)
    responses: dict[int, Written] = {}
    for capacity, numbers in by_capacity.items():
        # Few batch sizes, since each compiles anew.
        size = min(prompts_at_once(config, capacity), 1 << (len(numbers) - 1).bit_length())
        for first in range(0, len(numbers), size):
            members = numbers[first : first + size]
            filled = np.resize(members, size)
            caches, states = _prefilled(engine, [prompts[number] for number in filled], capacity)
            if len(members) > 1 and not np.isfinite(states).all():  # a NaN reaches the whole tree
                for number in members:
                    (responses[number],) = generate(engine, [prompts[number]], [most[number]], stop_ids)
                continue
            ids = np.full((size, capacity), NOTHING, np.int32)
            for row, number in zip(ids, filled, strict=True):
                row[: lengths[number]] = prompts[number]
            given = ids, lengths[filled], ends[filled], stops
            written = map(np.asarray, engine.call(decode, caches, states, *given, rows=size)[:2])
            for number, own, values in zip(members, *written, strict=False):
                responses[number] = written_after(lengths[number], own, values)
    return [responses[number] for number in range(len(prompts))]
