"""The passes of a wrapped model, which shows only what its taps mark, and each attention matrix whole."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxplain.basics.errors import JaxplainError
from jaxplain.methods.passes.attention_maps import Map, attention_itself
from jaxplain.methods.passes.forward import Forward
from jaxplain.methods.passes.two_stacks import TwoStackForward
from jaxplain.methods.rules.gradient import GradientRules
from jaxplain.models.row import Row
from jaxplain.models.transformer import Transformer
from jaxplain.models.wrapped import EMBEDDINGS, TapSite, Wrapped


def forward_pass(model: Transformer, row: Row, rules: GradientRules, prune: bool = True) -> Forward:
    if isinstance(model, Wrapped):
        return _TappedForward(model, row, rules)
    return (
        TwoStackForward(model, row, rules)
        if model.config.encoder_layers
        else Forward(model, row, rules, prune)
    )


@dataclass(frozen=True)
class _TappedTensors:
    """As `Tensors`. Reading one that has no tap says so."""

    model: Wrapped
    at: dict[TapSite, Array]

    def __getitem__(self, site: TapSite) -> Array:
        return self.at[site] if site in self.at else self.model.lacks(site[0])

    @property
    def words(self) -> Float[Array, "T D"]:
        return self[EMBEDDINGS]

    @property
    def embedding_output(self) -> Float[Array, "T D"]:
        return self[self.model.embedding_output]

    @property
    def hidden(self) -> list[Float[Array, "T D"]]:
        count = self.model.config.layers + 1
        if ("hidden", count) in self.at:
            raise JaxplainError(
                f"{self.model.config.name} has {count - 1} attention taps, and over {count} of hidden states. "
                "Tap each block's input and the last one's output."
            )
        return [self["hidden", layer] for layer in range(count)]


@dataclass(frozen=True)
class _WholeMaps:
    """As `AttentionMaps`."""

    attention: Float[Array, "H T T"]
    sent: list[Float[Array, "H T T"]]
    readout: Float[Array, " T"]
    crosses = ends_encoder = False

    def matrix(self, f: Map = attention_itself) -> Float[Array, "H T T"]:
        return f(self.attention, *self.sent)

    def left(self, vector: Float[Array, "*H T"], f: Map = attention_itself) -> Float[Array, "H T"]:
        return (vector[..., None] * self.matrix(f)).sum(1)

    def column_sums(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        return self.matrix(f).sum(1)

    def row_sums(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        return self.matrix(f).sum(2)

    def readout_row(self, f: Map = attention_itself) -> Float[Array, "H T"]:
        return self.left(self.readout, f)

    def row(self, query: Int[Array, ""]) -> Float[Array, "H T"]:
        return self.attention[:, query]


class _TappedForward(Forward):
    def __init__(self, model: Wrapped, row: Row, rules: GradientRules) -> None:
        self.rules, self._model, self._row = rules, model, row
        tokens, dtype = row.width, model.config.float_type
        probes = {
            site: jnp.zeros_like(
                row.positions, dtype, (size, tokens, tokens) if site[0] == "attention" else (tokens, size)
            )
            for site, size in model.tapped
        }
        self.logits, self._pull_back, seen = jax.vjp(
            lambda own: model.run(row, {}, own), probes, has_aux=True
        )
        self.tensors: Any = _TappedTensors(model, seen)

    def backward(self, seed: Float[Array, "T_or_1 C"]) -> Any:
        return _TappedTensors(self._model, *self._pull_back(seed))

    def attention(
        self,
        layer: int,
        readouts: Int[Array, " S"],
        passes: tuple[Any, ...] = (),
        hidden_keys: bool = False,
        pooled: Float[Array, " T"] | None = None,
    ) -> Any:
        site = "attention", range(self._model.config.layers)[layer]
        readout = self._row.indicator(readouts) if pooled is None else pooled
        return _WholeMaps(self.tensors[site], [own[site] for own in passes], readout)
