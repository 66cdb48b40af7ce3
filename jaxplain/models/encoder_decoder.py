"""Two stacks of blocks on one row. Each takes its own tokens out of the row, and pays for no others."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxplain.basics.errors import JaxplainError
from jaxplain.models.attention.mask import Mask, Reach
from jaxplain.models.block import Places
from jaxplain.models.heads import LMHead
from jaxplain.models.row import Row, Widths
from jaxplain.models.rules import Lent, Rules, normed
from jaxplain.models.taps import Taps
from jaxplain.models.transformer import Transformer


class Side(NamedTuple):
    """The tokens of one stack, as a row of their own."""

    row: Row
    places: Int[Array, " n"]  # in the whole row; its width, for padding
    whole_width: int

    @classmethod
    def of(cls, row: Row, members: Bool[Array, " T"], positions: Int[Array, " T"], width: int) -> "Side":
        order = jnp.lexsort((positions, row.segments, ~members))[:width]
        real, weights = members[order], None if row.key_weights is None else row.key_weights[order]
        segments, positions = jnp.where(real, row.segments[order], -1), jnp.where(real, positions[order], 0)
        own = Row(segments, positions, row.readout, row.key_mask[order], 0 * segments, key_weights=weights)
        return cls(own, jnp.where(real, order, row.width), row.width)

    def taken(self, x: Shaped[Array, "..."], axis: int = 0) -> Shaped[Array, "..."]:
        return jnp.take(x, self.places, axis, mode="fill", fill_value=0)

    def placed(self, x: Float[Array, "..."], axis: int = 0) -> Float[Array, "..."]:
        """The inverse of `taken`, with zeros at all other tokens."""
        x = jnp.moveaxis(x, axis, 0)
        whole = jnp.zeros_like(x, shape=(self.whole_width, *x.shape[1:])).at[self.places].add(x, mode="drop")
        return jnp.moveaxis(whole, 0, axis)


def sides_of(row: Row) -> tuple[Side, Side]:
    """The encoder's and the decoder's.

    A classifier's decoder reads the text again, behind its start token. That token stands in for the text's last,
    so that both copies of every other token have one place in the row.
    """
    widths = row.widths or Widths(row.width, row.width)
    if row.decoder_mask is None:
        read, written, positions = row.real, row.real, (row.positions + 1) % row.lengths
    else:
        read, written = row.real & ~row.decoder_mask, row.real & row.decoder_mask
        positions = row.positions - row.total(read.astype(jnp.int32))
    return Side.of(row, read, row.positions, widths.encoder), Side.of(row, written, positions, widths.decoder)


def decoder_readouts(row: Row) -> Int[Array, " S"]:
    """Of a classifier: where its decoder's last token of each text lies in the row."""
    return jnp.where(row.membership, (row.positions + 1) % row.lengths, -1).argmax(-1)


class EncoderDecoder(Transformer):
    def embed(self, words: Float[Array, "T D"], row: Row, rules: Rules) -> Float[Array, "T 2D"]:
        """The encoder's input, and beside it the decoder's."""
        (encoder, decoder), copies = sides_of(row), words
        if row.decoder_mask is None:
            start = self.looked_up(self.config.decoder_start or 0)
            copies = jnp.where((row.positions + 1 == row.lengths)[:, None], start, words)
        read = self.encoder_input(encoder.taken(words), encoder.row, rules)
        written = self.decoder_input(decoder.taken(copies), decoder.row, rules)
        return jnp.concatenate([encoder.placed(read), decoder.placed(written)], -1)

    def encoder_input(self, words: Float[Array, "E D"], row: Row, rules: Rules) -> Float[Array, "E D"]:
        return self._embedded(words, row, rules, self.encoder_positions, self.encoder_norm)

    def decoder_input(self, words: Float[Array, "n D"], row: Row, rules: Rules) -> Float[Array, "n D"]:
        return self._embedded(words, row, rules, self.positions, self.norm)

    def encoded(self, x: Float[Array, "E D"], row: Row, rules: Rules, taps: Taps) -> Float[Array, "E D"]:
        rules = replace(rules, membership=row.membership)
        places = {Reach(): self._places(row, Reach(), rules.in_block(0), self.encoder_offset_bias)}
        x = self._through(range(self.config.encoder_layers), x, places, lambda _: Lent(), rules, taps)
        return rules.fork(normed(self.encoder_norm, x, rules) if self.config.layout.pre_norm else x)

    def decoded(
        self,
        x: Float[Array, "n D"],
        row: Row,
        source: Row,
        lent: Callable[[int], Lent],
        rules: Rules,
        taps: Taps,
        own_places: Places | None = None,
    ) -> Float[Array, "n D"]:
        config, causal = self.config, Reach(causal=True)
        rules = replace(rules, membership=row.membership)
        places = {
            causal: own_places or self._places(row, causal, rules.in_block(-1), self.offset_bias),
            Reach(crosses=True): Places(Mask.across(row, source), key_weights=source.key_weights),
        }
        x = self._through(range(config.encoder_layers, config.layers), x, places, lent, rules, taps)
        rules = replace(rules, layer=config.layers)
        return taps("hidden", config.layers, normed(self.norm, x, rules) if config.layout.pre_norm else x)

    def from_hidden(
        self, x: Float[Array, "T 2D"], row: Row, rules: Rules, taps: Taps, prune: bool = True, first: int = 0
    ) -> Float[Array, "T_or_S C"]:
        if first:
            raise JaxplainError(f"{self.config.name} has two stacks of blocks. Choose another method.")
        (encoder, decoder), (read, written) = sides_of(row), jnp.split(x, 2, -1)
        lent = Lent(encoded=self.encoded(encoder.taken(read), encoder.row, rules, taps))
        x = self.decoded(decoder.taken(written), decoder.row, encoder.row, lambda _: lent, rules, taps)
        if isinstance(self.head, LMHead):
            return decoder.placed(x)
        rules = replace(rules, layer=self.config.layers, membership=row.membership)
        return self.head(rules.readout(decoder.placed(x)[decoder_readouts(row)]), rules, taps)  # type: ignore[call-arg]
