"""Metrics of how predictions fare against gold labels as tokens are removed."""

from fractions import Fraction
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxplain.errors import JaxplainError
from jaxplain.methods.options import Index, Share, Steps
from jaxplain.metrics.calling import metric
from jaxplain.metrics.registry import Curve, Measured, Options, Setting, Trial
from jaxplain.passes.arrays import Array, namespace
from jaxplain.passes.removal import Ranking, Removal, Unit, ranked
from jaxplain.passes.subject import Asking

_CORPUS: dict[str, Any] = {"needs": "labels", "per_text": False}
_TENTHS = np.arange(11)


def _predictions(trial: Trial, removed: Bool[Array, "K T"], removal: Removal) -> Asking[Int[Array, " K"]]:
    logits = yield from trial.logits_without(removed, removal)
    return logits.argmax(-1) if logits.shape[-1] > 1 else (logits[:, 0] > 0).astype(int)


def _top_share(ranking: Ranking, share: float) -> Int[Array, " 1"]:
    """ceil(share · M) in integers, since 0.14 × 50 is over 7 in floats."""
    exact = Fraction(share).limit_denominator(10_000)
    return -(-exact.numerator * ranking.size[None] // exact.denominator)


def _tallies(trial: Trial, predictions: Int[Array, " K"]) -> Float[Array, " K*2*C"]:
    """For each prediction and class: hits, and the count of predicted plus gold."""
    classes = trial.xp.arange(max(len(trial.config.labels), 2))
    predicted, gold = 1.0 * (predictions[:, None] == classes), 1.0 * (trial.gold == classes)
    return trial.xp.stack([predicted * gold, predicted + gold], 1).ravel()


def _score(tallies: Float[Array, "... 2*C"], kind: str = "macro_f1") -> Float[Array, " ..."]:
    xp = namespace(tallies)
    hits, sizes = xp.split(tallies, 2, -1)
    if kind == "accuracy":
        return hits.sum(-1)
    # As in scikit-learn, a class that is neither gold nor predicted is left out.
    return (2 * hits / xp.where(sizes > 0, sizes, 1)).sum(-1) / xp.maximum((sizes > 0).sum(-1), 1)


@metric(higher_is_better=True, summary=lambda means, _: _score(means), **_CORPUS)
def keep_top_k_f1(
    trial: Trial, *, k: Share = 0.2, removal: Removal = "mask", unit: Unit = "token"
) -> Asking[Measured]:
    """Macro F1 against the gold labels when only the top share k is kept."""
    ranking = ranked(trial.row, trial.scores, unit)
    predictions = yield from _predictions(trial, ranking.all_but_top(_top_share(ranking, k)), removal)
    return Measured(_tallies(trial, predictions), ranking.size > 0)


def _drop(means: Float[Array, "... K"], options: Options) -> Float[Array, " ..."]:
    before, after = namespace(means).split(means, 2, -1)
    return _score(before, options["metric"]) - _score(after, options["metric"])


@metric(higher_is_better=True, summary=_drop, **_CORPUS)
def accuracy_drop(
    trial: Trial,
    *,
    k: Share = 0.2,
    removal: Removal = "mask",
    unit: Unit = "token",
    metric: Literal["accuracy", "macro_f1"] = "accuracy",
) -> Asking[Measured]:
    """Accuracy, or macro F1, on the intact texts minus that with the top share k removed."""
    ranking = ranked(trial.row, trial.scores, unit)
    removed = ranking.top(np.arange(2) * _top_share(ranking, k))
    return Measured(_tallies(trial, (yield from _predictions(trial, removed, removal))), ranking.size > 0)


@metric(
    higher_is_better=False,
    curve=lambda o: Curve(np.arange(1, o["steps"] + 1), f"{o['unit']}s removed", "accuracy"),
    setting=lambda options: Setting("last" if options["last_class"] else "target"),
    **_CORPUS,
)
def deletion_curve(
    trial: Trial,
    *,
    steps: Steps = 10,
    removal: Removal = "pad",
    unit: Unit = "token",
    min_length: Index = 10,
    include_special: bool = False,
    last_class: bool = False,
) -> Asking[Measured]:
    """The mean accuracy on correctly classified texts as the top 1, 2, ... tokens are removed.

    Wu and Ong's code has `include_special=True` and, in an evaluation, explains the `last_class`.
    """
    if include_special and unit == "word":
        raise JaxplainError("Special tokens are no words. Leave out include_special or unit=word.")
    row = trial.row
    ranking = ranked(row, trial.scores, unit, among=row.real if include_special else None)
    long_enough = (row.real.sum() >= min_length) & (ranking.size > 0)
    removed = ranking.top(trial.xp.arange(steps + 1)) & long_enough
    right = (yield from _predictions(trial, removed, removal)) == trial.gold
    return Measured(1.0 * right[1:], right[0] & long_enough)


def _game(trial: Trial, hides_top: bool, removal: Removal, unit: Unit) -> Asking[Measured]:
    ranking = ranked(trial.row, trial.scores, unit)
    counts = (_TENTHS * ranking.size + 5) // 10
    removed = ranking.top(counts) if hides_top else ranking.all_but_top(counts)
    return Measured(
        1.0 * ((yield from _predictions(trial, removed, removal)) == trial.gold), ranking.size > 0
    )


def _game_facts(x_label: str) -> dict[str, Any]:
    return _CORPUS | {
        "summary": lambda means, _: namespace(means).trapezoid(means, dx=0.1),
        "curve": lambda _: Curve(_TENTHS / 10, x_label, "accuracy"),
        "random_orders": 20,
    }


@metric(higher_is_better=False, **_game_facts("share hidden"))
def hiding_game(trial: Trial, *, removal: Removal = "hide", unit: Unit = "token") -> Asking[Measured]:
    """The area under accuracy as the top 0%, 10%, ..., 100% are hidden."""
    return _game(trial, True, removal, unit)


@metric(higher_is_better=True, **_game_facts("share revealed"))
def revealing_game(trial: Trial, *, removal: Removal = "hide", unit: Unit = "token") -> Asking[Measured]:
    """The area under accuracy as only the top 0%, 10%, ..., 100% are visible."""
    return _game(trial, False, removal, unit)
