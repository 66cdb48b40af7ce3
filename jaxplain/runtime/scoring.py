"""Predictions and scores for tokenised texts that fit the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from jaxplain.methods.calling import call_padded, check_searchable, explain_row
from jaxplain.methods.registry import Call
from jaxplain.models.row import Row
from jaxplain.models.transformer import Transformer
from jaxplain.passes.subject import Subject
from jaxplain.passes.target import Target
from jaxplain.passes.target_function import LogitFunction
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.oracle import Oracle, alone
from jaxplain.runtime.packing import one_a_row
from jaxplain.text.encoding import Tokens, length, stack, take

# For each text a class or [start, end]; or one function for all; or None, for the prediction.
Targets = Int[np.ndarray, "texts ..."] | LogitFunction | None


@dataclass
class Scored:
    logits: Float[np.ndarray, "..."]  # [C], or [2, N] for question answering
    prediction: Int[np.ndarray, "..."]  # a class, or [start, end]
    scores: dict[str, Float[np.ndarray, "*layers N"]] = field(default_factory=dict)
    reports: dict[str, dict[str, float]] = field(default_factory=dict)


def select(targets: Targets, texts: Sequence[int]) -> Targets:
    return targets[list(texts)] if isinstance(targets, np.ndarray) else targets


def _explain_step(
    model: Transformer, row: Row, index: Array | None, arguments: tuple[Target, list[Call]], at_once: int
) -> tuple[Any, Any]:
    target, calls = arguments
    spans = model.config.answers_questions
    # Outside, a position counts from its text's start; inside, from the row's.
    starts = row.membership.argmax(-1, keepdims=True) if spans else 0
    result = explain_row(
        model, row, target if index is None else replace(target, index=index + starts), calls, at_once
    )
    by_token, by_text = (result.logits.T, None) if spans else (None, result.logits)
    return (by_token, result.scores), (by_text, result.prediction - starts, result.reports)


def score(
    engine: Engine, texts: Sequence[Tokens], calls: Mapping[str, Call], targets: Targets
) -> list[Scored]:
    compiled = {key: call for key, call in calls.items() if call.compiled}
    groups = [
        (packs, {k: call for k, call in compiled.items() if call.packs == packs}) for packs in (True, False)
    ]
    results: list[Scored] = []
    for packs, group in [(packs, group) for packs, group in groups if group] or [(True, {})]:
        question = Target(function=targets if callable(targets) else None, best_span=True)
        index = targets if isinstance(targets, np.ndarray) else None
        variants = max((call.variants for call in group.values()), default=1)
        outputs = engine.run(_explain_step, texts, index, (question, list(group.values())), packs, variants)
        if not results:
            results = [Scored(span[0] if own[0] is None else own[0], own[1]) for span, own in outputs]
        for result, ((_, scores), (*_, reports)) in zip(results, outputs, strict=True):
            result.scores |= zip(group, scores, strict=True)
            result.reports |= zip(group, reports, strict=True)
        # The prediction is chosen once, and later groups explain that same one.
        targets = (
            np.array([result.prediction for result in results], np.int32) if targets is None else targets
        )
    for key in calls.keys() - compiled.keys():
        run = _search if calls[key].method.searches else _score_padded
        for text, scores in run(engine, texts, calls[key], targets).items():
            results[text].scores[key] = scores
    return [replace(result, scores={key: result.scores[key] for key in calls}) for result in results]


def _search(engine: Engine, texts: Sequence[Tokens], call: Call, targets: Targets) -> dict[int, np.ndarray]:
    config = engine.model.config
    check_searchable(call, config, targets)
    assert isinstance(targets, np.ndarray)
    searches = [
        call.method.formula(Subject(config=config, row=alone(text), target=target), **call.options)
        for text, target in zip(texts, targets, strict=True)
    ]
    found = Oracle(engine.model, partial(classifier_logits, engine)).answer_all(searches)
    return {text: scores.astype(config.float_type) for text, scores in enumerate(found)}


def _score_padded(
    engine: Engine, texts: Sequence[Tokens], call: Call, targets: Targets
) -> dict[int, np.ndarray]:
    model = engine.model
    scores: dict[int, np.ndarray] = {}
    for shelf in one_a_row([length(text) for text in texts]):
        size = max(1, engine.batch_tokens // shelf.width)
        for first in range(0, len(shelf.rows), size):
            members = [text for (text,) in shelf.rows[first : first + size]]
            # Repeats round a batch up to a power of two, which bounds its shapes.
            count = min(size, 1 << (len(members) - 1).bit_length())
            filled = np.resize(members, count).tolist()
            batch = stack([texts[text] for text in filled], shelf.width, model.config.special_id("pad"))
            rows = np.asarray(call_padded(call, model, batch, select(targets, filled)))
            scores |= {
                text: row[..., : length(texts[text])] for text, row in zip(members, rows, strict=False)
            }
    return scores


def _logits_step(model: Transformer, row: Row, *_: Any) -> tuple[None, Array]:
    return None, model(row)


def classifier_logits(engine: Engine, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts C"]:
    """A hidden token affects nothing unless the head reads it, so it is dropped; the rest keep their positions."""
    config, visible = engine.model.config, []
    for text in texts:
        needed = {name: text[name] for name in ("input_ids", "token_type_ids")}
        if "key_mask" in text and not (kept := text["key_mask"].astype(bool)).all():
            readable = np.flatnonzero(text["input_ids"] != config.readout_skips)
            kept[readable[-1] if config.is_decoder and readable.size else 0] = True
            needed = take(needed | {"key_mask": text["key_mask"], "positions": np.arange(len(kept))}, kept)
        visible.append(needed)
    return np.array([logits for _, logits in engine.run(_logits_step, visible)])
