"""One Transformer for every family, written for one row; `vmap` makes the batch."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxplain.models.arithmetic import ACTIVATIONS
from jaxplain.models.config import Config
from jaxplain.models.heads import CustomHead, LMHead, TaskHead
from jaxplain.models.layers import Linear, Norm, Table
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps


class Block(nnx.Module):
    def __init__(
        self, qkv: Linear, out: Linear, attention_norm: Norm, up: Linear, down: Linear, output_norm: Norm
    ) -> None:
        self.qkv = qkv
        self.out = out
        self.attention_norm = attention_norm
        self.up = up
        self.down = down
        self.output_norm = output_norm

    def __call__(
        self,
        x: Float[Array, "T D"],
        visible: Bool[Array, "T T"],
        rules: Rules,
        taps: Taps,
        only: Int[Array, " S"] | None,
    ) -> Float[Array, "T_or_S D"]:
        """The block's output, at every token or `only` at some."""
        config = rules.config
        x = rules.fork(x)
        inner = rules.norm(self.attention_norm, x) if config.is_decoder else rules.fork(x)
        context = self._attend(inner, visible, rules, taps)
        if only is not None:
            x, context = x[only], context[only]
            rules = replace(rules, segments=jnp.arange(len(only)))
        x = rules.add(taps.dropout(rules.linear(self.out, context), config.hidden_dropout), x)

        x = rules.fork(x if config.is_decoder else rules.norm(self.attention_norm, x))
        inner = rules.norm(self.output_norm, x) if config.is_decoder else x
        z = taps("preactivation", rules.layer, rules.linear(self.up, inner))
        branch = rules.linear(self.down, rules.activation(ACTIVATIONS[config.activation], z))
        x = rules.add(taps.dropout(branch, config.hidden_dropout), x, ends_block=True)
        return x if config.is_decoder else rules.norm(self.output_norm, x)

    def _attend(
        self, x: Float[Array, "T D"], visible: Bool[Array, "T T"], rules: Rules, taps: Taps
    ) -> Float[Array, "T D"]:
        config, layer = rules.config, rules.layer
        queries, keys, values = (
            part.reshape(len(x), config.heads, -1).swapaxes(0, 1)
            for part in jnp.split(rules.linear(self.qkv, x), 3, axis=-1)
        )
        attention = rules.softmax(rules.matmul(queries, keys.mT, config.attention_scale(layer)), visible)
        attention = taps.dropout(taps("attention", layer, attention), config.attention_dropout)
        return rules.mix(attention, taps("values", layer, values)).swapaxes(0, 1).reshape(x.shape)


class Transformer(nnx.Module):
    """The `params` of every function: float arrays as leaves, and a static `config`."""

    def __init__(
        self,
        config: Config,
        *,
        words: Table,
        positions: Table,
        token_types: Table | None = None,
        norm: Norm,
        blocks: list[Block],
        head: TaskHead | CustomHead | LMHead,
    ) -> None:
        self.config = config
        self.words = words
        self.positions = positions
        self.token_types = token_types
        self.norm = norm  # on the embeddings of an encoder; after the last block of a decoder
        self.blocks = nnx.List(blocks)
        self.head = head

    def configured(self, **changes: Any) -> Self:
        """The same weights under a changed configuration."""
        model = copy.copy(self)
        model.config = replace(self.config, **changes)
        return model

    def word_embeddings(self, row: Row) -> Float[Array, "T D"]:
        if row.inputs_embeds is not None:
            return jnp.where(row.real[:, None], row.inputs_embeds, 0)
        return self.words(jnp.where(row.real, row.require("input_ids"), 0))

    def embed(self, words: Float[Array, "T D"], row: Row, rules: Rules) -> Float[Array, "T D"]:
        """The input of the first block."""
        x = words + self.positions(row.positions + self.config.position_offset)
        if self.token_types is not None:
            x += self.token_types(jnp.where(row.real, row.token_type_ids, 0))
        return x if self.config.is_decoder else rules.norm(self.norm, x)

    def from_hidden(
        self, x: Float[Array, "T D"], row: Row, rules: Rules, taps: Taps, prune: bool = True
    ) -> Float[Array, "T_or_S C"]:
        """Logits for each text, or for each token.

        A classifier reads one token a text, so with `prune` the last block finishes only those.
        """
        config = self.config
        prune = prune and not config.reads_every_token
        visible = row.visible(causal=config.is_decoder)
        x = taps.dropout(x, config.hidden_dropout)
        for layer, block in enumerate(self.blocks):
            with jax.named_scope(f"block{layer}"):
                only = row.readout if prune and layer == config.layers - 1 else None
                rules = replace(rules, layer=layer, segments=row.segments)
                x, run = taps("hidden", layer, x), partial(block, visible=visible, rules=rules, only=only)
                x = taps.recomputing(run, x) if config.save_memory else run(x, taps=taps)
        rules = replace(rules, layer=config.layers)
        x = taps("hidden", config.layers, rules.norm(self.norm, x) if config.is_decoder else x)
        if isinstance(self.head, LMHead):
            return self.head(x, tied=self.words)
        if not (prune or config.reads_every_token):
            x = x[row.readout]
        return self.head(rules.readout(x), rules, taps)

    def __call__(self, row: Row, taps: Taps | None = None) -> Float[Array, "T_or_S C"]:
        rules = Rules(self.config)
        return self.from_hidden(self.embed(self.word_embeddings(row), row, rules), row, rules, taps or Taps())
