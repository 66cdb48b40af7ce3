"""One row and one target: all that a method may ask for, each computed once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.memory import check_dense_fits
from jaxplain.methods.passes.attention_maps import AttentionMaps
from jaxplain.methods.passes.forward import Forward, Gradients, Tensors
from jaxplain.methods.passes.tapped import forward_pass
from jaxplain.methods.rules.gradient import GradientRules
from jaxplain.methods.rules.slopes import NAMED_RULES, RuleName
from jaxplain.models.config import Config
from jaxplain.models.heads import CustomHead
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps
from jaxplain.models.targets.removal import overwritten
from jaxplain.models.targets.target import Outputs, over_outputs, split
from jaxplain.models.targets.target_function import LogitFunction
from jaxplain.models.targets.task import Scalar, Task, task_of
from jaxplain.models.transformer import Transformer

Input = Literal["embedding_output", "word_embedding"]


@dataclass(frozen=True, eq=False)
class Run:
    """What a method's formula is given. Methods that ask it for the same pass get the same one."""

    model: Transformer
    row: Row
    target: Outputs | LogitFunction  # one output of each text, without the axis K
    config: Config  # the model's, or the same at a higher precision
    at_once: int = 1  # how many variants of the row fit in memory together
    rows: int = 1  # how many rows run side by side, where the caller cannot make that fewer
    forwards: dict[GradientRules, Forward] = field(default_factory=dict)
    backwards: dict[tuple[GradientRules, Scalar], Gradients] = field(default_factory=dict)
    rule_name: RuleName = "gradient"

    def under(self, rules: RuleName) -> "Run":
        """The same question, with every gradient passed back by these rules."""
        if rules != "gradient" and (self.config.is_wrapped or isinstance(self.model.head, CustomHead)):
            raise JaxplainError(
                f"rules={rules!r} needs a rule for each layer, and there is none for a wrapped model or a custom "
                "head. Give rules='gradient'."
            )
        return replace(self, rule_name=rules)

    def on(self, row: Row) -> "Run":
        """The same question about a changed row."""
        return replace(self, row=row, forwards={}, backwards={})

    @property
    def task(self) -> Task:
        return task_of(self.config)

    @property
    def rules(self) -> GradientRules:
        return NAMED_RULES[self.rule_name](self.config)

    def forward(self, rules: GradientRules | None = None) -> Forward:
        rules = rules or self.rules
        if rules not in self.forwards:
            self.forwards[rules] = forward_pass(self.model, self.row, rules)
        return self.forwards[rules]

    @property
    def tensors(self) -> Tensors:
        return self.forward().tensors

    def gradients(self, rules: GradientRules | None = None, objective: Scalar = "logit") -> Gradients:
        """The gradient of the explained scalar, as `rules` pass it back."""
        forward = self.forward(rules)
        if (key := (forward.rules, objective)) not in self.backwards:
            self.backwards[key] = forward.backward(self.seed(forward.logits, objective, forward.rules))
        return self.backwards[key]

    def attention(self, layer: int, *passes: Gradients, hidden_keys: bool = False) -> AttentionMaps:
        """A block's attention A, with what each backward pass sends to it."""
        pooled = self.task.readout_weights(self.row, split(self.target)[0])
        return self.forward().attention(layer, self.readouts, passes, hidden_keys, pooled)

    def blocks(self, *passes: Gradients, hidden_keys: bool = False) -> list[AttentionMaps]:
        """`attention` of every block, from the first."""
        layers = range(self.config.layers)
        return [self.attention(layer, *passes, hidden_keys=hidden_keys) for layer in layers]

    def attending(self, *passes: Gradients, hidden_keys: bool = False) -> dict[int, AttentionMaps]:
        """As `blocks`, by layer, of those that have attention."""
        layers = self.config.attending_layers or [0]  # which then refuses
        return {layer: self.attention(layer, *passes, hidden_keys=hidden_keys) for layer in layers}

    def by_layer(self, values: Mapping[int, Array]) -> Float[Array, "L ..."]:
        """With zeros for the blocks that have none."""
        zeros = jnp.zeros_like(next(iter(values.values())))
        return jnp.stack([values.get(layer, zeros) for layer in range(self.config.layers)])

    def check_dense_fits(self, what: str, floats_a_pair: float, instead: str) -> None:
        size = jnp.dtype(self.config.float_type).itemsize
        check_dense_fits(what, self.row.width, self.rows, size * floats_a_pair, instead)

    def seed(
        self, logits: Float[Array, "T_or_S C"], objective: Scalar = "logit", rules: Rules | None = None
    ) -> Array:
        """The gradient of the explained scalar by the logits; one-hot for a class's logit."""
        return jax.grad(lambda logits: self.explained(logits, objective, rules).sum())(logits)

    @property
    def readout(self) -> Float[Array, " T"]:
        """1 at position p of each text, or its weights in a mean. `readout @ M` is row p of M, for all texts."""
        if (weights := self.task.readout_weights(self.row, split(self.target)[0])) is not None:
            return weights
        return self.row.indicator(self.readouts).astype(self.config.float_type)

    @property
    def readouts(self) -> Int[Array, " S"]:
        """Position p of each text."""
        return self.task.readouts(self.row, split(self.target)[0])

    def explained(
        self, logits: Float[Array, "T_or_S C"], objective: Scalar = "logit", rules: Rules | None = None
    ) -> Array:
        """The scalar y of each text, as [S]; 0 where the row has no text."""
        if isinstance(self.target, Outputs):
            y = self.task.explained(
                self.model, logits, self.row, self.target, objective, rules or Rules(self.config)
            )
        elif objective == "logit":
            y = jax.vmap(self.target)(self.task.function_input(self.model, logits, self.row, rules))
        else:
            raise JaxplainError("This needs a class as its target, not a function. Give a class index.")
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
        return self.explained(
            self.model.from_hidden(hidden, self.row, rules, taps or Taps()), objective, rules
        )

    def output_on(
        self, row: Row, objective: Scalar = "logit", rules: Rules | None = None
    ) -> Float[Array, " S"]:
        """y for a changed row."""
        rules = rules or Rules(self.config)
        return self.on(row).explained(self.model.from_row(row, rules=rules), objective, rules)

    def gradient_at(
        self, x: Float[Array, "T D"], wrt: Input, objective: Scalar = "logit", rules: Rules | None = None
    ) -> Float[Array, "T D"]:
        return jax.grad(lambda x: self.output_at(x, wrt, objective, rules or self.rules).sum())(x)

    def words_with(self, token_id: int, where: Bool[Array, " T"]) -> Float[Array, "T D"]:
        """The word embeddings, with another token's in some places."""
        return self.model.word_embeddings(overwritten(self.model, self.row, where, token_id))


def summed_over_outputs(function: Callable[[Any], PyTree], target: Outputs | LogitFunction) -> PyTree:
    if not isinstance(target, Outputs):
        return function(target)
    return jax.tree.map(lambda x: x.sum(0), over_outputs(function, target))


@jax.jit
def resolved(model: Transformer, rows: Row, target: Outputs | None) -> Outputs:
    """A padded batch's target, with whatever it leaves to the model filled in."""

    def of_row(row: Row, own: Outputs | None) -> Any:
        return task_of(model.config).resolve(model, model.from_row(row), row, own)[1]

    return jax.vmap(of_row)(rows, target)
