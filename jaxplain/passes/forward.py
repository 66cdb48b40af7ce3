"""One forward pass under a rule set, from which any number of backward passes can start."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Kind, Site, Taps
from jaxplain.models.transformer import Transformer

_KINDS: tuple[Kind, ...] = ("hidden", "attention", "values")


class Tensors(NamedTuple):
    """Values inside the model, or what a backward pass sends to them: gradients or relevance."""

    words: Float[Array, "T D"]
    hidden: list[Float[Array, "T D"]]  # L + 1; when pruned, the last is zero away from the readout
    attention: list[Float[Array, "H T T"]]  # L; zero between texts, and between a text and padding
    values: list[Float[Array, "H T d"]]  # L
    # Attention itself. To read it beside a gradient, take the gradient's, which `save_memory` need not keep.
    probabilities: list[Float[Array, "H T T"]]


class Forward:
    def __init__(self, model: Transformer, row: Row, rules: Rules, prune: bool = True) -> None:
        self.rules = rules  # kept alive, since its identity is a cache key
        self._row, self._layers = row, model.config.layers
        self._pruned = prune and not model.config.reads_every_token

        def run(words: Array, probes: dict[Site, Array]) -> tuple[Array, dict[Site, Array]]:
            taps = Taps(probes)
            return model.from_hidden(model.embed(words, row, rules), row, rules, taps, prune), taps.seen

        # The embeddings are an input so that every rule lies on a differentiated path. One that did not
        # would keep its custom backward form, and an outer gradient would go through it.
        words = model.word_embeddings(row)
        self.logits, self._pull_back, seen = jax.vjp(run, words, self._probes(model, words), has_aux=True)
        self.tensors = self._gather(words, seen)

    def backward(self, seed: Float[Array, "T_or_S C"]) -> Tensors:
        """What `seed`, placed on the logits, sends to every tensor. The compiler drops what goes unread."""
        words, at = self._pull_back(seed)
        sent, same_text = self._gather(words, at), self._row.same_text
        return sent._replace(
            attention=[jnp.where(same_text, own, 0) for own in sent.attention],
            probabilities=[
                at.get(("echo", layer), kept) for layer, kept in enumerate(self.tensors.attention)
            ],
        )

    def _probes(self, model: Transformer, like: Array) -> dict[Site, Array]:
        config, (tokens, width) = model.config, like.shape
        shapes: dict[Site, tuple[int, ...]] = {
            ("hidden", config.layers): (len(self._row.readout) if self._pruned else tokens, width)
        }
        for layer in range(config.layers):
            shapes["hidden", layer] = (tokens, width)
            shapes["attention", layer] = (config.heads, tokens, tokens)
            if config.save_memory:
                shapes["echo", layer] = shapes["attention", layer]
            shapes["values", layer] = (config.heads, tokens, width // config.heads)
        # Unlike jnp.zeros, these vary over devices as their model does, which shard_map relies on.
        return {site: jnp.zeros_like(like, shape=shape) for site, shape in shapes.items()}

    def _gather(self, words: Array, at: dict[Site, Array]) -> Tensors:
        row, blocks = self._row, range(self._layers)
        last = at["hidden", self._layers]
        if self._pruned:
            last = jnp.where(row.indicator(row.readout)[:, None], row.per_token(last), 0)
        hidden, attention, values = ([at[kind, layer] for layer in blocks] for kind in _KINDS)
        return Tensors(words, [*hidden, last], attention, values, probabilities=attention)
