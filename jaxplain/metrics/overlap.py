"""How far the classes' most important tokens are the same ones."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxplain.methods.options import Count
from jaxplain.metrics.calling import metric
from jaxplain.metrics.registry import Curve, Measured, Options, Trial
from jaxplain.passes.subject import Asking


def _overlaps(
    weights: Float[np.ndarray, " ids*C"], classes: int, sizes: np.ndarray
) -> Float[np.ndarray, " K"]:
    by_class = weights.reshape(-1, classes)
    by_class = by_class[by_class.any(-1)].T
    # A token with no weight in a class is not on that class's list.
    places = np.where(
        by_class != 0, np.argsort(np.argsort(np.where(by_class != 0, -by_class, np.inf), stable=True)), np.inf
    )
    listed: Bool[np.ndarray, "K C ids"] = places < sizes[:, None, None]
    lists = listed.sum(1)
    return (lists * (lists - 1)).sum(-1) / (sizes * classes * (classes - 1))


def _at(weights: Float[np.ndarray, "... ids*C"], options: Options, sizes: np.ndarray) -> np.ndarray:
    return np.apply_along_axis(_overlaps, -1, weights, options["classes"], sizes)


def _sizes(options: Options) -> np.ndarray:
    return np.arange(1, options["k"] + 1)


@metric(
    higher_is_better=False,
    needs="rarity",
    per_text=False,
    summary=lambda weights, options: _at(weights, options, _sizes(options)[-1:])[..., 0],
    curve=lambda options: Curve(_sizes(options), "k", "share of tokens in common"),
    curve_of=lambda weights, options: _at(weights, options, _sizes(options)),
)
def token_overlap(trial: Trial, *, k: Count = 50, corpus: Any = None) -> Asking[Measured]:
    """The share of the k weightiest tokens that two classes have in common. A token's weight is its rarity times
    its total score in the texts predicted as that class.
    """
    assert trial.rarity is not None
    candidates = trial.row.candidates
    ids, classes = trial.row.require("input_ids")[candidates], len(trial.config.labels)
    group = (yield from trial.intact_logits()).argmax() if trial.gold is None else trial.gold
    return Measured(trial.rarity[ids] * trial.scores[candidates], candidates.any(), ids * classes + group)
