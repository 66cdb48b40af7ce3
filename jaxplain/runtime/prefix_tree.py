"""A decoder on many texts that share their beginnings, with each shared token computed once.

The texts form a tree. Its tokens go through the model depth first, in full chunks and with no padding between
texts, while a cache holds the path from the root to where the last chunk ended.
"""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxplain.basics.arrays import ceil_div, entry
from jaxplain.basics.platforms import platform
from jaxplain.inputs.text.tokens import Tokens, length
from jaxplain.models.attention.cache import KEYS_AT_ONCE, Cache
from jaxplain.models.targets.target import Outputs
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.tree_steps import SPARE, Advanced, Nodes, chunk_step, term_step

_TERMS_AT_ONCE = 64  # each has a logit for every token of the vocabulary


def capacity_for(tokens: int) -> int:
    """Few sizes, since each compiles anew."""
    return max(2 * KEYS_AT_ONCE, 1 << (tokens - 1).bit_length())


def walk(engine: Engine, nodes: Nodes, capacity: int) -> Iterator[Advanced]:
    """Chunk after chunk. Each uses up the cache before it."""
    size, cache = platform().tokens_a_chunk, engine.replicated(Cache.empty(engine.model.config, capacity))
    spare = np.arange(1, -len(nodes.ids) % size + 1, dtype=np.int32)
    # Spare tokens go on from the last one, and so leave its path in the cache.
    nodes = Nodes(*map(np.append, nodes, (0 * spare + SPARE, 0 * spare, nodes.depths[-1] + spare)))
    for first in range(0, len(nodes.ids), size):
        chunk = engine.call(chunk_step, cache, entry(nodes, slice(first, first + size)))
        cache = chunk.cache
        yield chunk


def tree_of(
    texts: Sequence[Tokens], wanted: Sequence[Int[np.ndarray, " m"]], branches_off: bool = True
) -> tuple[Nodes, list[np.ndarray]]:
    """The texts' distinct tokens, and for each text the nodes at its `wanted` places.

    A recurrent state cannot go back to an earlier token, so without `branches_off` a text shares all of the one
    before it, or nothing.
    """
    tables = [
        np.stack([text["input_ids"], text.get("positions", np.arange(length(text)))], -1)[: places.max() + 1]
        for text, places in zip(texts, wanted, strict=True)
    ]
    found: dict[int, np.ndarray] = {}
    branches, path, previous, count = [], np.zeros(0, int), tables[0][:0], 0
    for number in sorted(range(len(texts)), key=lambda number: tables[number].tobytes()):
        table = tables[number]
        both = min(len(table), len(previous))
        shared = int(np.append((table[:both] == previous[:both]).all(-1), False).argmin())
        shared = shared if branches_off or shared == len(previous) else 0
        depths = np.arange(shared, len(table))
        branches.append(np.column_stack([table[shared:], depths]))
        path, count = np.append(path[:shared], count + depths - shared), count + len(depths)
        found[number], previous = path[wanted[number]], table
    return Nodes(*np.concatenate(branches).astype(np.int32).T), [
        found[number] for number in range(len(texts))
    ]


def log_probabilities_in_tree(
    engine: Engine, texts: Sequence[Tokens], outputs: Sequence[Outputs]
) -> list[Float[np.ndarray, " K"]]:
    """Of each text's outputs, which are [K, M]. Either all have foils, or none."""
    counts = [own.counted for own in outputs]
    terms = [entry(own, mask) for own, mask in zip(outputs, counts, strict=True)]
    wanted = [np.asarray(own.positions) for own in terms]
    nodes, places = tree_of(texts, wanted, branches_off=engine.model.config.recurrence is None)
    flat = jax.tree.map(lambda *each: np.concatenate(each), *terms)._replace(positions=np.concatenate(places))
    order = np.argsort(flat.positions, stable=True)
    ends = np.searchsorted(
        flat.positions[order], platform().tokens_a_chunk * np.arange(1, len(nodes.ids) + 1)
    )

    walked = walk(engine, nodes, capacity_for(int(nodes.depths.max()) + 1))
    chunks = zip((chunk.states for chunk in walked), np.insert(ends, 0, 0), ends, strict=False)
    states = np.concatenate(
        [np.asarray(own)[flat.positions[order[start:end]] % len(own)] for own, start, end in chunks]
    )

    values = np.empty(len(order))
    for block in np.resize(np.arange(len(order)), (ceil_div(len(order), _TERMS_AT_ONCE), _TERMS_AT_ONCE)):
        values[order[block]] = engine.call(term_step, states[block], entry(flat, order[block]))
    by_text = np.split(values, np.cumsum([mask.sum() for mask in counts])[:-1])
    return [np.bincount(mask.nonzero()[0], own, len(mask)) for mask, own in zip(counts, by_text, strict=True)]
