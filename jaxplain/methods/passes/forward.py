"""One forward pass under a rule set, from which any number of backward passes can start."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxplain.basics.errors import Unsupported
from jaxplain.methods.passes.attention_maps import AttentionMaps
from jaxplain.methods.rules.gradient import GradientRules, ToAttention
from jaxplain.models.attention.attending import attend
from jaxplain.models.branches.attention import Attention
from jaxplain.models.row import Row
from jaxplain.models.taps import Kind, Site, Taps
from jaxplain.models.transformer import Transformer


class Tensors(NamedTuple):
    """Values inside the model; or what a backward pass sends to each, which is a gradient or relevance."""

    words: Float[Array, "T D"]
    embedding_output: Float[Array, "T D"]  # `hidden[0]`, with any inputs that later blocks have of their own
    hidden: list[Float[Array, "T D"]]  # L + 1; when pruned, the last is zero away from the readout
    values: Mapping[int, Float[Array, "h T d"]]  # by block, for the heads that have their own
    attention_inputs: Mapping[int, Float[Array, "T D"]]  # by block, where a norm makes them of `hidden`
    routing: Mapping[
        int, tuple[Int[Array, "T K"], Float[Array, "T K"]]
    ] = {}  # of a forward pass: experts, weights
    head_outputs: Mapping[int, Float[Array, "H n d"]] = {}  # when pruned, the last has only the readouts
    attention: Mapping[int, ToAttention] = {}  # of a backward pass; read through `Forward.attention`


Gradients = Tensors


class Forward:
    """The logits and the `tensors` of one row, with what a backward pass under these rules needs."""

    def __init__(self, model: Transformer, row: Row, rules: GradientRules, prune: bool = True) -> None:
        self.rules = rules
        self._row, self._layers = row, model.config.layers
        self._pruned = prune and model.config.reads_one_token and not model.config.layout.encoder_decoder
        self._prunes_attention = self._pruned and isinstance(model.blocks[-1].last_to_mix, Attention)

        def run(words: Array, probes: dict[Site, Array]) -> tuple[Array, dict[Site, Any]]:
            taps = Taps(probes)
            embedded = taps("embedded", -1, model.embed(words, row, rules))
            return model.from_hidden(embedded, row, rules, taps, prune), taps.seen

        # The embeddings are an input so that every rule lies on a differentiated path. One that did not
        # would keep its custom backward form, and an outer gradient would go through it.
        words = model.word_embeddings(row)
        self.logits, self._pull_back, self._seen = jax.vjp(run, words, self._probes(words), has_aux=True)
        self.tensors = self._gather(words, self._seen)

    def backward(self, seed: Float[Array, "T_or_S C"]) -> Gradients:
        """What `seed`, placed on the logits, sends to every tensor. The compiler drops what goes unread."""
        words, at = self._pull_back(seed)
        attention = {
            layer: self.rules.to_attention(
                at["context", layer], self._seen["context", layer], at["column_sums", layer]
            )
            for layer in self.tensors.values
        }
        return self._gather(words, at)._replace(attention=attention)

    def attention(
        self,
        layer: int,
        readouts: Int[Array, " S"],
        passes: tuple[Gradients, ...] = (),
        hidden_keys: bool = False,
        pooled: Float[Array, " T"] | None = None,
    ) -> AttentionMaps:
        layer = range(self._layers)[layer]
        if layer not in self.tensors.values:
            raise Unsupported(
                f"Block {layer} of {self.rules.config.name} has no attention. Choose another method, or as its "
                f"layer a block that has: {', '.join(map(str, self.tensors.values)) or 'there is none'}."
            )
        heads, attended = self._seen["heads", layer], self._seen["attended", layer]
        only_readouts = self._is_pruned(layer) and bool(passes)  # no gradient reaches the other rows
        if only_readouts:
            heads = heads.at(readouts)
        elif self._is_pruned(layer):
            attended = attend(heads)  # the model had no use for the other rows
        sent = tuple(own.attention[layer] for own in passes)
        return AttentionMaps(
            heads, attended, sent, hidden_keys, readouts, self._row.has_text, only_readouts, pooled
        )

    def _is_pruned(self, layer: int) -> bool:
        return self._prunes_attention and layer == self._layers - 1

    def _tokens(self, layer: int) -> tuple[int, int]:
        """A block's queries and keys."""
        return self._row.width, self._row.width

    def _probes(self, like: Array) -> dict[Site, Array]:
        config, width, heads = self.rules.config, self.rules.config.width, self.rules.config.heads
        outputs = len(self._row.readout) if self._pruned else self._tokens(self._layers)[0]
        shapes: dict[Site, tuple[int, ...]] = {("hidden", self._layers): (outputs, width)}
        if config.embedded_width > width:
            shapes["embedded", -1] = (len(like), config.embedded_width)
        for layer in range(self._layers):
            tokens, keys = self._tokens(layer)
            shapes["hidden", layer] = (tokens, width)
            key_heads, head_size = config.for_block(layer).key_heads, config.for_block(layer).head_width
            if config.layout.pre_norm:
                shapes["attention_input", layer] = (tokens, width)
            shapes["values", layer] = (key_heads or heads, keys, head_size)
            shapes["column_sums", layer] = (heads, keys)
            shapes["context", layer] = (heads, outputs if self._is_pruned(layer) else tokens, head_size)
        # Unlike jnp.zeros, these vary over devices as their model does, which shard_map relies on.
        return {site: jnp.zeros_like(like, shape=shape) for site, shape in shapes.items()}

    def _gather(self, words: Array, at: dict[Site, Any]) -> Tensors:
        row, blocks = self._row, range(self._layers)
        last = at["hidden", self._layers]
        if self._pruned:
            last = jnp.where(row.indicator(row.readout)[:, None], row.per_token(last), 0)
        hidden = [at["hidden", layer] for layer in blocks]

        def by_block(kind: Kind) -> dict[int, Any]:
            return {
                layer: at[kind, layer]
                for layer in blocks
                if (kind, layer) in self._seen and (kind, layer) in at
            }

        embedded = at.get(("embedded", -1), hidden[0])
        return Tensors(
            words,
            embedded,
            [*hidden, last],
            by_block("values"),
            by_block("attention_input"),
            by_block("routing"),
            by_block("context"),
        )
