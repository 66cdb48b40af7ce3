"""Metrics of how the target's probability falls as tokens are removed."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool

from jaxplain.errors import JaxplainError
from jaxplain.methods.options import Index, Share, Steps
from jaxplain.methods.search import aopc_limits
from jaxplain.metrics.calling import metric
from jaxplain.metrics.registry import Curve, Measured, Options, Setting, Trial
from jaxplain.passes.arrays import Array, log_probabilities, probabilities
from jaxplain.passes.removal import RankedSets, Removal, Unit, ranked
from jaxplain.passes.subject import Asking

Preset = Literal["attcat", "mask_lrp"]
_HIDDEN_KEYS = {"attcat": ("cls", "sep"), "mask_lrp": ("sep",)}
_SHORTEST = {None: 0, "attcat": 10, "mask_lrp": 20}
_ERASER_PERCENTS = np.array([1, 5, 10, 20, 50])


def _steps(options: Options) -> np.ndarray:
    return np.arange(not options["include_zero"], 10 if options["preset"] else 11)


def _stepwise(y_label: str, removal: Removal) -> dict[str, Any]:
    def settle(options: Options) -> Options:
        if options["preset"] and options["unit"] == "word":
            raise JaxplainError("The presets remove tokens. Leave out the preset or unit=word.")
        preset = options["preset"]
        return {"removal": "pad" if preset == "mask_lrp" else removal, "min_length": _SHORTEST[preset]}

    return {
        "settle": settle,
        "curve": lambda options: Curve(_steps(options) / _steps(options)[-1], "share removed", y_label),
        "setting": lambda o: Setting("gold", _HIDDEN_KEYS[o["preset"]], True) if o["preset"] else Setting(),
    }


def _before_and_after(trial: Trial, options: Options) -> Asking[tuple[Array, Array, Array, Bool[Array, ""]]]:
    """The logits of the intact text and at each step, the target, and whether the text counts."""
    row, xp, steps = trial.row, trial.xp, _steps(options)
    length = row.real.sum()
    if options["preset"]:
        trial = replace(trial, row=row._replace(token_type_ids=0 * row.token_type_ids, key_mask=row.real))
        # The authors' code never reaches the lowest of all positions.
        reached = ranked(row, trial.scores, "token", among=row.real).places < length - 1
        ranking = ranked(row, trial.scores, "token", among=row.candidates & reached)
        counts = (2 * steps * length + 9) // 18
    else:
        ranking = ranked(row, trial.scores, options["unit"])
        counts = -(-steps * ranking.size // 10)
    intact = yield from trial.intact_logits()
    target = trial.explained_class(intact)
    counted = row.candidates.any() & (length >= options["min_length"])
    if options["min_probability"]:
        counted &= probabilities(intact, trial.config)[target] >= options["min_probability"]
    if options["skip_class"] is not None:
        counted &= target != options["skip_class"]
    changed = yield from trial.logits_without(ranking.top(xp.asarray(counts)) & counted, options["removal"])
    return intact, changed, target, counted


@metric(higher_is_better=True, **_stepwise("fall in probability", "delete"))
def aopc(
    trial: Trial,
    *,
    removal: Removal | None = None,
    unit: Unit = "token",
    preset: Preset | None = None,
    include_zero: bool = False,
    min_length: Index | None = None,
    min_probability: Share = 0.0,
    skip_class: Index | None = None,
) -> Asking[Measured]:
    """The mean fall in the target's probability as the top 10%, 20%, ..., 100% are removed. A preset follows
    that paper's code, which scores the gold class in nine steps.

    `removal` defaults to "delete", and to "pad" for the mask_lrp preset.
    """
    intact, changed, _, counted = yield from _before_and_after(trial, locals())
    falls = trial.fall_between(intact, changed)
    return Measured(abs(falls) if preset == "attcat" else falls, counted)


@metric(higher_is_better=False, **_stepwise("log ratio of probabilities", "pad"))
def log_odds(
    trial: Trial,
    *,
    removal: Removal | None = None,
    unit: Unit = "token",
    preset: Preset | None = None,
    include_zero: bool = False,
    min_length: Index | None = None,
    min_probability: Share = 0.0,
    skip_class: Index | None = None,
) -> Asking[Measured]:
    """The mean of ln(P after / P before) for the target as the top 10%, 20%, ..., 100% are removed. A preset
    follows that paper's code, which scores the gold class in nine steps.

    `removal` defaults to "pad".
    """
    if trial.config.task == "regression":
        raise JaxplainError("log_odds needs probabilities, and a regression model has none. Use aopc.")
    intact, changed, target, counted = yield from _before_and_after(trial, locals())
    change = log_probabilities(changed, trial.config) - log_probabilities(intact, trial.config)
    return Measured(change[:, target], counted)


def _settle_ordered(options: Options) -> Options:
    if options["preset"] and options["normalize"]:
        raise JaxplainError(
            "The limits of normalize are those of the full order. Leave out it or the preset."
        )
    return {"removal": "delete" if options["preset"] else "mask"}


def _eraser_curve(label: str, options: Options) -> Curve | None:
    return Curve(_ERASER_PERCENTS / 100, label, "fall in probability") if options["preset"] else None


_ORDERED: dict[str, Any] = {"settle": _settle_ordered, "on_host": lambda options: options["normalize"]}


def _area(trial: Trial, best_first: bool, options: Options) -> Asking[Measured]:
    xp, removal = trial.xp, options["removal"]
    row = trial.row
    # ERASER keeps the query, which is the second text.
    among = row.candidates & (row.require("sequence_ids") == 0) if options["preset"] else None
    ranking = ranked(row, trial.scores, options["unit"], among)
    size = ranking.size
    if options["preset"]:
        counts = xp.asarray(-(-_ERASER_PERCENTS * size // 100))
        removed = ranking.top(counts) if best_first else ranking.all_but_top(counts)
        return Measured((yield from trial.falls(removed, removal)), size > 0)
    steps = xp.arange(1, trial.row.width + 1)
    counts = xp.minimum(steps, size)
    starts = 0 * counts if best_first else size - counts
    sets = RankedSets(ranking.places, starts, starts + counts)
    area = xp.where(steps <= size, (yield from trial.falls(sets, removal)), 0).sum() / xp.maximum(size, 1)
    if options["normalize"]:
        lower, upper = yield from aopc_limits(trial, options["unit"], options["width"], removal)
        area = (area - lower) / (upper - lower) if upper > lower else 0 * area
    return Measured(xp.reshape(area, 1), size > 0)


@metric(higher_is_better=True, curve=partial(_eraser_curve, "share removed"), **_ORDERED)
def comprehensiveness(
    trial: Trial,
    *,
    removal: Removal | None = None,
    unit: Unit = "word",
    preset: Literal["eraser"] | None = None,
    normalize: bool = False,
    width: Steps = 5,
) -> Asking[Measured]:
    """The mean fall in the target's probability as words are removed one by one, the best first. ERASER's
    preset removes the first text's top 1, 5, 10, 20 and 50%.
    Normalised, 0 and 1 are the least and greatest over all orders.

    `normalize=True` runs on the host. Its limits are exact up to 10 units, and else from a beam of this `width`.
    """
    return _area(trial, True, locals())


@metric(higher_is_better=False, curve=partial(_eraser_curve, "share kept"), **_ORDERED)
def sufficiency(
    trial: Trial,
    *,
    removal: Removal | None = None,
    unit: Unit = "word",
    preset: Literal["eraser"] | None = None,
    normalize: bool = False,
    width: Steps = 5,
) -> Asking[Measured]:
    """The mean fall in the target's probability as words are removed one by one, the worst first. ERASER's
    preset keeps the first text's top 1, 5, 10, 20 and 50%.
    Normalised, 0 and 1 are the least and greatest over all orders.

    `normalize=True` runs on the host. Its limits are exact up to 10 units, and else from a beam of this `width`.
    """
    return _area(trial, False, locals())
