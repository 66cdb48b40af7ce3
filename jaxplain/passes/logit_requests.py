"""One text under removal.

Metrics and searches are generators that yield the removals they need and are sent the logits. So one
formula serves a traced function, which answers at once, and a `LogitCache`, which packs many texts' requests.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from jaxtyping import Bool, Float, Int

from jaxplain.arrays import Array, namespace
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.models.transformer import Transformer
from jaxplain.passes.removal import Removal, RemovedSets, without
from jaxplain.passes.variants import map_over
from jaxplain.tasks.task import task_of

T = TypeVar("T")


class Request(NamedTuple):
    row: Row
    removed: RemovedSets
    removal: Removal


LogitRequests = Generator[Request, Float[Array, "K C"], T]


@dataclass(frozen=True, kw_only=True)
class RemovalContext:
    """One text and its target class, about which a generator can request logits."""

    config: Config
    row: Row  # holds this text alone
    target: Int[Array, ""] | None = None  # None for the predicted class

    def logits_without(self, removed: RemovedSets, removal: Removal) -> LogitRequests[Array]:
        return (yield Request(self.row, removed, removal))

    def intact_logits(self) -> LogitRequests[Float[Array, " C"]]:
        nothing = namespace(self.row.segments).zeros((1, self.row.width), bool)
        return (yield from self.logits_without(nothing, "delete"))[0]

    def explained_class(self, intact: Float[Array, " C"]) -> Int[Array, ""]:
        return intact.argmax() if self.target is None else self.target

    def falls(self, removed: RemovedSets, removal: Removal) -> LogitRequests[Float[Array, " K"]]:
        """P(x) − P(x with each set removed)."""
        intact = yield from self.intact_logits()
        changed = yield from self.logits_without(removed, removal)
        return self.fall_between(intact, changed)

    def fall_between(self, intact: Float[Array, " C"], changed: Float[Array, "K C"]) -> Float[Array, " K"]:
        task = task_of(self.config)
        change = task.probabilities(intact) - task.probabilities(changed)
        return change[:, self.explained_class(intact)]


def with_finiteness(requests: LogitRequests[T]) -> LogitRequests[tuple[T, Bool[Array, ""]]]:
    """Its result, and whether all logits were finite. An argmax or a sort of NaN looks like any other."""
    finite, logits = True, None
    while True:
        try:
            request = requests.send(logits)
        except StopIteration as finished:
            return finished.value, finite
        logits = yield request
        finite &= namespace(logits).isfinite(logits).all()


def answered_in_trace(model: Transformer, requests: LogitRequests[T], at_once: int) -> T:
    def answer(row: Row, removed: RemovedSets, removal: Removal) -> Float[Array, "K C"]:
        return map_over(lambda i: model(without(model, row, removed[i], removal))[0], len(removed), at_once)

    try:
        request = next(requests)
        while True:
            request = requests.send(answer(*request))
    except StopIteration as finished:
        return finished.value
