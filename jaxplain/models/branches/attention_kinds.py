"""Attention whose projections differ from the usual ones."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplain.models.attention.mask import Reach
from jaxplain.models.block import Sizes
from jaxplain.models.branches.attention import Attention, Projected, side_by_side, split_heads
from jaxplain.models.config import Config
from jaxplain.models.layers import Norm
from jaxplain.models.rules import Rules


class GatedAttention(Attention):
    """Qwen3.5's: beside each head's query stands a gate for that head's output."""

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        kind, width, queries, *others = (sizes := super().sizes(config))["qkv"]
        return sizes | {"qkv": (kind, width, 2 * queries, *others)}

    def _projected(self, x: Float[Array, "T D"], rules: Rules) -> Projected:
        size, heads = rules.config.head_width, rules.config.heads
        paired, others = jnp.split(split_heads(rules.linear(self.qkv, x), size), [2 * heads])
        keys, values = jnp.split(others, 2)
        return Projected(paired[::2], keys, values, gates=side_by_side(paired[1::2]))


class SharingAttention(Attention):
    """Gemma 4's: values are normalised, and may be the keys, or with those come from an earlier block."""

    def __init__(self, config: Config, layer: int, parts: Mapping[str, Any]) -> None:
        self.projection = next(name for name in ("qkv", "qk", "q") if name in parts)
        super().__init__(config, layer, {**parts, "qkv": parts[self.projection]})

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        whole = (sizes := super().sizes(config))["qkv"]
        return sizes | {"qk": whole[:-1], "q": whole[:-2]}

    def part_name(self, attribute: str) -> str:
        return self.projection if attribute == "qkv" else super().part_name(attribute)

    def _projected(self, x: Float[Array, "T D"], rules: Rules) -> Projected:
        config = rules.config
        queries, others = jnp.split(split_heads(rules.linear(self.qkv, x), config.head_width), [config.heads])
        if rules.lent.keys_and_values:
            return Projected(queries, *rules.lent.keys_and_values, keys_are_finished=True)
        keys, values = jnp.split(others, 2) if self.projection == "qkv" else (others, others)
        unscaled = Norm(jnp.ones(config.head_width, x.dtype), None, config.epsilon, centres=False)
        return Projected(queries, keys, rules.norm(unscaled, values))


class CrossAttention(Attention):
    """A decoder's queries, with keys and values that are made of its encoder's output."""

    def __init__(self, config: Config, layer: int, parts: Mapping[str, Any]) -> None:
        super().__init__(config, layer, {**parts, "qkv": parts["q"]})
        self.reach, self.kv = Reach(crosses=True), parts["kv"]

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        kind, width, queries, *others = (sizes := super().sizes(config)).pop("qkv")
        return sizes | {"q": (kind, width, queries), "kv": (kind, width, *others)}

    def part_name(self, attribute: str) -> str:
        return "q" if attribute == "qkv" else super().part_name(attribute)

    def keys_and_values(self, encoded: Float[Array, "E D"], rules: Rules) -> tuple[Array, Array]:
        keys, values = jnp.split(split_heads(rules.linear(self.kv, encoded), rules.config.head_width), 2)
        return keys, values

    def _projected(self, x: Float[Array, "n D"], rules: Rules) -> Projected:
        queries, lent = split_heads(rules.linear(self.qkv, x), rules.config.head_width), rules.lent
        if lent.keys_and_values:
            return Projected(queries, *lent.keys_and_values)
        assert lent.encoded is not None
        return Projected(queries, *self.keys_and_values(lent.encoded, rules))
