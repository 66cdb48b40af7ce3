"""Mixing tokens without attention: a short convolution, and the gated delta rule (Yang et al. 2025)."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxplain.models.arithmetic import product
from jaxplain.models.config import Arithmetic, Config

_CHUNK = 64
_EPSILON = 1e-6  # under the root of a query's or a key's length


class Order(NamedTuple):
    """A row's tokens as they follow one another. Padding may stand anywhere, and is passed over."""

    real: Bool[Array, " T"]
    starts: Bool[Array, " T"]  # where a text begins, and all before it is forgotten
    positions: Int[Array, " T"]
    weights: Float[Array, " T"]  # how much of each token later ones get: 0 if it is hidden


class Updates(NamedTuple):
    """What each token does to a head's state S: S ← α (I − β k kᵀ) S + β k vᵀ. It then reads Sᵀ q."""

    queries: Float[Array, "H T k"]
    keys: Float[Array, "H T k"]
    values: Float[Array, "H T v"]
    rates: Float[Array, "H T"]  # β
    log_decays: Float[Array, "H T"]  # log α


class Recurred(NamedTuple):
    outputs: Float[Array, "H T v"]
    state: Float[Array, "H k v"]  # after the last token


def previous(real: Bool[Array, " T"]) -> Int[Array, " T"]:
    """The place of the nearest real token before each; -1 where there is none."""
    return jnp.append(-1, jax.lax.cummax(jnp.where(real, jnp.arange(len(real)), -1))[:-1])


def convolved(x: Float[Array, "T C"], kernel: Float[Array, "C K"], order: Order) -> Float[Array, "T C"]:
    """Each feature with its own at the K − 1 positions before, in the same text."""
    before, size = jnp.where(order.starts, -1, previous(order.real)), kernel.shape[1]
    places, ancestors = jnp.arange(len(x)), []
    for _ in range(size - 1):
        ancestors.append(places := jnp.where(places >= 0, before[places], -1))
    total, shown = x * kernel[:, -1], x * order.weights[:, None]
    # By position and not by place, since the host leaves a hidden token out and keeps its gap.
    for lag in range(1, size):
        each = [jnp.where(order.positions[own] == order.positions - lag, own, -1) for own in ancestors[:lag]]
        sources = jnp.stack(each).max(0)
        total += jnp.where(sources[:, None] >= 0, shown[sources], 0) * kernel[:, -1 - lag]
    return total


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _unit_inverse(lower: Float[Array, "*H C C"], arithmetic: Arithmetic) -> Float[Array, "*H C C"]:
    """(I + L)⁻¹ of a strictly lower L, by blocks that double in size. Products serve every device alike."""
    places = jnp.arange(lower.shape[-1])
    inverse, apart = (places[:, None] == places).astype(lower.dtype), places[:, None] ^ places
    for level in range(lower.shape[-1].bit_length() - 1):
        corners = jnp.where(apart >> level == 1, lower, 0)
        inverse -= product(product(inverse, corners, arithmetic), inverse, arithmetic) if level else corners
    return jnp.broadcast_to(inverse, lower.shape)


@_unit_inverse.defjvp
def _inverse_change(
    arithmetic: Arithmetic, inputs: tuple[Array], changes: tuple[Array]
) -> tuple[Array, Array]:
    inverse = _unit_inverse(*inputs, arithmetic)
    return inverse, -product(product(inverse, *changes, arithmetic), inverse, arithmetic)


def _normalised(x: Float[Array, "H T k"]) -> Float[Array, "H T k"]:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + _EPSILON)


def delta_rule(
    updates: Updates, order: Order, config: Config, state: Float[Array, "H k v"] | None = None
) -> Recurred:
    """Within a chunk all tokens go at once, as in attention. Only the state passes from one chunk to the next."""
    (heads, tokens, key_size), times = updates.keys.shape, partial(product, arithmetic=config.arithmetic)
    exact = config.unrounded().arithmetic  # for the decays and the inverse, whose errors would add up
    size = min(_CHUNK, 1 << (tokens - 1).bit_length())

    def chunked(x: Float[Array, "H T ..."]) -> Float[Array, "chunks H C ..."]:
        x = jnp.pad(x, [(0, 0), (0, -tokens % size), *[(0, 0)] * (x.ndim - 2)])
        return x.reshape(len(x), -1, size, *x.shape[2:]).swapaxes(0, 1)

    # The root, so that the gradient at full weight counts the update half as much as the convolution's input.
    shown = order.real & (order.weights > 0)
    weights = jnp.where(shown, jnp.sqrt(jnp.where(shown, order.weights, 1)), 0)
    queries, keys = chunked(_normalised(updates.queries) * key_size**-0.5), chunked(_normalised(updates.keys))
    rates, log_decays = (chunked(weights * own)[..., None] for own in (updates.rates, updates.log_decays))
    texts = jnp.cumsum(chunked(order.starts[None]), -1)[..., None]  # 0 for one that began in an earlier chunk
    lag = jnp.arange(size)[:, None] - jnp.arange(size)

    # Each span has its own sum. As differences of one running sum, short spans would lose their digits.
    up_to = jnp.broadcast_to((lag >= 0).astype(keys.dtype), (*keys.shape[:-1], size))
    spans = product(up_to, jnp.where(lag > 0, log_decays, 0), exact)
    kept = jnp.where((lag >= 0) & (texts == texts.mT), jnp.exp(spans), 0)  # of token j's update, at token i
    kept_of_state = jnp.where(texts == 0, jnp.exp(spans[..., :1] + log_decays[..., :1, :]), 0)

    inverse = _unit_inverse(jnp.where(lag > 0, rates * kept * times(keys, keys.mT), 0), exact)
    written, erased = (
        times(inverse, rates * chunked(updates.values)),
        times(inverse, rates * kept_of_state * keys),
    )
    carrying = kept_of_state[..., -1:, :], kept[..., -1:, :] * keys.mT

    def through_chunk(state: Array, chunk: Any) -> tuple[Array, tuple[Array, Array]]:
        written, erased, state_to_end, changes_to_end = chunk
        changes = written - times(erased, state)
        return state_to_end * state + times(changes_to_end, changes), (state, changes)

    if state is None:
        state = jnp.zeros_like(written, shape=(heads, key_size, written.shape[-1]))
    state, each = jax.lax.scan(through_chunk, state, (written, erased, *carrying))
    states, changes = each
    outputs = times(kept_of_state * queries, states) + times(kept * times(queries, keys.mT), changes)
    return Recurred(jax.lax.collapse(outputs.swapaxes(0, 1), 1, 3)[:, :tokens], state)
