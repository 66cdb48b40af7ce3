"""Texts past the model's limit, through overlapping windows.

A classifier's logits are the mean over the windows, all of which explain one class; a token's score is the
mean over the windows that hold it. An answer is the best span of any window, and that window is explained.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxplain.errors import JaxplainError
from jaxplain.methods.registry import Call
from jaxplain.models.running import NEVER
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.scoring import Scored, Targets, classifier_logits, score, select
from jaxplain.text.encoding import Tokens, length, take

Window = Int[np.ndarray, " n"]  # places in the whole text


def windows_of(tokens: Tokens, max_length: int) -> list[Window]:
    """Each holds the special tokens, the shorter text of a pair, and a stretch of the longer."""
    everything = np.arange(length(tokens))
    if len(everything) <= max_length:
        return [everything]
    sequences = tokens["sequence_ids"]
    slides = sequences == int((sequences == 1).sum() >= (sequences == 0).sum())
    sliding, fixed = everything[slides], everything[~slides]
    room = max_length - len(fixed)
    last = len(sliding) - room
    starts = [*range(0, last, room - room // 4), last]
    return [np.sort(np.concatenate([fixed, sliding[start : start + room]])) for start in starts]


def _split(texts: Sequence[Tokens], windows: Sequence[Sequence[Window]]) -> tuple[list[Tokens], np.ndarray]:
    """All windows in one list, and the text of each."""
    pieces = [take(text, window) for text, own in zip(texts, windows, strict=True) for window in own]
    return pieces, np.repeat(np.arange(len(texts)), [len(own) for own in windows])


def windowed_logits(engine: Engine, texts: Sequence[Tokens], max_length: int) -> Float[np.ndarray, "texts C"]:
    if all(length(text) <= max_length for text in texts):
        return classifier_logits(engine, texts)
    pieces, owners = _split(texts, [windows_of(text, max_length) for text in texts])
    logits = classifier_logits(engine, pieces)
    totals = np.add.reduceat(logits, np.searchsorted(owners, np.arange(len(texts))))
    return totals / np.bincount(owners)[:, None].astype(logits.dtype)


def windowed_scores(
    engine: Engine, texts: Sequence[Tokens], calls: Mapping[str, Call], targets: Targets, max_length: int
) -> list[Scored]:
    if all(length(text) <= max_length for text in texts):
        return score(engine, texts, calls, targets) if texts else []
    windows = [windows_of(text, max_length) for text in texts]
    if engine.model.config.answers_questions:
        windows, targets = _answer_windows(engine, texts, windows, targets)
    elif targets is None:
        targets = windowed_logits(engine, texts, max_length).argmax(-1).astype(np.int32)
    pieces, owners = _split(texts, windows)
    parts = iter(score(engine, pieces, calls, select(targets, owners.tolist())))
    return [
        _merged(length(text), own, [next(parts) for _ in own])
        for text, own in zip(texts, windows, strict=True)
    ]


def _answer_windows(
    engine: Engine, texts: Sequence[Tokens], windows: list[list[Window]], targets: Targets
) -> tuple[list[list[Window]], Targets]:
    """For each text, the one window to explain, and the target's places in it."""
    predictions = iter(score(engine, _split(texts, windows)[0], {}, None))
    chosen, spans = [], []
    for text, own in enumerate(windows):
        options = [(window, next(predictions)) for window in own]
        if isinstance(targets, np.ndarray):
            options = [(window, part) for window, part in options if np.isin(targets[text], window).all()]
            if not options:
                raise JaxplainError(
                    f"No window holds both ends of the target {targets[text]}. Give a shorter span."
                )

        def merit(
            option: tuple[Window, Scored], sequences: np.ndarray = texts[text]["sequence_ids"]
        ) -> tuple:
            window, part = option
            is_answer = sequences[window[part.prediction[0]]] == 1
            return is_answer, part.logits[[0, 1], part.prediction].sum()

        window, part = max(options, key=merit)
        chosen.append([window])
        spans.append(
            np.searchsorted(window, targets[text]) if isinstance(targets, np.ndarray) else part.prediction
        )
    return chosen, np.array(spans, np.int32)


def _merged(size: int, windows: Sequence[Window], parts: Sequence[Scored]) -> Scored:
    covering = np.bincount(np.concatenate(windows), minlength=size)

    def by_token(values: Sequence[np.ndarray], elsewhere: float = 0) -> np.ndarray:
        total = np.zeros((*values[0].shape[:-1], size), values[0].dtype)
        for window, own in zip(windows, values, strict=True):
            total[..., window] += own
        return np.where(covering, total / np.maximum(covering, 1), elsewhere).astype(total.dtype)

    first = parts[0]
    if first.prediction.ndim:
        logits, prediction = by_token([first.logits], NEVER), windows[0][first.prediction]
    else:
        logits = np.mean([part.logits for part in parts], 0)
        prediction = np.asarray(logits.argmax())
    reports = {
        key: {name: float(np.mean([part.reports[key][name] for part in parts])) for name in own}
        for key, own in first.reports.items()
    }
    scores = {key: by_token([part.scores[key] for part in parts]) for key in first.scores}
    for key, report in reports.items():
        if len(parts) > 1 and "sums_to" in report:
            # Logits are averaged over all windows, and a score only over those that hold its token.
            report |= {
                "completeness_error": abs(float(scores[key].sum()) - report["sums_to"]),
                "windows": len(parts),
            }
    return Scored(logits, prediction, scores, reports)
