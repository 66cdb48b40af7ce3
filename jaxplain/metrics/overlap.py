"""How far the classes' most important tokens are the same ones."""

from itertools import combinations
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxplain.methods.options import Count
from jaxplain.metrics.calling import metric
from jaxplain.metrics.registry import Curve, Measured, Options, Trial
from jaxplain.passes.subject import Asking


def top_tokens(weights: Float[np.ndarray, " ids*C"], classes: int, k: int) -> list[Int[np.ndarray, " k"]]:
    """Each class's weightiest tokens, in order. One with no weight in a class is not on its list."""
    weighed = ((np.flatnonzero(own), own) for own in weights.reshape(-1, classes).T)
    return [tokens[np.argsort(-own[tokens], stable=True)[:k]] for tokens, own in weighed]


def _overlaps(
    weights: Float[np.ndarray, " ids*C"], classes: int, sizes: np.ndarray
) -> Float[np.ndarray, " K"]:
    pairs = list(combinations(top_tokens(weights, classes, sizes.max()), 2))
    shared = [sum(len(np.intersect1d(a[:k], b[:k], assume_unique=True)) for a, b in pairs) for k in sizes]
    return np.array(shared) / (sizes * len(pairs))


def _at(weights: Float[np.ndarray, "... ids*C"], options: Options, sizes: np.ndarray) -> np.ndarray:
    return np.apply_along_axis(_overlaps, -1, weights, options["classes"], sizes)


def _sizes(options: Options) -> np.ndarray:
    return np.arange(1, options["k"] + 1)


@metric(
    higher_is_better=False,
    needs="rarity",
    per_text=False,
    share_of_lists=True,
    summary=lambda weights, options: _at(weights, options, _sizes(options)[-1:])[..., 0],
    curve=lambda options: Curve(_sizes(options), "k", "share of tokens in common"),
    curve_of=lambda weights, options: _at(weights, options, _sizes(options)),
)
def token_overlap(trial: Trial, *, k: Count = 50, corpus: str | Any = None) -> Asking[Measured]:
    """The share of the k weightiest tokens that two classes have in common. A token's weight is its rarity times
    its total score in the texts predicted as that class.
    """
    assert trial.rarity is not None
    candidates = trial.row.candidates
    ids, classes = trial.row.require("input_ids")[candidates], len(trial.config.labels)
    group = (yield from trial.intact_logits()).argmax() if trial.gold is None else trial.gold
    return Measured(trial.rarity[ids] * trial.scores[candidates], candidates.any(), ids * classes + group)
