"""Methods on a corpus's tokenised texts, which the engine packs into rows."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxplain.basics.arrays import entry
from jaxplain.inputs.text.tokens import Tokens, length, stack
from jaxplain.methods.scoring.binding import BoundMethod
from jaxplain.methods.scoring.dispatch import removal_contexts
from jaxplain.methods.scoring.one_row import PassResults, apart_step, call_padded, explain_step, side_by_side
from jaxplain.models.targets.target import Outputs, Target, split
from jaxplain.models.targets.task import task_of
from jaxplain.runtime.engine import Engine, Work
from jaxplain.runtime.logit_cache import LogitCache, alone
from jaxplain.runtime.logit_requests import RemovalContext
from jaxplain.runtime.packing import padded_groups


class PackedTexts:
    """`Texts` that fit the model. Results come back as NumPy arrays."""

    packs = True

    def __init__(
        self,
        engine: Engine,
        tokens: Sequence[Tokens],
        on_progress: Callable[[float], None] | None = None,
        cache: LogitCache | None = None,
        apart: bool = False,
    ) -> None:
        self.engine, self.model, self.tokens, self.on_progress = engine, engine.model, tokens, on_progress
        self._cache, self.apart = cache or LogitCache(engine), apart

    def through_passes(self, methods: list[BoundMethod], target: Target) -> PassResults:
        outputs, function = split(target)
        packs = task_of(self.model.config).packs and all(bound.packs for bound in methods)
        variants = max((bound.variants for bound in methods), default=1)
        if self.apart and outputs:
            variants *= side_by_side(outputs)
        step = apart_step if self.apart else explain_step
        return self.engine.run(
            Work(step, self.tokens, outputs, (function, methods), packs, variants), self.on_progress
        )

    def through_batches(self, bound: BoundMethod, target: Target) -> list[np.ndarray]:
        if not (self.apart and isinstance(target, Outputs)):
            return self._through_batches(bound, target)
        each = (entry(target, np.s_[:, [own]]) for own in range(target.classes.shape[1]))
        return [
            np.stack(own, -2)
            for own in zip(*(self._through_batches(bound, own) for own in each), strict=True)
        ]

    def _through_batches(self, bound: BoundMethod, target: Target) -> list[np.ndarray]:
        (outputs, function), config = split(target), self.model.config
        lengths = [length(text) for text in self.tokens]
        scores: dict[int, np.ndarray] = {}
        for members, filled, width in padded_groups(lengths, self.engine.batch_tokens):
            batch = stack([self.tokens[text] for text in filled], width, config.special_id("pad"))
            own = function or task_of(config).index(entry(outputs, filled))
            rows = np.asarray(call_padded(bound, self.model, batch, own))
            scores |= {text: row[..., : lengths[text]] for text, row in zip(members, rows, strict=False)}
        return [scores[text] for text in sorted(scores)]

    def on_host(self, purpose: str, target: Target) -> tuple[LogitCache, list[RemovalContext]]:
        rows = [alone(text) for text in self.tokens]
        return self._cache, removal_contexts(self.model.config, rows, target, self.apart)

    def clock(self) -> float:
        return self.engine.clock()
