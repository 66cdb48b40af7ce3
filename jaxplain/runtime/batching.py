"""How much work goes into one batch on a device."""

import math
from typing import NamedTuple

import jax

from jaxplain.basics import memory
from jaxplain.basics.platforms import platform
from jaxplain.models.attention.cache import Cache
from jaxplain.models.config import Config
from jaxplain.models.row import Row

_FEW_TOKENS, _MOST_TOKENS = 1024, 16384


class Batching(NamedTuple):
    rows: int  # on each device
    at_once: int  # variants of each row
    recomputes: bool = False  # as with `save_memory`

    @property
    def is_smallest(self) -> bool:
        return self.rows == self.at_once == 1


def tokens_at_once() -> int:
    """How many tokens make a step that keeps the device busy: on an accelerator, about 512 for each GB."""
    if platform().is_cpu or platform().interprets:  # whose every tile pays for the whole batch
        return 384
    limit = (memory.memory_stats() or {}).get("bytes_limit", 16 << 30)
    return min(1 << round(math.log2(limit / 2**21)), _MOST_TOKENS)


def variants_at_once(rows: Row) -> int:
    return max(1, tokens_at_once() // rows.segments.size)


def are_few(tokens: int, batch_tokens: int, devices: int) -> bool:
    """Whether texts should go a row at a time, so as not to pay for a full batch."""
    return tokens <= min(batch_tokens // 2, _FEW_TOKENS) * devices


def batching(tokens: int, width: int, variants: int, few: bool) -> Batching:
    """A step that runs several `variants` of a row fills its batch with those, and so wastes no spare rows."""
    rows = 1 if few else max(1, tokens // (width * variants))
    return Batching(rows, max(1, tokens // (rows * width)))


def prompts_at_once(config: Config, capacity: int) -> int:
    """A step of decoding reads all weights whatever its batch, which is bounded by the caches' memory."""
    shapes = jax.tree.leaves(Cache.empty(config, capacity, jax.ShapeDtypeStruct))
    fitting = int(memory.usable_bytes() / (4 * sum(own.size * own.dtype.itemsize for own in shapes)))
    return min(platform().most_prompts, 1 << max(fitting.bit_length() - 1, 0))


def outputs_at_once(tokens: int, save_memory: bool) -> int:
    """How many outputs of a text share a forward pass. Their backward passes are in memory side by side."""
    most_tokens = _FEW_TOKENS if save_memory else _MOST_TOKENS
    return min(64, 1 << max((most_tokens // tokens).bit_length() - 1, 0))
