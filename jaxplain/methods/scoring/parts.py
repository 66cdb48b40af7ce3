"""Scores for each part of a prediction, where texts differ in how many they have."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxplain.inputs.text.tokens import Encoded, length
from jaxplain.methods.scoring.binding import BoundMethod
from jaxplain.methods.scoring.diagnostics import Diagnosed, Diagnostics
from jaxplain.methods.scoring.dispatch import Scored, score, search
from jaxplain.methods.scoring.packed import PackedTexts
from jaxplain.methods.scoring.registry import SearchMethod
from jaxplain.models.targets.target import Outputs
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.logit_cache import LogitCache, alone
from jaxplain.runtime.logit_requests import RemovalContext
from jaxplain.runtime.outputs import by_shape, by_width


def score_parts(
    engine: Engine,
    cache: LogitCache,
    texts: Sequence[Encoded],
    outputs: Sequence[Outputs],
    methods: Mapping[str, BoundMethod],
    groups: Sequence[Sequence[str]] = (),
    on_progress: Callable[[float], None] | None = None,
    known: list[Float[np.ndarray, " K"]] | None = None,
) -> Scored:
    """For each text: its K log-probabilities as `logits`, its [K, M] outputs, and scores as [*layers, K, T].

    A decoder's log-probabilities are `known` already.
    """
    config, tokens = engine.model.config, [text.tokens for text in texts]
    searches = {key: bound for key, bound in methods.items() if isinstance(bound.method, SearchMethod)}
    others = {key: bound for key, bound in methods.items() if key not in searches}
    log_probabilities = known or [np.zeros(len(own.counted)) for own in outputs]
    classes = [own.classes if known else np.zeros_like(own.counted, np.int32) for own in outputs]
    scores: dict[str, dict[int, np.ndarray]] = {key: {} for key in others}
    diagnostics: dict[str, Any] = {}
    seconds, done = defaultdict[str, float](float), 0

    # A method that loops over changed rows shares their forward passes only among outputs that run side by side.
    if config.shares_prefixes and all(own.takes_one_pass for own in others.values()):
        shapes = by_width(tokens, outputs) if others else iter(())
    else:
        shapes = by_shape(tokens, outputs, cache.max_length, config.save_memory)
    for shares, pieces, stacked in shapes:
        found = score(PackedTexts(engine, pieces, apart=True), others, stacked, groups)
        for number, (text, window, numbers) in enumerate(shares):
            count, terms = len(numbers), min(classes[text].shape[1], stacked.counted.shape[-1])
            if not known:
                log_probabilities[text][numbers] = found.logits[number][:count]
                classes[text][numbers, :terms] = found.prediction.classes[number][:count, :terms]
            for key, result in found.results.items():
                own = result.scores[number]
                shape = *own.shape[:-2], len(classes[text]), length(tokens[text])
                whole = scores[key].setdefault(text, np.zeros(shape, own.dtype))
                whole[..., numbers[:, None], window] = own[..., :count, :]
        for key, result in found.results.items():
            owners = [share.text for share in shares]
            sums = Diagnostics(
                *(own if own is None else np.bincount(owners, own, len(texts)) for own in result[1])
            )
            diagnostics[key] = jax.tree.map(np.add, diagnostics[key], sums) if key in diagnostics else sums
            seconds[key] += found.seconds[key]
        if on_progress:
            on_progress((done := done + sum(len(own.numbers) for own in shares)) / sum(map(len, classes)))

    completed = [own._replace(classes=found) for own, found in zip(outputs, classes, strict=True)]
    results = {
        key: Diagnosed([scores[key][n] for n in range(len(texts))], diagnostics[key]) for key in others
    }
    for key, bound in searches.items():
        contexts = [
            RemovalContext(config=config, row=alone(text.tokens), outputs=own, rewritten=text.rewritten)
            for text, own in zip(texts, completed, strict=True)
        ]
        start = engine.clock()
        results[key] = Diagnosed(search(bound, cache, contexts, apart=True))
        seconds[key] = engine.clock() - start
    return Scored(log_probabilities, completed, {key: results[key] for key in methods}, seconds)
