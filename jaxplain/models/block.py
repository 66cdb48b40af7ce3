"""A block: a list of branches, each of which adds to the residual stream."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PyTree

from jaxplain.models.attention.mask import Mask, Reach
from jaxplain.models.config import Config
from jaxplain.models.layers import Norm, Weights
from jaxplain.models.rules import Rules, normed, scaled
from jaxplain.models.taps import Taps

# For each part, its kind, its rows, and the widths of the outputs that are joined in it; or else its shape.
Sizes = dict[str, tuple[Any, ...]]
# Saved runs hold a fingerprint of the weights in this order. Any other part follows by its name.
_FIRST_PARTS = ("attention_norm", "down", "out", "output_norm", "qkv", "up", "query_norm", "key_norm")


class Places(NamedTuple):
    """What a branch that mixes tokens knows of where they are."""

    mask: Mask
    buckets: tuple[int, ...] = ()  # for each offset, its row in one of the following
    offset_bias: Float[Array, "B H"] | None = None
    offset_states: Float[Array, "B D"] | None = None
    key_weights: Float[Array, " T"] | None = None


class Branch(nnx.Module):
    """A kind of branch names its parts, and does all of its arithmetic through the rules."""

    prefix: ClassVar[str]  # of its two norms' names among a block's parts
    reach: Reach | None = None  # None if it takes each token alone

    def __init__(self, config: Config, layer: int, parts: Mapping[str, Any]) -> None:
        self.norm: Norm | None = parts.get(f"{self.prefix}_norm")  # on its input, or else on the sum
        self.branch_norm: Norm | None = parts.get(f"{self.prefix}_branch_norm")  # on its output
        self.gain: Weights | None = parts.get(f"{self.prefix}_gain")  # of the sum

    def part_name(self, attribute: str) -> str:
        return f"{self.prefix}_{attribute}" if attribute in ("norm", "branch_norm", "gain") else attribute

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        """Of every part that a family's table may give it."""
        norms: Sizes = {
            f"{cls.prefix}_{name}": ("norm", None, config.width) for name in ("norm", "branch_norm")
        }
        return norms | {f"{cls.prefix}_gain": ("array", 1)}

    def __call__(
        self,
        x: Float[Array, "T D"],
        places: Mapping[Reach, Places],
        rules: Rules,
        taps: Taps,
        only: Int[Array, " S"] | None,
    ) -> Float[Array, "T_or_S D"]:
        """What it adds at every token. One that has a `reach` may be asked for `only` some."""
        raise NotImplementedError


class Block(nnx.Module):
    def __init__(self, branches: list[Branch]) -> None:
        self.branches = nnx.List(branches)

    @property
    def last_to_mix(self) -> Branch:
        """From this branch on, no token needs the others."""
        return [branch for branch in self.branches if branch.reach][-1]

    @property
    def parts(self) -> OrderedDict[str, nnx.Module]:
        """By the names that families' tables and saved runs use."""
        found = {
            branch.part_name(name): part
            for branch in self.branches
            for name, part in vars(branch).items()
            if isinstance(part, nnx.Module)
        }
        return OrderedDict((name, found[name]) for name in (*_FIRST_PARTS, *sorted(found)) if name in found)

    def __call__(
        self,
        x: Float[Array, "T D"],
        places: Mapping[Reach, Places],
        rules: Rules,
        taps: Taps,
        only: Int[Array, " S"] | None,
    ) -> Float[Array, "T_or_S D"]:
        """The block's output, at every token or `only` at some."""
        config, pre_norm = rules.config, rules.config.layout.pre_norm
        for branch in self.branches:
            x, wanted = rules.fork(x), only if branch is self.last_to_mix else None
            added = branch(normed(branch.norm, x, rules) if pre_norm else x, places, rules, taps, wanted)
            if wanted is not None:
                x, rules = x[wanted], replace(rules.at_readouts(), lent=rules.lent.at(wanted))
            added = scaled(normed(branch.branch_norm, added, rules), config.branch_scale, rules)
            x = rules.add(taps.dropout(added, config.hidden_dropout), x, branch.reach is None)
            x = x if pre_norm else normed(branch.norm, x, rules)
            x = x if branch.gain is None else rules.mix(jnp.multiply, x, branch.gain.array)
        return x


def by_parts(tree: PyTree) -> PyTree:
    """With each block as its parts, so that the leaves' paths and order do not depend on how branches nest."""
    return jax.tree.map(
        lambda node: node.parts if isinstance(node, Block) else node,
        tree,
        is_leaf=lambda node: isinstance(node, Block),
    )
