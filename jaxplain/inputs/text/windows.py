"""Overlapping windows on a text that is past the model's limit."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxplain.inputs.text.tokens import Tokens, length, take

Window = Int[np.ndarray, " n"]  # places in the whole text


def fits(tokens: Tokens, max_length: int) -> bool:
    has_sides = "side_ids" in tokens or "decoder_mask" in tokens  # each of which is known to fit
    return length(tokens) <= max_length or has_sides


def windows_of(tokens: Tokens, max_length: int) -> list[Window]:
    """Each holds the special tokens, the shorter text of a pair, and a stretch of the longer."""
    everything = np.arange(length(tokens))
    if fits(tokens, max_length):
        return [everything]
    sequences = tokens["sequence_ids"]
    slides = sequences == int((sequences == 1).sum() >= (sequences == 0).sum())
    sliding, fixed = everything[slides], everything[~slides]
    room = max_length - len(fixed)
    last = len(sliding) - room
    starts = [*range(0, last, room - room // 4), last]
    return [np.sort(np.concatenate([fixed, sliding[start : start + room]])) for start in starts]


def window_starts(windows: Sequence[Sequence[Window]]) -> Int[np.ndarray, " texts"]:
    """Where each text's windows begin, in one list of all."""
    return np.cumsum([0, *map(len, windows[:-1])])


def mean_by_text(values: Float[np.ndarray, "windows ..."], windows: Sequence[Sequence[Window]]) -> np.ndarray:
    counts = np.array([len(own) for own in windows], values.dtype)
    return (np.add.reduceat(values, window_starts(windows)).T / counts).T


def pieces(texts: Sequence[Tokens], windows: Sequence[Sequence[Window]]) -> list[Tokens]:
    return [take(text, window) for text, own in zip(texts, windows, strict=True) for window in own]
