"""Texts with different numbers of outputs and of terms, brought to a few shapes and within the model's length."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxplain.basics.arrays import entry
from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.text.tokens import Tokens, length, take
from jaxplain.inputs.text.windows import Window, fits, pieces, windows_of
from jaxplain.models.targets.target import NO_TERM, Outputs, Reserved
from jaxplain.runtime.batching import outputs_at_once
from jaxplain.runtime.engine import Engine, Work
from jaxplain.runtime.packing import padded_width
from jaxplain.runtime.steps import token_logits_step

FEWEST_TERMS = 32  # of an output that has more than one
_FEW_TERMS, _TERMS_AT_ONCE = 64, 4096
_SHORT_WINDOW = 256
_RESERVED_OUTPUTS, _RESERVED_TERMS = 64, 512


class Share(NamedTuple):
    """Some outputs of one text, which run together in one of its windows."""

    text: int
    window: Window
    numbers: Int[np.ndarray, " k"]


def _padded(outputs: Outputs, shape: Sequence[int]) -> Outputs:
    """Filled up with terms that count for nothing."""

    def grown(x: np.ndarray | None, fill: int) -> np.ndarray | None:
        if x is None:
            return None
        padding = [(0, size - own) for size, own in zip(shape, x.shape, strict=True)]
        return np.pad(x.astype(np.int32), padding, constant_values=fill)

    return Outputs(*map(grown, outputs, (0, NO_TERM, 0)))


def stacked_terms(terms: Sequence[Outputs]) -> Outputs:
    """From each output's [m] to [K, M]."""
    most = max(own.counted.size for own in terms)
    return jax.tree.map(lambda *each: np.stack(each), *(_padded(own, [most]) for own in terms))


def _windows(text: Tokens, max_length: int) -> list[Window]:
    """A tagger misses what lies far into a window, so one text that does not fit gets short ones."""
    is_alone = not fits(text, max_length) and 1 not in text["sequence_ids"]
    return windows_of(text, min(max_length, _SHORT_WINDOW) if is_alone else max_length)


def _windows_for(windows: list[Window], positions: Int[np.ndarray, "K ..."]) -> Int[np.ndarray, " K"]:
    """For each output, the window that holds all its terms and has them nearest to its middle."""

    def distance(own: np.ndarray, window: Window) -> float:
        own = own[own != NO_TERM]
        return (
            abs(np.searchsorted(window, own).mean() - len(window) / 2)
            if np.isin(own, window).all()
            else np.inf
        )

    if len(windows) == 1:
        return np.zeros(len(positions), int)
    distances = np.array(
        [[distance(own.ravel(), window) for window in windows] for own in positions[:, None]]
    )
    if not np.isfinite(distances.min(-1)).all():
        raise JaxplainError("No window holds all tokens of one output. Raise max_length.")
    return distances.argmin(-1)


def by_shape(
    texts: Sequence[Tokens], outputs: Sequence[Outputs], max_length: int, save_memory: bool = False
) -> Iterator[tuple[list[Share], list[Tokens], Outputs]]:
    """Groups whose outputs stack, with positions that count within each share's window."""
    groups = defaultdict(list)
    for number, (text, own) in enumerate(zip(texts, outputs, strict=True)):
        windows = _windows(text, max_length)
        chosen = _windows_for(windows, np.asarray(own.positions))
        most = outputs_at_once(padded_width(min(length(text), max_length)), save_memory)
        for index in np.unique(chosen):
            window = windows[index]
            for numbers, part in _of_like_size(own, np.flatnonzero(chosen == index), most):
                places = np.where(part.counted, np.searchsorted(window, np.asarray(part.positions)), NO_TERM)
                part, shape = part._replace(positions=places), _shape_for(places.shape)
                key = shape, jax.tree.structure(part), frozenset(text)
                groups[key].append((Share(number, window, numbers), take(text, window), _padded(part, shape)))
    return map(_stacked, groups.values())


def by_width(
    texts: Sequence[Tokens], outputs: Sequence[Outputs]
) -> Iterator[tuple[list[Share], list[Tokens], Outputs]]:
    """As `by_shape`, for texts that fit the model, in one shape for each width of a row."""
    groups = defaultdict(list)
    # Rows that run side by side wait for the one with the most outputs.
    for number in sorted(range(len(texts)), key=lambda number: len(outputs[number].counted)):
        text, (count, terms) = texts[number], outputs[number].counted.shape
        room = _power_of_two(max(FEWEST_TERMS, terms, min(padded_width(length(text)), _RESERVED_TERMS)))
        for numbers in np.split(np.arange(count), range(_RESERVED_OUTPUTS, count, _RESERVED_OUTPUTS)):
            part: Outputs = Reserved(*_padded(entry(outputs[number], numbers), (_RESERVED_OUTPUTS, room)))
            share = Share(number, np.arange(length(text)), numbers)
            groups[room, jax.tree.structure(part), frozenset(text)].append((share, text, part))
    return map(_stacked, groups.values())


def _stacked(members: list[tuple[Share, Tokens, Outputs]]) -> tuple[list[Share], list[Tokens], Outputs]:
    shares, stretches, parts = zip(*members, strict=True)
    return list(shares), list(stretches), jax.tree.map(lambda *each: np.stack(each), *parts)


def _of_like_size(
    outputs: Outputs, numbers: Int[np.ndarray, " k"], most: int
) -> Iterator[tuple[Int[np.ndarray, " n"], Outputs]]:
    """Each term pays for a row of logits, so a long statement must not set the size of the short ones."""
    counted = outputs.counted[numbers].reshape(len(numbers), -1)
    terms = (counted * np.arange(1, counted.shape[-1] + 1)).max(-1).tolist()
    sizes = np.array([max(_FEW_TERMS, _power_of_two(own)) for own in terms])
    for size in np.unique(sizes):
        alike, step = numbers[sizes == size], min(most, max(1, _TERMS_AT_ONCE // size))
        for some in np.split(alike, range(step, len(alike), step)):
            yield some, entry(outputs, (some, slice(size))[: outputs.counted.ndim])


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _shape_for(shape: tuple[int, ...]) -> tuple[int, ...]:
    count, *terms = shape
    terms = [1 if own == 1 else max(FEWEST_TERMS, _power_of_two(own)) for own in terms]
    return padded_width(count, least=2) if count > 1 else 1, *terms


def token_logits(engine: Engine, texts: Sequence[Tokens], max_length: int) -> list[Float[np.ndarray, "C N"]]:
    """In a long text, a token's come from the window whose middle is nearest."""
    windows = [_windows(text, max_length) for text in texts]
    found, results = iter(engine.run(Work(token_logits_step, pieces(texts, windows)))), []
    for text, own in zip(texts, windows, strict=True):
        logits = np.zeros((len(engine.model.config.labels), length(text)))
        nearest = np.full(length(text), np.inf)
        for window in own:
            distances = abs(np.arange(len(window)) - len(window) / 2)
            is_nearer = distances < nearest[window]
            logits[:, window[is_nearer]] = next(found)[:, is_nearer]
            nearest[window[is_nearer]] = distances[is_nearer]
        results.append(logits)
    return results
