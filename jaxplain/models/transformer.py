"""One Transformer for every family, written for one row; `vmap` makes the batch."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxplain.basics.errors import JaxplainError
from jaxplain.models.arithmetic import weighted_sums
from jaxplain.models.attention.grid import Grid
from jaxplain.models.attention.kernels.checking import kernels_for
from jaxplain.models.attention.mask import Mask, Reach
from jaxplain.models.attention.offsets import reachable
from jaxplain.models.block import Block, Places, by_parts
from jaxplain.models.config import Config
from jaxplain.models.heads import CustomHead, LMHead, TaskHead
from jaxplain.models.layers import Linear, Norm, Table
from jaxplain.models.recomputing import recomputed
from jaxplain.models.row import Row
from jaxplain.models.rules import Lent, Rules, normed, scaled
from jaxplain.models.similarity import SimilarityHead
from jaxplain.models.taps import Taps

# The modules below the blocks, in the order in which saved runs list them.
EMBEDDING_PARTS = ["words", "positions", "token_types", "embedding_norm", "projection"]
EMBEDDING_PARTS += ["offset_bias", "offsets", "offset_norm"]
EMBEDDING_PARTS += ["token_inputs", "token_input_projection", "token_input_norm"]
EMBEDDING_PARTS += ["encoder_positions", "encoder_offset_bias", "encoder_norm"]


class Transformer(nnx.Module):
    """The `params` of every function: float arrays as leaves, and a static `config`."""

    def __init__(
        self,
        config: Config,
        *,
        words: Table,
        positions: Table | None = None,
        token_types: Table | None = None,
        embedding_norm: Norm | None = None,
        projection: Linear | None = None,
        offset_bias: Table | None = None,
        offsets: Table | None = None,
        offset_norm: Norm | None = None,
        token_inputs: Table | None = None,
        token_input_projection: Linear | None = None,
        token_input_norm: Norm | None = None,
        encoder_positions: Table | None = None,
        encoder_offset_bias: Table | None = None,
        encoder_norm: Norm | None = None,
        norm: Norm | None = None,
        blocks: list[Block],
        head: TaskHead | CustomHead | LMHead | SimilarityHead,
    ) -> None:
        self.config = config
        self.words = words
        self.positions = positions
        self.token_types = token_types
        self.embedding_norm = embedding_norm  # beside `norm`, with `pre_norm`
        self.projection = projection
        self.offset_bias, self.offsets, self.offset_norm = offset_bias, offsets, offset_norm
        self.token_inputs = token_inputs
        self.token_input_projection, self.token_input_norm = token_input_projection, token_input_norm
        self.encoder_positions, self.encoder_offset_bias = encoder_positions, encoder_offset_bias
        self.encoder_norm = encoder_norm  # an encoder-decoder's other such parts are its decoder's
        self.norm = norm  # on the embeddings, or with `pre_norm` after the last block
        self.blocks = nnx.List(blocks)
        self.head = head

    def configured(self, **changes: Any) -> Self:
        """The same weights under a changed configuration."""
        model = jax.tree.map(lambda leaf: leaf, self)  # unlike a plain copy, it may be changed under jit
        model.config = replace(self.config, **changes)
        return model

    def looked_up(self, ids: ArrayLike) -> Float[Array, "... D"]:
        """Every way by which a token enters, side by side, so that no method can miss one."""
        if self.token_inputs is None:
            return self.words(ids)
        return jnp.concatenate(
            [self.words(ids), self.config.token_input_width**0.5 * self.token_inputs(ids)], -1
        )

    def word_embeddings(self, row: Row) -> Float[Array, "T D"]:
        if row.inputs_embeds is not None:
            return jnp.where(row.real[:, None], row.inputs_embeds, 0)
        # Padding repeats a token of the row, since a NaN in any other's embedding would get past the masks.
        ids = jnp.where(row.real, row.require("input_ids"), 0)
        return self.looked_up(jnp.where(row.real, ids, ids.max()))

    def embed(self, words: Float[Array, "T D"], row: Row, rules: Rules) -> Float[Array, "T D"]:
        """The input of the first block, and beside it any that the blocks have of their own."""
        if self.token_inputs is not None:
            return self._with_token_inputs(words, replace(rules, membership=row.membership))
        return self._embedded(words, row.apart(), rules, self.positions, self.norm)

    def _embedded(
        self, words: Float[Array, "T D"], row: Row, rules: Rules, positions: Table | None, norm: Norm | None
    ) -> Float[Array, "T D"]:
        x = scaled(words, self.config.input_scale, rules)
        if positions is not None:
            x = x + positions(row.positions + self.config.position_offset)
        if self.token_types is not None:
            x = x + self.token_types(jnp.where(row.real, row.token_type_ids, 0))
        x = normed(self.embedding_norm if self.config.layout.pre_norm else norm, x, rules)
        return x if self.projection is None else rules.linear(self.projection, x)

    def _with_token_inputs(self, words: Float[Array, "T D"], rules: Rules) -> Float[Array, "T D"]:
        assert self.token_input_projection is not None
        config, (x, looked_up) = self.config, jnp.split(words, [self.config.width], -1)
        projected = scaled(rules.linear(self.token_input_projection, x), config.width**-0.5, rules)
        by_block = normed(self.token_input_norm, projected.reshape(len(x), config.layers, -1), rules)
        inputs = rules.add(by_block.reshape(looked_up.shape), looked_up, False)
        return jnp.concatenate([x, scaled(inputs, 0.5**0.5, rules)], -1)

    def _lent(self, token_inputs: list[Float[Array, "T P"]], taps: Taps, layer: int) -> Lent:
        source = self.config.for_block(layer).keys_from
        heads = None if source is None else taps.seen["heads", source]
        return Lent(token_inputs[layer] if token_inputs else None, heads and (heads.keys, heads.values))

    def _places(self, row: Row, reach: Reach, rules: Rules, offset_bias: Table | None) -> Places:
        grid = Grid.for_row(row.width, self.config, reach.causal, reach.window)
        mask = Mask.of(row, reach, grid, kernels_for(row.width, rules.config))
        rows, buckets = reachable(rules.config.offset_buckets, row.width)
        if offset_bias is not None:
            return Places(mask, buckets, offset_bias(rows), key_weights=row.key_weights)
        if self.offsets is None:
            return Places(mask, key_weights=row.key_weights)
        states = normed(self.offset_norm, self.offsets(rows), Rules(self.config))
        return Places(mask, buckets, offset_states=states, key_weights=row.key_weights)

    def places_in(self, row: Row, rules: Rules) -> dict[Reach, Places]:
        layers = {
            own.reach: layer for layer, block in enumerate(self.blocks) for own in block.branches if own.reach
        }
        return {
            reach: self._places(row, reach, rules.in_block(layer), self.offset_bias)
            for reach, layer in layers.items()
        }

    def _through(
        self,
        layers: range,
        x: Float[Array, "T D"],
        places: Mapping[Reach, Places],
        lent: Callable[[int], Lent],
        rules: Rules,
        taps: Taps,
        readouts: Int[Array, " S"] | None = None,
    ) -> Float[Array, "T_or_S D"]:
        """The output of these blocks, at every token or at the `readouts`."""
        config, x = self.config, taps.dropout(x, self.config.hidden_dropout)

        # Blocks that differ only in their weights go by one number, and so are traced once.
        @partial(jax.jit, static_argnums=0)
        def through(
            number: int, block: Block, x: Array, lent: Lent, taps: Taps, only: Array | None
        ) -> tuple[Array, Taps]:
            return block(x, places, replace(rules.in_block(number), lent=lent), taps, only), taps

        for layer in layers:
            only = readouts if layer == config.layers - 1 else None
            number = layer if rules.varies_by_block else config.first_block_like(layer)
            inside = taps.renumbered(layer, number)
            run = partial(through, number, self.blocks[layer], lent=lent(layer), taps=inside, only=only)
            with jax.named_scope(f"block{layer}"):
                x = taps("hidden", layer, x)
                x, inner = recomputed(run, x) if config.save_memory else run(x)
            taps.take_over(inner, layer)
        return x

    def from_hidden(
        self, x: Float[Array, "T D"], row: Row, rules: Rules, taps: Taps, prune: bool = True, first: int = 0
    ) -> Float[Array, "T_or_S C"]:
        """Logits for each text, or for each token; or for a language model the states that `word_logits` reads.

        A classifier reads one token a text, so with `prune` the last block attends only from those.
        x is the input of the block `first`.
        """
        config, row = self.config, row.apart()
        prune = prune and config.reads_one_token
        if first and not config.has_one_stream:
            raise JaxplainError(
                f"The blocks of {config.name} read more than one hidden state. Choose another method."
            )
        places = self.places_in(row, rules)
        starts = range(config.width, x.shape[-1], config.token_input_width or 1)
        x, *token_inputs = jnp.split(x, list(starts), -1) if starts else [x]
        rules, lent = replace(rules, membership=row.membership), partial(self._lent, token_inputs, taps)
        x = self._through(
            range(first, config.layers), x, places, lent, rules, taps, row.readout if prune else None
        )
        rules = replace(rules, layer=config.layers)
        x = taps("hidden", config.layers, normed(self.norm, x, rules) if config.layout.pre_norm else x)
        if isinstance(self.head, LMHead):
            return x
        if isinstance(self.head, SimilarityHead):
            return self.head(x, row, rules, taps)
        if config.pools:
            x = rules.mix(weighted_sums, x, row.pooling_weights(x.dtype))
        elif config.reads_one_token and not prune:
            x = x[row.readout]
        return self.head(rules.readout(x), rules, taps)

    def word_logits(self, states: Float[Array, "n D"], rules: Rules | None = None) -> Float[Array, "n V"]:
        """A vocabulary is large, so a pass asks for these only at the tokens that it explains."""
        assert isinstance(self.head, LMHead)
        return self.head(states, self.words, replace(rules or Rules(self.config), layer=self.config.layers))

    def all_logits(self, result: Float[Array, "T_or_S C"]) -> Float[Array, "T_or_S C"]:
        """From the result of `from_hidden`."""
        return self.word_logits(result) if isinstance(self.head, LMHead) else result

    def from_row(
        self, row: Row, taps: Taps | None = None, rules: Rules | None = None
    ) -> Float[Array, "T_or_S C"]:
        rules = rules or Rules(self.config)
        return self.from_hidden(self.embed(self.word_embeddings(row), row, rules), row, rules, taps or Taps())

    def __call__(self, row: Row, taps: Taps | None = None) -> Float[Array, "T_or_S C"]:
        return self.all_logits(self.from_row(row, taps))


def weights_of(tree: Any) -> list[Any]:
    """The arrays of a model or its modules, in the order in which saved runs hold their fingerprint."""
    return jax.tree.leaves(by_parts(tree))
