"""From the last hidden state to logits."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxplain.basics.errors import JaxplainError
from jaxplain.models.arithmetic import ACTIVATIONS
from jaxplain.models.config import Config
from jaxplain.models.layers import Linear, Norm, Table, value
from jaxplain.models.rules import Rules, normed, scaled
from jaxplain.models.taps import Taps


class TaskHead(nnx.Module):
    """A classifier, or the start and end logits of question answering."""

    def __init__(self, output: Linear, pool: Linear | None = None, norm: Norm | None = None) -> None:
        self.pool = pool
        self.norm = norm
        self.output = output

    def __call__(self, x: Float[Array, "n D"], rules: Rules, taps: Taps) -> Float[Array, "n C"]:
        config = rules.config
        if self.pool is not None:
            z = taps("preactivation", rules.layer, rules.linear(self.pool, x))
            x = rules.activation(ACTIVATIONS[config.head_activation], z)
            x = taps.dropout(normed(self.norm, x, rules), config.head_dropout)
        return rules.linear(self.output, x)


class CustomHead(nnx.Module):
    """A user's module on one readout vector."""

    def __init__(self, module: nnx.Module) -> None:
        self.module = module

    def __call__(self, x: Float[Array, "n D"], rules: Rules, taps: Taps) -> Float[Array, "n C"]:
        return jax.vmap(self.module)(x)


class LMHead(nnx.Module):
    """A language-model head. Inside a model whose weights are tied, it has no `decoder` of its own."""

    def __init__(
        self,
        config: Config,
        activation: str,
        dense: Linear | None = None,
        norm: Norm | None = None,
        decoder: Table | None = None,
        bias: Float[Array, " V"] | None = None,
        input_norm: Norm | None = None,
    ) -> None:
        self.config = config
        self.activation = activation
        self.input_norm = input_norm  # the model's last, where the head stands alone
        self.dense = dense
        self.norm = norm
        self.decoder = decoder
        self.bias = None if bias is None else nnx.Param(bias)

    def __call__(
        self, x: Float[Array, "n D"], tied: Table | None = None, rules: Rules | None = None
    ) -> Float[Array, "n V"]:
        rules = rules or Rules(self.config)
        x = normed(self.input_norm, x, rules)
        if self.dense is not None:
            x = rules.activation(ACTIVATIONS[self.activation], rules.linear(self.dense, x))
        decoder = self.decoder or tied
        assert decoder is not None
        bias = None if self.bias is None else value(self.bias)
        logits = rules.linear(decoder.as_linear(bias), normed(self.norm, x, rules))
        logits = scaled(logits, self.config.logit_scale, rules)
        if not (cap := self.config.logit_cap):
            return logits
        return rules.activation(lambda z: cap * jnp.tanh(z / cap), logits)

    def check_fits(self, model: Config) -> None:
        own = self.config
        digests = {own.vocabulary_digest, model.vocabulary_digest} - {None}
        if own.width != model.width:
            difference = f"width ({own.width} against {model.width})"
        elif own.vocabulary_size != model.vocabulary_size or len(digests) > 1:
            difference = f"vocabulary ({own.vocabulary_size} against {model.vocabulary_size} tokens)"
        else:
            return
        raise JaxplainError(
            f"The language-model head of {own.name} and {model.name} differ in {difference}. "
            "Take the head from the checkpoint that the model was fine-tuned from."
        )
