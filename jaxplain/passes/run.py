"""One row and one target: all that a method may ask for, each computed once."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxplain.errors import JaxplainError
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps
from jaxplain.models.transformer import Transformer
from jaxplain.passes.attention_maps import AttentionMaps
from jaxplain.passes.forward import Forward, Gradients, Tensors
from jaxplain.passes.gradient import GradientRules
from jaxplain.passes.memory import check_dense_fits
from jaxplain.passes.removal import overwritten
from jaxplain.passes.target import Scalar, Target, class_log_odds, from_log_odds, log_odds_of

Input = Literal["embedding_output", "word_embedding"]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Run:
    model: Transformer
    row: Row
    target: Target
    config: Config  # the model's, or the same at a higher precision
    end: int = 0  # question answering: 0 explains the answer's start and 1 its end
    at_once: int = 1  # how many variants of the row fit in memory together
    rows: int = 1  # how many rows run side by side, where the caller cannot make that fewer
    reports: dict[str, Float[Array, " S"]] = field(default_factory=dict)  # a method's remarks on each text
    _cache: dict[Hashable, Any] = field(default_factory=dict)  # shared by copies made with `replace`

    def on(self, row: Row) -> "Run":
        """The same question about a changed row."""
        return replace(self, row=row, reports={}, _cache={})

    def _once(self, key: Hashable, compute: Callable[[], T]) -> T:
        key = (self.config.dtype, key)
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    @property
    def rules(self) -> GradientRules:
        return GradientRules(self.config)

    def forward(self, rules: GradientRules | None = None) -> Forward:
        rules = rules or self.rules
        return self._once(rules.identity, lambda: Forward(self.model, self.row, rules))

    @property
    def tensors(self) -> Tensors:
        return self.forward().tensors

    def gradients(self, rules: GradientRules | None = None, objective: Scalar = "logit") -> Gradients:
        """The gradient of the explained scalar, as `rules` pass it back."""
        forward = self.forward(rules)
        return self._once(
            (id(forward), self.end, objective), lambda: forward.backward(self.seed(forward.logits, objective))
        )

    def attention(self, layer: int, *passes: Gradients, hidden_keys: bool = False) -> AttentionMaps:
        """A block's attention A, with what each backward pass sends to it."""
        return self.forward().attention(layer, self.readouts, passes, hidden_keys)

    def blocks(self, *passes: Gradients, hidden_keys: bool = False) -> list[AttentionMaps]:
        """`attention` of every block, from the first."""
        return [
            self.attention(layer, *passes, hidden_keys=hidden_keys) for layer in range(self.config.layers)
        ]

    def check_dense_fits(self, what: str, floats_a_pair: float, instead: str) -> None:
        size = jnp.dtype(self.config.float_type).itemsize
        check_dense_fits(what, self.row.width, self.rows, size * floats_a_pair, instead)

    def seed(self, logits: Float[Array, "T_or_S C"], objective: Scalar = "logit") -> Array:
        """The gradient of the explained scalar by the logits; one-hot for a class's logit."""
        return jax.grad(lambda logits: self.explained(logits, objective).sum())(logits)

    @property
    def readout(self) -> Bool[Array, " T"]:
        """True at position p of each text. `readout @ M` is row p of M, for all texts at once."""
        return self.row.indicator(self.readouts)

    @property
    def readouts(self) -> Int[Array, " S"]:
        """Position p of each text."""
        return self._index[:, self.end] if self.config.answers_questions else self.row.readout

    @property
    def _index(self) -> Int[Array, "S ..."]:
        if self.target.index is None:
            raise JaxplainError("This needs a class as its target, not a function. Give a class index.")
        return self.target.index

    def explained(self, logits: Float[Array, "T_or_S C"], objective: Scalar = "logit") -> Array:
        """The scalar y of each text, as [S]; 0 where the row has no text."""
        if objective == "logit" and self.target.function is not None:
            y = jax.vmap(self.target.function)(logits)
        elif self.config.answers_questions:
            members = self.row.membership
            rivals = None if objective == "logit" else members
            y = log_odds_of(logits[None, :, self.end], members & self.readout, rivals)
        elif objective == "logit":
            y = jnp.take_along_axis(logits, self._index[:, None], -1, mode="clip")[:, 0]
        else:
            y = class_log_odds(logits, self._index, self.config)
        y = y if objective == "logit" else from_log_odds(y, objective, self.config)
        return jnp.where(self.row.has_text, y, 0)

    def input(self, wrt: Input, words: Float[Array, "T D"] | None = None) -> Float[Array, "T D"]:
        """The row's own input, or the one that other word embeddings give."""
        words = self.model.word_embeddings(self.row) if words is None else words
        return words if wrt == "word_embedding" else self.model.embed(words, self.row, self.rules)

    def output_at(
        self,
        x: Float[Array, "T D"],
        wrt: Input,
        objective: Scalar = "logit",
        rules: Rules | None = None,
        taps: Taps | None = None,
    ) -> Float[Array, " S"]:
        """y at another input."""
        rules = rules or Rules(self.config)  # with no backward rule, so that forward mode works too
        hidden = self.model.embed(x, self.row, rules) if wrt == "word_embedding" else x
        return self.explained(self.model.from_hidden(hidden, self.row, rules, taps or Taps()), objective)

    def gradient_at(
        self, x: Float[Array, "T D"], wrt: Input, objective: Scalar = "logit", rules: Rules | None = None
    ) -> Float[Array, "T D"]:
        return jax.grad(lambda x: self.output_at(x, wrt, objective, rules or self.rules).sum())(x)

    def words_with(self, token_id: int, where: Bool[Array, " T"]) -> Float[Array, "T D"]:
        """The word embeddings, with another token's in some places."""
        return self.model.word_embeddings(overwritten(self.model, self.row, where, token_id))
