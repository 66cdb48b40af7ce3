"""An encoder-decoder's writing: the encoder runs once, and the decoder a token at a time."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxplain.basics.errors import check_count
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.encoding import Tokenizer
from jaxplain.inputs.text.tokens import Encoded
from jaxplain.inputs.text.two_stacks import TwoStackEncoder, two_stack_encoder
from jaxplain.models.attention.attending import attend
from jaxplain.models.attention.heads import Heads
from jaxplain.models.attention.mask import Mask, Reach, Side
from jaxplain.models.attention.softmax import Attended
from jaxplain.models.block import Places
from jaxplain.models.checkpoints.hub import GENERATION_FILE
from jaxplain.models.encoder_decoder import EncoderDecoder
from jaxplain.models.row import Row
from jaxplain.models.rules import Lent, Rules
from jaxplain.models.taps import Taps
from jaxplain.runtime.packing import padded_groups, padded_width
from jaxplain.runtime.programs import kept
from jaxplain.runtime.tree_steps import Nodes
from jaxplain.tasks.generation.decoding import Written, check_can_write, written_after
from jaxplain.tasks.generation.greedy import NOTHING, greedy
from jaxplain.tasks.generation.pipeline import USUAL_NEW_TOKENS, GenerationPipeline

_SOURCE_TOKENS_AT_ONCE = 2048


class _Memory(NamedTuple):
    source: Row
    entries: dict[int, tuple[Float[Array, "H C d"], Float[Array, "H C d"]]]  # each block's keys and values


@dataclass(frozen=True, kw_only=True)
class _OneTokenRules(Rules):
    varies_by_block, ordinary = True, None

    memory: _Memory
    depth: Int[Array, ""]

    def attend(self, heads: Heads, probe: Array | None) -> Attended:
        if heads.mask.reach.crosses:
            return attend(heads)
        keys, values = _with_token(self.memory.entries[self.layer], heads, self.depth)
        return attend(replace(heads, keys=keys, values=values))


def _with_token(entries: tuple[Array, Array], heads: Heads, depth: Int[Array, ""]) -> tuple[Array, Array]:
    return entries[0].at[:, depth].set(heads.keys[:, 0]), entries[1].at[:, depth].set(heads.values[:, 0])


def _row(ids: Int[Array, " n"], positions: Int[Array, " n"]) -> Row:
    real = ids != NOTHING
    return Row(jnp.where(real, 0, -1), positions * real, 0 * ids[:1], real, 0 * ids, ids)


def _advance(
    model: EncoderDecoder, memory: _Memory, nodes: Nodes, _: Any = None
) -> tuple[_Memory, Array, None]:
    config, row, taps = model.config, _row(jnp.asarray(nodes.ids), jnp.asarray(nodes.positions)), Taps()
    depth, places = row.positions[0], jnp.arange(memory.entries[config.encoder_layers][0].shape[1])
    rules = _OneTokenRules(config, memory=memory, depth=depth)
    query, keys = Side(row.segments, row.positions, ~row.real), Side(0 * places, places, places >= 0)
    bias = model.offset_bias.array if model.offset_bias else None
    own = Places(Mask(query, keys, Reach(causal=True)), config.for_block(-1).offset_buckets, bias)
    x = model.decoder_input(model.word_embeddings(row), row, rules)
    states = model.decoded(x, row, memory.source, lambda at: Lent(None, memory.entries[at]), rules, taps, own)
    layers = range(config.encoder_layers, config.layers, 2)
    new = {layer: _with_token(memory.entries[layer], taps.seen["heads", layer], depth) for layer in layers}
    return memory._replace(entries=memory.entries | new), states, None


@jax.jit
@kept
def _write(model: Any, sources: Int[Array, "B E"], starts: Int[Array, "B C"], *limits: Array) -> Any:
    config, rules = model.config, Rules(model.config)

    def started(ids: Int[Array, " E"], start: Int[Array, " 1"]) -> tuple[_Memory, Array, None]:
        row = _row(ids, jnp.arange(len(ids)))
        x = model.encoder_input(model.word_embeddings(row), row, rules)
        encoded = model.encoded(x, row, rules, Taps())
        empty, entries = jnp.zeros((config.heads, starts.shape[1], config.head_width), encoded.dtype), {}
        for layer in range(config.encoder_layers, config.layers, 2):
            entries[layer] = empty, empty
            entries[layer + 1] = model.blocks[layer + 1].branches[0].keys_and_values(encoded, rules)
        return _advance(model, _Memory(row, entries), Nodes(start, 0 * start, 0 * start))

    memories, states, _ = jax.vmap(started)(sources, starts[:, :1])
    lengths = jnp.ones(len(starts), jnp.int32)
    return greedy(model, partial(_advance, model), memories, states[:, 0], starts, lengths, *limits)[:2]


class TwoStackPipeline(GenerationPipeline):
    """The model's limit holds for the prompt and for the response, each by itself."""

    def _encoder_for(self, tokenizer: Tokenizer) -> TwoStackEncoder:
        return two_stack_encoder(tokenizer, self.config.decoder_start or 0)

    def usual_method(self, has_pairs: bool, of_function: bool) -> str:
        return self.default_method

    def _room(self, item: Item, text: Encoded) -> int:
        """A summariser's length belongs to its generation config."""
        settings = json.loads(self.config.checkpoint_config)[GENERATION_FILE]
        usual = settings.get("max_new_tokens") or (settings.get("max_length") or USUAL_NEW_TOKENS + 1) - 1
        check_count(f"The length of a response of {self.config.name}", usual)
        return int(min(item.max_new_tokens or usual, self.max_length - 1))

    def _generated(self, texts: Sequence[Encoded], rooms: Sequence[int]) -> list[Written]:
        check_can_write(self.config, texts)
        sources, found = [own.tokens["input_ids"][:-1] for own in texts], dict[int, Written]()
        for members, filled, width in padded_groups(list(map(len, sources)), _SOURCE_TOKENS_AT_ONCE):
            ids = np.full((len(filled), width), NOTHING, np.int32)
            for row, number in zip(ids, filled, strict=True):
                row[: len(sources[number])] = sources[number]
            ends = 1 + np.array(rooms, np.int32)[filled]
            starts = np.full((len(filled), padded_width(int(ends.max()))), NOTHING, np.int32)
            starts[:, 0], stops = self.config.decoder_start or 0, np.array(self.config.stop_ids, np.int32)
            written = jax.device_get(self.engine.call(_write, ids, starts, ends, stops, rows=len(ids)))
            found |= {number: written_after(1, *own) for number, *own in zip(members, *written, strict=False)}
        return [found[number] for number in range(len(texts))]
