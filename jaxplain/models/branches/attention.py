"""Softmax attention among a text's own tokens."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxplain.models.arithmetic import product, rotated
from jaxplain.models.attention.heads import Heads
from jaxplain.models.attention.mask import Reach
from jaxplain.models.attention.offsets import OffsetTerms
from jaxplain.models.block import Branch, Places, Sizes
from jaxplain.models.config import Config
from jaxplain.models.layers import Linear, Norm
from jaxplain.models.rules import Rules, normed
from jaxplain.models.taps import Taps


class Projected(NamedTuple):
    queries: Float[Array, "H T d"]
    keys: Float[Array, "h T d"]
    values: Float[Array, "h T d"]
    gates: Float[Array, "T H*d"] | None = None  # of the heads' outputs, before their sigmoid
    keys_are_finished: bool = False  # normalised and rotated


class Attention(Branch):
    """`qkv` holds the queries' heads, then the keys', then the values'. Keys and values may have fewer."""

    prefix = "attention"

    def __init__(self, config: Config, layer: int, parts: Mapping[str, Any]) -> None:
        super().__init__(config, layer, parts)
        self.reach: Reach = Reach(config.layout.causal, config.windows[layer] if config.windows else None)
        self.qkv: Linear = parts["qkv"]
        self.out: Linear = parts["out"]
        self.query_norm, self.key_norm = parts.get("query_norm"), parts.get("key_norm")  # of each head
        self.all_queries_norm, self.all_keys_norm = parts.get("all_queries_norm"), parts.get("all_keys_norm")

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        width, size = config.width, config.head_width
        queries, keys = config.heads * size, (config.key_heads or config.heads) * size
        return super().sizes(config) | {
            "qkv": ("linear", width, queries, keys, keys),
            "out": ("linear", queries, width),
            "query_norm": ("norm", None, size),
            "key_norm": ("norm", None, size),
            "all_queries_norm": ("norm", None, queries),
            "all_keys_norm": ("norm", None, keys),
        }

    def __call__(
        self,
        x: Float[Array, "T D"],
        places: Mapping[Reach, Places],
        rules: Rules,
        taps: Taps,
        only: Int[Array, " S"] | None,
    ) -> Float[Array, "T_or_S D"]:
        x = taps("attention_input", rules.layer, x) if rules.config.layout.pre_norm else rules.fork(x)
        return self.from_projected(self._projected(x, rules), places[self.reach], rules, taps, only)

    def from_projected(
        self, projected: Projected, places: Places, rules: Rules, taps: Taps, only: Int[Array, " S"] | None
    ) -> Float[Array, "T_or_S D"]:
        config, heads = rules.config, self._heads(projected, places, rules, taps)
        taps.record("heads", rules.layer, heads)
        if only is not None:
            rules = rules.at_readouts()
        if taps.drops(config.attention_dropout):
            # Dropout draws once for every weight, so it needs the whole matrix.
            weights = taps.dropout(heads.weights(), config.attention_dropout)
            context = heads.onto_queries(weights, heads.values)
            context = context if only is None else context[:, only]
        else:
            heads = heads if only is None else heads.at(only)
            attended = rules.attend(heads, taps.probes.get(("column_sums", rules.layer)))
            context = taps("context", rules.layer, taps.record("attended", rules.layer, attended).context)
        joined = side_by_side(rules.context(context))
        if (gates := projected.gates) is not None:
            joined = rules.sigmoid_gate(gates if only is None else gates[only], joined)
        return rules.linear(self.out, joined)

    def _projected(self, x: Float[Array, "T D"], rules: Rules) -> Projected:
        queries, keys, values = by_head(rules.linear(self.qkv, x), rules.config)
        return Projected(queries, keys, values)

    def _heads(self, projected: Projected, places: Places, rules: Rules, taps: Taps) -> Heads:
        config, layer, mask = rules.config, rules.layer, places.mask
        queries, keys, values = projected[:3]
        queries = normed(self.query_norm, _normed_together(self.all_queries_norm, queries, rules), rules)
        keys = normed(self.key_norm, _normed_together(self.all_keys_norm, keys, rules), rules)
        if config.rotations and config.rotations[layer].frequencies:
            frequencies, gain = config.rotations[layer]
            angles = mask.keys.positions[:, None] * np.array(frequencies, queries.dtype)
            turn = gain * jnp.cos(angles), gain * jnp.sin(angles)
            queries, keys = rules.mix(rotated, queries, *turn), rules.mix(rotated, keys, *turn)
        keys = projected.keys if projected.keys_are_finished else keys
        values = taps("values", layer, values)
        by_offset = self._offset_terms(queries, keys, places, config, layer)
        heads = Heads(
            queries, keys, values, by_offset, mask, config.attention_scale(layer), config.arithmetic
        )
        if places.key_weights is None:
            return heads
        key_bias = jnp.broadcast_to(jnp.log(places.key_weights), (config.heads, 1, keys.shape[1]))
        return replace(heads, key_bias=key_bias)

    def _offset_terms(
        self, queries: Array, keys: Array, places: Places, config: Config, layer: int
    ) -> OffsetTerms:
        if places.offset_bias is not None:
            by_query = jnp.broadcast_to(
                places.offset_bias.T[:, None], (*queries.shape[:2], len(places.offset_bias))
            )
            return OffsetTerms(by_query, buckets=places.buckets)
        if places.offset_states is None:
            return OffsetTerms()
        # DeBERTa (He et al. 2021) projects the offsets' states as it does the tokens'.
        projected = config.attention_scale(layer) * Rules(config).linear(self.qkv, places.offset_states)
        offset_queries, offset_keys, _ = by_head(projected, config)
        return OffsetTerms(
            product(queries, offset_keys.mT, config.arithmetic) if "c2p" in config.offset_terms else None,
            product(offset_queries, keys.mT, config.arithmetic) if "p2c" in config.offset_terms else None,
            places.buckets,
        )


def by_head(qkv: Float[Array, "n qkv"], config: Config) -> list[Float[Array, "h n d"]]:
    """Queries, keys and values."""
    ends = config.head_width * np.cumsum([config.heads, config.key_heads or config.heads])
    return [split_heads(own, config.head_width) for own in jnp.split(qkv, ends, -1)]


def split_heads(x: Float[Array, "n h*d"], size: int) -> Float[Array, "h n d"]:
    return x.reshape(len(x), -1, size).swapaxes(0, 1)


def side_by_side(x: Float[Array, "h n d"]) -> Float[Array, "n h*d"]:
    return x.swapaxes(0, 1).reshape(x.shape[1], -1)


def _normed_together(norm: Norm | None, x: Float[Array, "h n d"], rules: Rules) -> Float[Array, "h n d"]:
    if norm is None:
        return x
    return rules.norm(norm, side_by_side(x)).reshape(x.shape[1], len(x), -1).swapaxes(0, 1)
