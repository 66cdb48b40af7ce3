"""The passes of an encoder-decoder, shown over the whole row. A block has zeros at the other stack's tokens."""

from dataclasses import dataclass
from typing import Any

from jaxtyping import Array, Float, Int

from jaxplain.methods.passes.attention_maps import AttentionMaps, Map, attention_itself
from jaxplain.methods.passes.forward import Forward, Tensors
from jaxplain.methods.rules.gradient import GradientRules
from jaxplain.models.encoder_decoder import Side, sides_of
from jaxplain.models.row import Row
from jaxplain.models.taps import Site
from jaxplain.models.transformer import Transformer


@dataclass(frozen=True)
class _PlacedMaps:
    """As `AttentionMaps`."""

    maps: AttentionMaps
    queries: Side
    keys: Side
    readout: Float[Array, " T"]
    crosses: bool
    ends_encoder: bool

    def left(self, vector: Float[Array, "*H T"], f: Map = attention_itself) -> Float[Array, "H T"]:
        return self.keys.placed(self.maps.left(self.queries.taken(vector, -1), f), -1)

    def column_sums(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        if self.maps.sent:  # which are 0 in the rows of padding
            return self.keys.placed(self.maps.column_sums(f), -1)
        return self.keys.placed(self.maps.left(self.queries.row.real, f), -1)

    def row_sums(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        return self.queries.placed(self.maps.row_sums(f), -1)

    def readout_row(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        return self.left(self.readout, f)

    def row(self, query: Int[Array, ""]) -> Float[Array, "H T"]:
        is_query = self.queries.places == query
        return self.keys.placed(self.maps.row(is_query.argmax()), -1) * is_query.any()

    def matrix(self, f: Map = attention_itself) -> Float[Array, "H T T"]:
        return self.queries.placed(self.keys.placed(self.maps.matrix(f), 2), 1)


class TwoStackForward(Forward):
    def __init__(self, model: Transformer, row: Row, rules: GradientRules) -> None:
        (encoder, decoder), config = sides_of(row), model.config
        decoders = [(decoder, decoder), (decoder, encoder)] * ((config.layers - config.encoder_layers) // 2)
        self._sides = [(encoder, encoder)] * config.encoder_layers + decoders + decoders[:1]
        super().__init__(model, row, rules)

    def attention(
        self,
        layer: int,
        readouts: Int[Array, " S"],
        passes: tuple[Tensors, ...] = (),
        hidden_keys: bool = False,
        pooled: Float[Array, " T"] | None = None,
    ) -> Any:
        layer, first = range(self._layers)[layer], self.rules.config.encoder_layers
        maps, (queries, keys) = super().attention(layer, readouts, passes, hidden_keys), self._sides[layer]
        readout = self._row.indicator(readouts) if pooled is None else pooled
        return _PlacedMaps(
            maps, queries, keys, readout * (layer >= first), queries is not keys, layer == first - 1
        )

    def _tokens(self, layer: int) -> tuple[int, int]:
        return self._sides[layer][0].row.width, self._sides[layer][1].row.width

    def _gather(self, words: Array, at: dict[Site, Any]) -> Tensors:
        placed = {
            (kind, layer): self._sides[layer][0].placed(own, -2)
            for (kind, layer), own in at.items()
            if kind in ("hidden", "attention_input", "context")
        }
        return super()._gather(words, at | placed)
