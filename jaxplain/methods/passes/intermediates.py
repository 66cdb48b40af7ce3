"""The model's insides, for a method of one's own."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplain.basics.arrays import entry
from jaxplain.basics.memory import check_dense_fits
from jaxplain.methods.passes.forward import Gradients, Tensors
from jaxplain.methods.passes.run import Run, summed_over_outputs
from jaxplain.methods.passes.tapped import forward_pass
from jaxplain.methods.rules.gradient import GradientRules
from jaxplain.models.batch import Batch, is_single, read_batch
from jaxplain.models.config import Config
from jaxplain.models.meshes import on_any_mesh
from jaxplain.models.row import Row
from jaxplain.models.running import check_loaded, check_model, of_only_text
from jaxplain.models.targets.target import Target, TargetLike, is_in_range, split
from jaxplain.models.targets.task import task_of
from jaxplain.models.transformer import Transformer


class Intermediates(NamedTuple):
    """All zero on padding, and where a block lacks them. A decoder's last hidden state is after its final norm."""

    logits: Float[Array, "B ..."]
    attentions: Float[Array, "B L H T T"]
    hidden_states: Float[Array, "B L+1 T D"]
    attention_gradients: Float[Array, "B L H T T"] | None = None
    hidden_gradients: Float[Array, "B L+1 T D"] | None = None
    routing: Float[Array, "B L T E"] | None = None  # each expert's weight, which is 0 where it was not chosen
    head_outputs: Float[Array, "B L H T d"] | None = None  # before the block's output matrix


@on_any_mesh
def intermediates(
    params: Transformer,
    batch: Batch,
    target: TargetLike = None,
    gradients: bool = False,
    *,
    head_outputs: bool = False,
) -> Intermediates:
    """Logits, attention and hidden states, and on request the target's gradients by them.

    For question answering the gradients are those of the start logit plus the end logit.
    """
    check_model(params)
    if head_outputs:
        check_loaded(params, "head_outputs")
    rows = read_batch(batch, params.config)
    config = params.config
    bytes_a_pair = (
        config.layers * config.heads * jnp.dtype(config.float_type).itemsize * (2 if gradients else 1)
    )
    check_dense_fits(
        "intermediates", rows.width, len(rows.segments), bytes_a_pair, "a method such as gradsam"
    )
    chosen = task_of(config).read_target(target, rows, batch) if gradients else None
    result = _intermediates(params, rows, chosen, bool(gradients), bool(head_outputs))
    return entry(result, 0) if is_single(batch) else result


@partial(jax.jit, static_argnums=(3, 4))
def _intermediates(model: Transformer, rows: Row, target: Target, *wanted: bool) -> Intermediates:
    outputs, function = split(target)
    return jax.vmap(lambda row, own: _of_row(model, row, function or own, *wanted))(rows, outputs)


def _routing(tensors: Tensors, config: Config) -> Float[Array, "L T E"]:
    assert config.routing
    weights = jnp.zeros((config.layers, len(tensors.words), config.routing.experts), config.float_type)
    for layer, (chosen, own) in tensors.routing.items():
        weights = weights.at[layer, jnp.arange(len(own))[:, None], chosen].set(own, mode="drop")
    return weights


def _head_outputs(tensors: Tensors, row: Row, config: Config) -> Float[Array, "L H T d"]:
    widest = max(config.for_block(layer).head_width for layer in range(config.layers))
    outputs = jnp.zeros((config.layers, config.heads, row.width, widest), config.float_type)
    for layer, own in tensors.head_outputs.items():
        outputs = outputs.at[layer, ..., : own.shape[-1]].set(jnp.where(row.real[:, None], own, 0))
    return outputs


def _of_row(
    model: Transformer, row: Row, target: Target, gradients: bool, head_outputs: bool
) -> Intermediates:
    def stacked(tensors: Tensors, *passes: Gradients) -> tuple[Array, Array]:
        """Attention and hidden states, or with a pass their gradients."""
        matrices = [jnp.zeros((config.heads, row.width, row.width), config.float_type)] * config.layers
        for layer in config.attending_layers:
            maps = forward.attention(layer, row.readout, passes, hidden_keys=True)
            matrices[layer] = maps.matrix(lambda *entries: entries[-1])
        attention = jnp.stack(matrices)
        return jnp.where(row.real, attention, 0), jnp.where(row.real[:, None], jnp.stack(tensors.hidden), 0)

    config = model.config
    forward = forward_pass(model, row, GradientRules(config), prune=False)
    values = (of_only_text(model, row, model.all_logits(forward.logits)), *stacked(forward.tensors))
    routing = _routing(forward.tensors, config) if config.routing else None
    heads = _head_outputs(forward.tensors, row, config) if head_outputs else None
    if not gradients:
        return Intermediates(*values, routing=routing, head_outputs=heads)
    _, target = task_of(config).resolve(model, forward.logits, row, target)
    seed = summed_over_outputs(lambda output: Run(model, row, output, config).seed(forward.logits), target)
    sent = forward.backward(jnp.where(is_in_range(target, row, config), seed, jnp.nan))
    return Intermediates(*values, *stacked(sent, sent), routing, heads)
