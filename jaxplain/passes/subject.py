"""One text under removal.

Metrics and searches are generators that yield the removals they need and are sent the logits. So one
formula serves a traced function, which answers at once, and the runtime, which packs many texts' requests.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxplain.errors import JaxplainError
from jaxplain.models.batch import is_traced
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.models.transformer import Transformer
from jaxplain.passes.arrays import Array, namespace, probabilities
from jaxplain.passes.removal import Removal, RemovedSets, without
from jaxplain.passes.sampling import map_over, tokens_at_once

T = TypeVar("T")


class Request(NamedTuple):
    row: Row
    removed: RemovedSets
    removal: Removal


Asking = Generator[Request, Float[Array, "K C"], T]


@dataclass(frozen=True, kw_only=True)
class Subject:
    config: Config
    row: Row  # holds this text alone
    target: Int[Array, ""] | None = None  # None for the predicted class

    def logits_without(self, removed: RemovedSets, removal: Removal) -> Asking[Array]:
        return (yield Request(self.row, removed, removal))

    def intact_logits(self) -> Asking[Float[Array, " C"]]:
        nothing = namespace(self.row.segments).zeros((1, self.row.width), bool)
        return (yield from self.logits_without(nothing, "delete"))[0]

    def explained_class(self, intact: Float[Array, " C"]) -> Int[Array, ""]:
        return intact.argmax() if self.target is None else self.target

    def falls(self, removed: RemovedSets, removal: Removal) -> Asking[Float[Array, " K"]]:
        """P(x) − P(x with each set removed)."""
        intact = yield from self.intact_logits()
        changed = yield from self.logits_without(removed, removal)
        return self.fall_between(intact, changed)

    def fall_between(self, intact: Float[Array, " C"], changed: Float[Array, "K C"]) -> Float[Array, " K"]:
        change = probabilities(intact, self.config) - probabilities(changed, self.config)
        return change[:, self.explained_class(intact)]


def answered(asking: Asking[T], answer: Callable[[Request], Array]) -> T:
    try:
        request = next(asking)
        while True:
            request = asking.send(answer(request))
    except StopIteration as finished:
        return finished.value


def with_finiteness(asking: Asking[T]) -> Asking[tuple[T, Bool[Array, ""]]]:
    """Its result, and whether all logits were finite. An argmax or a sort of NaN looks like any other."""
    finite, logits = True, None
    while True:
        try:
            request = asking.send(logits)
        except StopIteration as finished:
            return finished.value, finite
        logits = yield request
        finite &= namespace(logits).isfinite(logits).all()


def forward_passes(model: Transformer, request: Request, at_once: int) -> Float[Array, "K C"]:
    row, removed, removal = request
    return map_over(lambda i: model(without(model, row, removed[i], removal))[0], len(removed), at_once)


@partial(jax.jit, static_argnames="removal")
def _one_batch(model: Transformer, row: Row, removed: Bool[Array, "K T"], removal: Removal) -> Array:
    return forward_passes(model, Request(row, removed, removal), len(removed))


def on_the_host(model: Transformer, asking: Asking[T]) -> T:
    """Run a generator of NumPy requests, in batches of one shape, with each distinct set once."""
    known: dict[tuple[Removal, bytes], np.ndarray] = {}

    def answer(request: Request) -> np.ndarray:
        row, removed, removal = request.row, request.removed[:], request.removal
        size = max(1, tokens_at_once() // row.width)
        new = list({m.tobytes(): m for m in removed if (removal, m.tobytes()) not in known}.values())
        for first in range(0, len(new), size):
            masks = np.resize(new[first : first + size], (size, row.width))
            logits = np.asarray(_one_batch(model, row, masks, removal), np.float64)
            known.update({(removal, mask.tobytes()): own for mask, own in zip(masks, logits, strict=True)})
        return np.array([known[removal, mask.tobytes()] for mask in removed])

    return answered(asking, answer)


def check_untraced(what: str, *values: object) -> None:
    if any(map(is_traced, jax.tree.leaves(values))):
        raise JaxplainError(f"{what} runs on the host. Call it outside jit, vmap and grad.")


def one_by_one(stacked: T, count: int) -> list[T]:
    """Each text's part of a stacked pytree, as NumPy arrays."""
    arrays = jax.tree.map(np.asarray, stacked)
    return [jax.tree.map(lambda x, text=text: x[text], arrays) for text in range(count)]
