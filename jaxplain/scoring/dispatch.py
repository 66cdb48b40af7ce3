"""From methods to scores, for the pure functions, `explain` and `evaluate` alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxplain.devices.engine import Engine
from jaxplain.errors import JaxplainError
from jaxplain.models.row import Row
from jaxplain.models.transformer import Transformer
from jaxplain.passes.logit_cache import LogitCache
from jaxplain.passes.logit_requests import RemovalContext
from jaxplain.scoring.binding import BoundMethod
from jaxplain.scoring.diagnostics import Diagnosed
from jaxplain.scoring.one_row import PassResults
from jaxplain.scoring.registry import BatchMethod, PassMethod, SearchMethod
from jaxplain.tasks.target import Outputs, Target

NOT_FINITE = "the model's output is not finite"
NOT_FINITE_NOTE = f"A text is left out because {NOT_FINITE}. Check the weights, or use float32."


class Texts(Protocol):
    """A user's padded batch, or a corpus's tokenised texts: how each kind of method reaches them."""

    model: Transformer
    packs: bool

    def through_passes(self, methods: list[BoundMethod], target: Target) -> PassResults: ...
    def through_batches(self, bound: BoundMethod, target: Target) -> Any: ...
    def on_host(self, purpose: str, target: Target) -> tuple[Engine, list[Row]]: ...
    def clock(self) -> float: ...


class Scored(NamedTuple):
    """Every array has an entry for each text."""

    logits: Any
    prediction: Outputs
    results: dict[str, Diagnosed]
    seconds: dict[str, float]  # of each method's group, for all texts

    def notes(self, text: int) -> list[str]:
        if not np.isfinite(self.logits[text]).all():
            return [NOT_FINITE_NOTE]
        return [f"{key}: {note}" for key, result in self.results.items() for note in result.cautions(text)]


def score(
    texts: Texts, methods: Mapping[str, BoundMethod], target: Target, groups: Sequence[Sequence[str]] = ()
) -> Scored:
    """Methods that read passes run together: as many as can, or else in the given `groups`."""
    of_passes = [key for key, bound in methods.items() if isinstance(bound.method, PassMethod)]
    apart = [key for key in of_passes if texts.packs and not methods[key].packs]
    groups = groups or [[key for key in of_passes if key not in apart], apart]
    results: dict[str, Diagnosed] = {}
    seconds: dict[str, float] = {}
    first = None
    for group in [group for group in groups if group] or [[]]:
        start = texts.clock()
        found = texts.through_passes([methods[key] for key in group], target)
        results |= dict(zip(group, found.results, strict=True))
        seconds |= dict.fromkeys(group, texts.clock() - start)
        # The prediction is chosen once, and later methods explain that same one.
        first, target = first or found, target or found.prediction
    for key, bound in methods.items():
        start = texts.clock()
        if isinstance(bound.method, SearchMethod):
            results[key] = Diagnosed(_search(texts, bound, target))
        elif isinstance(bound.method, BatchMethod):
            results[key] = Diagnosed(texts.through_batches(bound, target))
        seconds.setdefault(key, texts.clock() - start)
    assert first is not None
    return Scored(first.logits, first.prediction, {key: results[key] for key in methods}, seconds)


def _search(texts: Texts, bound: BoundMethod, target: Target) -> list[np.ndarray]:
    name, config = bound.method.name, texts.model.config
    if config.reads_every_token or callable(target):
        raise JaxplainError(f"{name} needs a classifier's class as its target. Choose another method.")
    engine, rows = texts.on_host(name, target)
    classes = [None] * len(rows) if target is None else np.ravel(target.classes)
    searches = [
        bound.method.formula(RemovalContext(config=config, row=row, target=own), **bound.options)
        for row, own in zip(rows, classes, strict=True)
    ]
    return [scores.astype(config.float_type) for scores in LogitCache(engine).answer_all(searches)]
