"""A decoder on a chunk of a tree's tokens, with a cache of the path that leads to them."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxplain.models.attention.cache import Ancestry, Cache, Carried, attend_with_cache, cache_type
from jaxplain.models.attention.heads import Heads
from jaxplain.models.attention.softmax import Attended
from jaxplain.models.halved import zero_from
from jaxplain.models.recurrence import Order, Recurred, Updates, convolved, delta_rule
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps
from jaxplain.models.targets.target import Outputs, term_log_probabilities
from jaxplain.models.transformer import Transformer
from jaxplain.runtime.programs import kept

SPARE = -1  # the id of a token that only fills up the last chunk


class Nodes(NamedTuple):
    """Tokens of a tree, depth first. For a model with recurrent blocks, it branches only at its root."""

    ids: Int[Array | np.ndarray, " n"]
    positions: Int[Array | np.ndarray, " n"]  # past its depth, where hidden tokens were left out before it
    depths: Int[Array | np.ndarray, " n"]


@dataclass(frozen=True, kw_only=True)
class _CachedRules(Rules):
    varies_by_block = True
    ordinary = (
        "linear",
        "add",
        "norm",
        "activation",
        "gate",
        "mix",
        "route",
        "experts",
        "sigmoid_gate",
    )  # of each token alone

    cache: Cache
    ancestry: Ancestry
    depths: Int[Array, " n"]

    def attend(self, heads: Heads, probe: Array | None) -> Attended:
        return Attended(attend_with_cache(heads, self.cache, self.layer, self.ancestry))

    def convolve(self, x: Array, kernel: Array, order: Order) -> Array:
        inputs = self.cache.carried[self.layer].inputs
        depths = self.depths[0] - jnp.arange(len(inputs), 0, -1)
        earlier = Order(
            depths >= 0, depths == 0, self.cache.positions[depths], jnp.ones(len(inputs), x.dtype)
        )
        whole = jax.tree.map(jnp.append, earlier, order._replace(starts=self.depths == 0))
        return convolved(jnp.concatenate([inputs, x]), kernel, whole)[len(inputs) :]

    def recur(self, updates: Updates, order: Order) -> Recurred:
        order = order._replace(starts=self.depths == 0)
        return delta_rule(updates, order, self.config, self.cache.carried[self.layer].state)


def _carried_on(old: Carried, inputs: Float[Array, "n C"], state: Array, count: Int[Array, ""]) -> Carried:
    """After `count` new tokens."""
    return Carried(
        jax.lax.dynamic_slice_in_dim(jnp.concatenate([old.inputs, inputs]), count, len(old.inputs)), state
    )


class Advanced(NamedTuple):
    cache: Cache  # along the path to the last of the nodes
    states: Float[Array, "n D"]
    entries: Cache  # of all the nodes


def advance(model: Transformer, cache: Cache, nodes: Nodes, most_in_cache: Int[Array, ""]) -> Advanced:
    ids, positions, depths = map(jnp.asarray, nodes)
    zeros, ancestry, taps = jnp.zeros_like(ids), Ancestry.of(depths, most_in_cache), Taps()
    segments = jnp.where(ids == SPARE, -1, zeros)
    row = Row(segments, positions, zeros[:1], key_mask=zeros == 0, token_type_ids=zeros, input_ids=ids)
    states = model.from_row(
        row, taps, _CachedRules(model.config, cache=cache, ancestry=ancestry, depths=depths)
    )
    on_path = jnp.where(ancestry.among_new[-1], depths, len(cache.positions))
    blocks = {layer: taps.seen["heads", layer] for layer in cache.keys}
    entries = Cache.of(blocks, positions, cache_type(model.config))
    # Unless the write waits for the last block, XLA copies the whole cache for those that have yet to read it.
    on_path += zero_from(states[0, 0])
    carried = {
        layer: _carried_on(old, *taps.seen["carried", layer], count=row.real.sum())  # type: ignore[misc]
        for layer, old in cache.carried.items()
    }
    return Advanced(cache.extended(entries, on_path)._replace(carried=carried), states, entries)


@partial(jax.jit, donate_argnames="cache")
@kept
def chunk_step(model: Transformer, cache: Cache, nodes: Nodes) -> Advanced:
    return advance(model, cache, nodes, nodes.depths[0])


@jax.jit
@kept
def term_step(model: Transformer, states: Float[Array, "n D"], terms: Outputs) -> Float[Array, " n"]:
    return term_log_probabilities(model.word_logits(states), terms)
