"""A pass in which each reader of the residual stream has its own copy of it (Conmy et al. 2023).

The senders are the embeddings, and each block's heads and feed-forward network. The receivers are each block's
queries, keys and values by head and its feed-forward network, and at last the logits.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxplain.basics.errors import JaxplainError
from jaxplain.models.arithmetic import product
from jaxplain.models.branches.attention import Attention, Projected
from jaxplain.models.branches.feed_forward import FeedForward
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules, normed
from jaxplain.models.taps import Site, Taps
from jaxplain.models.transformer import Transformer

Values = Mapping[Site, Array]  # of one pass
Changes = list[Float[Array, "senders T D"]]  # the source's outputs less the pass's own, a branch at a time
# From some receivers and the changes of all senders before them, what is added to each one's input.
Shift = Callable[[slice, Changes], Float[Array, "receivers T D"]]


def check_has_edges(model: Transformer) -> None:
    layout, kinds = model.config.layout, {type(own) for block in model.blocks for own in block.branches}
    if not layout.pre_norm or layout.branch_norms:
        cause = "normalises the sums in its residual stream, which so is no sum of its heads' outputs"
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
    heads, inputs = config.heads, config.heads + 2 * (config.key_heads or config.heads)
    senders = np.repeat(np.arange(-1, 2 * config.layers), [1, *[heads, 1] * config.layers])
    return senders[:, None] < np.repeat(np.arange(2 * config.layers + 1), [*[inputs, 1] * config.layers, 1])


def shift_by(weights: Float[Array, "senders receivers"]) -> Shift:
    def shift(receivers: slice, changes: Changes) -> Float[Array, "receivers T D"]:
        earlier = jnp.concatenate(changes)
        return jnp.einsum("sr,std->rtd", weights[: len(earlier), receivers], earlier, precision="highest")

    return shift


def through_edges(
    model: Transformer, row: Row, source: Values, shift: Shift, rules: Rules
) -> tuple[Float[Array, "T_or_S C"], Changes]:
    config, x = model.config, model.embed(model.word_embeddings(row), row, rules)
    places, rules = model.places_in(row.apart(), rules), replace(rules, membership=row.apart().membership)
    size, heads, shared = config.head_width, config.heads, config.key_heads or config.heads
    changes, first, taps = [(source["hidden", 0] - x)[None]], 0, Taps()
    for layer, block in enumerate(model.blocks):
        (attention, network), own, last = block.branches, rules.in_block(layer), first + heads + 2 * shared
        assert isinstance(attention, Attention)
        kernel, bias = attention.qkv.arrays
        inputs = normed(attention.norm, x + shift(slice(first, last), changes), own)
        by_head = product(inputs, kernel.reshape(config.width, -1, size).swapaxes(0, 1), config.arithmetic)
        projected = Projected(*jnp.split(by_head + bias.reshape(-1, 1, size), [heads, heads + shared]))  # type: ignore[arg-type]
        x += config.branch_scale * attention.from_projected(
            projected, places[attention.reach], own, taps, None
        )
        out = config.branch_scale * attention.out.arrays[0].reshape(heads, size, -1)
        changes.append(
            product(source["context", layer] - taps.seen["context", layer], out, config.arithmetic)
        )

        inputs = normed(network.norm, x + shift(slice(last, first := last + 1), changes)[0], own)
        added = network(inputs, places, own, taps, None)
        x += config.branch_scale * added
        changes.append(config.branch_scale * (source["fed_forward", layer] - added)[None])
    x += shift(slice(first, first + 1), changes)[0]
    return model.from_hidden(x, row, rules, taps, prune=False, first=config.layers), changes
