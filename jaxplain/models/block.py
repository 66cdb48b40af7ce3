"""A Transformer block, and its two halves."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxplain.models.arithmetic import ACTIVATIONS
from jaxplain.models.attention.heads import Heads
from jaxplain.models.attention.mask import Mask, Reach
from jaxplain.models.layers import Linear, Norm, value
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps


class Attention(nnx.Module):
    """`qkv` holds the queries' heads, then the keys', then the values'. Keys and values may have fewer."""

    def __init__(
        self, qkv: Linear, out: Linear, reach: Reach, offset_bias: Float[Array, "H 2R+1"] | None = None
    ) -> None:
        self.qkv = qkv
        self.out = out
        self.reach = reach
        self.offset_bias = None if offset_bias is None else nnx.Param(offset_bias)

    def __call__(
        self, x: Float[Array, "T D"], mask: Mask, rules: Rules, taps: Taps, only: Int[Array, " S"] | None
    ) -> Float[Array, "T_or_S D"]:
        """At every token, or `only` at some."""
        config, layer = rules.config, rules.layer
        queries, keys, values = self.split(rules.linear(self.qkv, x), config.heads)
        bias = None if self.offset_bias is None else value(self.offset_bias)
        values, scale = taps("values", layer, values), config.attention_scale(layer)
        heads = taps.record("heads", layer, Heads(queries, keys, values, bias, mask, scale, config.dtype))
        if only is not None:
            rules = rules.at_readouts()
        if taps.drops(config.attention_dropout):
            # Dropout draws once for every weight, so it needs the whole matrix.
            context = heads.onto_queries(taps.dropout(heads.weights(), config.attention_dropout), values)
            context = context if only is None else context[:, only]
        else:
            heads = heads if only is None else heads.at(only)
            attended = rules.attend(heads, taps.probes.get(("column_sums", layer)))
            context = taps("context", layer, taps.record("attended", layer, attended).context)
        return rules.linear(self.out, rules.context(context).swapaxes(0, 1).reshape(context.shape[1], -1))

    def head_size(self, heads: int) -> int:
        return len(value(self.out.kernel)) // heads

    def split(self, qkv: Float[Array, "n qkv"], heads: int) -> tuple[Float[Array, "H n d"], ...]:
        """Queries, keys and values. A key head is repeated for each query head that shares it."""
        head_size = self.head_size(heads)
        key_heads = (qkv.shape[-1] // head_size - heads) // 2
        parts = jnp.split(qkv, [heads * head_size, (heads + key_heads) * head_size], axis=-1)
        by_head = (part.reshape(len(qkv), -1, head_size).swapaxes(0, 1) for part in parts)
        return tuple(own if len(own) == heads else jnp.repeat(own, heads // key_heads, 0) for own in by_head)


class FeedForward(nnx.Module):
    def __init__(self, up: Linear, down: Linear) -> None:
        self.up = up
        self.down = down

    def __call__(self, x: Float[Array, "n D"], rules: Rules, taps: Taps) -> Float[Array, "n D"]:
        z = taps("preactivation", rules.layer, rules.linear(self.up, x))
        return rules.linear(self.down, rules.activation(ACTIVATIONS[rules.config.activation], z))


class Block(nnx.Module):
    """Attention and then a feed-forward network, each on a residual branch with a norm."""

    def __init__(
        self, attention: Attention, attention_norm: Norm, feed_forward: FeedForward, output_norm: Norm
    ) -> None:
        self.attention = attention
        self.attention_norm = attention_norm
        self.feed_forward = feed_forward
        self.output_norm = output_norm

    @classmethod
    def from_parts(
        cls, reach: Reach, *, qkv: Linear, out: Linear, up: Linear, down: Linear, **norms: Norm
    ) -> "Block":
        return cls(attention=Attention(qkv, out, reach), feed_forward=FeedForward(up, down), **norms)

    @property
    def parts(self) -> dict[str, Linear | Norm | nnx.Param | None]:
        """By the names that checkpoints and saved runs use, however the modules nest."""
        return {
            "attention_norm": self.attention_norm,
            "down": self.feed_forward.down,
            "out": self.attention.out,
            "output_norm": self.output_norm,
            "qkv": self.attention.qkv,
            "up": self.feed_forward.up,
            "offset_bias": self.attention.offset_bias,
        }

    def __call__(
        self, x: Float[Array, "T D"], mask: Mask, rules: Rules, taps: Taps, only: Int[Array, " S"] | None
    ) -> Float[Array, "T_or_S D"]:
        """The block's output, at every token or `only` at some."""
        config, pre_norm = rules.config, rules.config.layout.pre_norm
        x = rules.fork(x)
        inner = rules.norm(self.attention_norm, x) if pre_norm else rules.fork(x)
        branch = self.attention(inner, mask, rules, taps, only)
        if only is not None:
            x, rules = x[only], rules.at_readouts()
        x = rules.add(taps.dropout(branch, config.hidden_dropout), x)

        x = rules.fork(x if pre_norm else rules.norm(self.attention_norm, x))
        inner = rules.norm(self.output_norm, x) if pre_norm else x
        branch = self.feed_forward(inner, rules, taps)
        x = rules.add(taps.dropout(branch, config.hidden_dropout), x, ends_block=True)
        return x if pre_norm else rules.norm(self.output_norm, x)
