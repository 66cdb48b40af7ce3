"""A pass in which each reader of the residual stream has its own copy of it (Conmy et al. 2023).

The senders are the embeddings, and each block's heads and feed-forward network. The receivers are each block's
queries, keys and values by head and its feed-forward network, and at last the logits.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxplain.basics.errors import JaxplainError
from jaxplain.models.arithmetic import product
from jaxplain.models.branches.attention import Attention, Projected, split_heads
from jaxplain.models.branches.feed_forward import FeedForward
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules, normed
from jaxplain.models.taps import Site, Taps
from jaxplain.models.transformer import Transformer

Values = Mapping[Site, Array]  # of one pass
Changes = list[Float[Array, "senders T D"]]  # the source's outputs less the pass's own, a branch at a time
# From the stream and the changes so far: what a network or the logits read, or attention's projections by head.
Reader = Callable[[Float[Array, "T D"], Changes, Attention | None], Float[Array, "receivers T D_or_d"]]


def check_has_edges(model: Transformer) -> None:
    layout, kinds = model.config.layout, {type(own) for block in model.blocks for own in block.branches}
    if not layout.pre_norm or layout.branch_norms:
        cause = "normalises what it adds, so its residual stream is no plain sum of its heads' outputs"
    elif others := kinds - {Attention, FeedForward}:
        cause = f"has blocks with {min(kind.__name__ for kind in others)}"
    else:
        return
    raise JaxplainError(f"{model.config.name} {cause}. It has no edges; patch its heads.")


def edge_names(config: Config) -> tuple[list[str], list[str]]:
    senders, receivers, shared = ["embeddings"], [], config.key_heads or config.heads
    for layer in range(config.layers):
        senders += [*(f"{layer}.{head}" for head in range(config.heads)), f"{layer}.ff"]
        for kind, heads in (("q", config.heads), ("k", shared), ("v", shared)):
            receivers += [f"{layer}.{head} {kind}" for head in range(heads)]
        receivers.append(f"{layer}.ff")
    return senders, [*receivers, "logits"]


def existing_edges(config: Config) -> Bool[np.ndarray, "senders receivers"]:
    """Those whose sender comes before their receiver."""
    senders = np.repeat(np.arange(-1, 2 * config.layers), [1, *[config.heads, 1] * config.layers])
    return senders[:, None] < np.repeat(np.arange(2 * config.layers + 1), _group_sizes(config))


def _by_head(attention: Attention, config: Config) -> Float[Array, "receivers D d"]:
    return attention.qkv.arrays[0].reshape(config.width, -1, config.head_width).swapaxes(0, 1)


def _walk(
    model: Transformer, row: Row, source: Values, read: Reader, rules: Rules
) -> tuple[Float[Array, "T_or_S C"], Changes]:
    config, x = model.config, model.embed(model.word_embeddings(row), row, rules)
    places, rules = model.places_in(row.apart(), rules), replace(rules, membership=row.apart().membership)
    heads, shared = config.heads, config.key_heads or config.heads
    changes, taps = [(source["hidden", 0] - x)[None]], Taps()
    for layer, block in enumerate(model.blocks):
        (attention, network), own = block.branches, rules.in_block(layer)
        assert isinstance(attention, Attention)
        projected = Projected(*jnp.split(read(x, changes, attention), [heads, heads + shared]))  # type: ignore[arg-type]
        x += config.branch_scale * attention.from_projected(
            projected, places[attention.reach], own, taps, None
        )
        out = config.branch_scale * attention.out.arrays[0].reshape(heads, config.head_width, -1)
        changes.append(
            product(source["context", layer] - taps.seen["context", layer], out, config.arithmetic)
        )

        added = network(normed(network.norm, read(x, changes, None)[0], own), places, own, taps, None)
        x += config.branch_scale * added
        changes.append(config.branch_scale * (source["fed_forward", layer] - added)[None])
    return model.from_hidden(read(x, changes, None)[0], row, rules, taps, False, config.layers), changes


def _group_sizes(config: Config) -> list[int]:
    """Of the receivers that have the same senders."""
    return [config.heads + 2 * (config.key_heads or config.heads), 1] * config.layers + [1]


def through_edges(
    model: Transformer, row: Row, source: Values, weights: Float[Array, "senders receivers"], rules: Rules
) -> Float[Array, "T_or_S C"]:
    config, groups = model.config, jnp.split(weights, np.cumsum(_group_sizes(model.config)), 1)

    def read(x: Float[Array, "T D"], changes: Changes, attention: Attention | None) -> Array:
        earlier = jnp.concatenate(changes)
        x += jnp.einsum("sr,std->rtd", groups[len(changes) - 1][: len(earlier)], earlier, precision="highest")
        if attention is None:
            return x
        by_head = product(normed(attention.norm, x, rules), _by_head(attention, config), config.arithmetic)
        return by_head + attention.qkv.arrays[1].reshape(-1, 1, config.head_width)

    return _walk(model, row, source, read, rules)[0]


def edge_gradients(
    model: Transformer, row: Row, source: Values, scalar: Callable[[Array], Array], rules: Rules
) -> Float[Array, "senders receivers"]:
    """By the weights of `through_edges` at 0, where a block's heads all read the same, and so can go together."""
    config, like = model.config, source["hidden", 0]

    def output(probes: list[Array], words: Float[Array, "T D"]) -> tuple[Array, Any]:
        streams = []

        def read(x: Float[Array, "T D"], changes: Changes, attention: Attention | None) -> Array:
            streams.append(x)
            if attention is not None:
                x = split_heads(
                    rules.linear(attention.qkv, normed(attention.norm, x, rules)), config.head_width
                )
            return x + probes[len(changes) - 1]

        result, changes = _walk(model, row._replace(inputs_embeds=words), source, read, rules)
        return scalar(result), (changes, streams)

    shapes = [
        (size, len(like), config.head_width if size > 1 else config.width) for size in _group_sizes(config)
    ]
    # By the embeddings too, as in `Forward`, so that every rule lies on a differentiated path.
    (gradients, _), (changes, streams) = jax.grad(output, (0, 1), has_aux=True)(
        [jnp.zeros(own, like.dtype) for own in shapes], model.word_embeddings(row)
    )
    senders, columns = jax.lax.collapse(jnp.concatenate(changes), 1), []
    for group, (gradient, stream) in enumerate(zip(gradients, streams, strict=True)):
        if len(gradient) > 1:
            attention = cast(Attention, model.blocks[group // 2].branches[0])
            _, through_norm = jax.vjp(partial(normed, attention.norm, rules=rules), stream)
            (gradient,) = jax.vmap(through_norm)(
                product(gradient, _by_head(attention, config).mT, config.arithmetic)
            )
        columns.append(jnp.matmul(senders, jax.lax.collapse(gradient, 1).T, precision="highest"))
    return jnp.concatenate(columns, 1) * existing_edges(config)
