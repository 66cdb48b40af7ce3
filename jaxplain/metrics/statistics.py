"""From what each text gave to a mean, its interval, and a test between two methods."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxplain.metrics.metric import BoundMetric
from jaxplain.results.report import SIGNIFICANCE

RESAMPLES = 2000
_RESAMPLES_A_TEST = 100  # the least p is 2 / resamples, which Holm's correction then leaves under 0.02
_DRAWS_AT_ONCE = 1 << 21  # bounds the memory of resampling
Statistic = Callable[[Float[np.ndarray, "R n"]], np.ndarray]  # of weights over the texts, which sum to 1


class Observations:
    """One method's statistics under one metric, a row for each text that counts."""

    def __init__(self, metric: BoundMetric) -> None:
        self.metric = metric
        self.texts: list[int] = []
        self._values: list[np.ndarray] = []
        self.columns: list[np.ndarray] = []

    def add(self, text: int, statistics: Any, columns: Any = None) -> None:
        self.texts.append(text)
        self._values.append(np.asarray(statistics, float))
        if columns is not None:
            self.columns.append(np.asarray(columns, int))

    def table(self) -> Any:
        if not self.columns:
            return np.array(self._values)
        from scipy.sparse import csr_array  # late, since it slows every command's start

        rows = np.repeat(np.arange(len(self.texts)), list(map(len, self._values)))
        # Tokens that were never seen are left out, and each of the others keeps a column for every class.
        seen, count = self.token_ids(), len(self.metric.config.labels)
        tokens, classes = np.divmod(np.concatenate(self.columns), count)
        columns = np.searchsorted(seen, tokens) * count + classes
        return csr_array(
            (np.concatenate(self._values), (rows, columns)), (len(self.texts), len(seen) * count)
        )

    def token_ids(self) -> Int[np.ndarray, " ids"]:
        """For a sparse table, the tokens that have columns."""
        return np.unique(np.concatenate(self.columns) // len(self.metric.config.labels))

    def means(self) -> Float[np.ndarray, " K"]:
        return self.table().mean(0)


def resamples_for(tests: int) -> int:
    """Enough for each of so many tests to pass when they are corrected together."""
    return max(RESAMPLES, _RESAMPLES_A_TEST * tests)


def _blocks(size: int, resamples: int) -> list[int]:
    block = max(1, min(100, _DRAWS_AT_ONCE // size))
    return [min(block, resamples - first) for first in range(0, resamples, block)]


def _bootstrap(statistic: Statistic, size: int, seed: int, resamples: int) -> Float[np.ndarray, " resamples"]:
    generator, results = np.random.default_rng(seed), []
    for count in _blocks(size, resamples):
        draws: Int[np.ndarray, "R n"] = generator.integers(size, size=(count, size))
        results.append(statistic(np.array([np.bincount(own, minlength=size) for own in draws]) / size))
    return np.concatenate(results)


def _kept(size: int) -> int:
    return max(1, size * 4 // 5)


def _subsampled(
    statistic: Statistic, size: int, seed: int, resamples: int
) -> Float[np.ndarray, " resamples"]:
    """With a fifth of the texts left out."""
    generator, weights = np.random.default_rng(seed), (np.arange(size) < _kept(size)) / _kept(size)
    return np.concatenate(
        [
            statistic(generator.permuted(np.tile(weights, (count, 1)), axis=1))
            for count in _blocks(size, resamples)
        ]
    )


def _jackknife(statistic: Statistic, size: int, seed: int, resamples: int) -> Float[np.ndarray, " resamples"]:
    """The subsamples' spread, scaled to a whole sample's, around the observed value."""
    values, kept = _subsampled(statistic, size, seed, resamples), _kept(size)
    spread = (values - np.median(values)) * np.sqrt(kept / max(1, size - kept))
    return statistic(np.full((1, size), 1 / size)) + spread


def _resampled(
    metric: BoundMetric, statistic: Statistic, size: int, seed: int, resamples: int
) -> Float[np.ndarray, " resamples"]:
    return (_jackknife if metric.resamples_by_jackknife else _bootstrap)(statistic, size, seed, resamples)


def _numbers(values: Any) -> Any:
    """As JSON, where what is undefined is None."""
    return np.where(np.isfinite(values), np.asarray(values, object), np.array(None)).tolist()


def _interval(values: np.ndarray, size: int) -> list[float | None]:
    return _numbers(np.percentile(values, [2.5, 97.5])) if size > 1 else [None, None]


def summarise(observations: Observations, seed: int) -> dict[str, Any]:
    metric, size = observations.metric, len(observations.texts)
    if not size:
        return {"mean": None, "ci95": [None, None], "n": 0}
    table = observations.table()
    resampled = _resampled(metric, lambda weights: metric.summary(weights @ table), size, seed, RESAMPLES)
    if metric.resamples_by_jackknife:
        resampled = resampled.clip(0, 1)
    result = {"mean": _numbers(metric.summary(table.mean(0))), "ci95": _interval(resampled, size), "n": size}
    if curve := metric.curve():
        result["curve"] = {"x": curve.x.tolist(), "y": _numbers(metric.curve_of(table.mean(0)))}
        if size > 1 and not metric.resamples_by_jackknife:
            curves = _bootstrap(lambda weights: metric.curve_of(weights @ table), size, seed, RESAMPLES)
            result["curve"]["ci95"] = _numbers(np.percentile(curves, [2.5, 97.5], axis=0))
    return result | (metric.details(table.mean(0), observations.token_ids()) if observations.columns else {})


def text_values(observations: Observations, texts: int) -> list[float | None]:
    """In the order of the input, with None for a text that does not count."""
    values = np.full(texts, np.nan)
    if observations.texts:
        values[observations.texts] = observations.metric.summary(observations.table())
    return _numbers(values)


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected for their number (Holm 1979)."""
    order, corrected = np.argsort(p_values, stable=True), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()


def paired_test(leader: Observations, runner_up: Observations, seed: int, among: int = 1) -> dict[str, Any]:
    """The leader's value minus the other's, on the texts that count for both, with a two-sided test.

    It is one `among` so many, and is not yet corrected for them.
    """
    shared, *places = np.intersect1d(leader.texts, runner_up.texts, return_indices=True)
    if (size := len(shared)) == 0:
        return {"difference": None, "ci95": [None, None], "p_value": None, "significant": False}
    metric, first, second = leader.metric, leader.table()[places[0]], runner_up.table()[places[1]]

    def difference(weights: Float[np.ndarray, "R n"]) -> Float[np.ndarray, " R"]:
        return metric.summary(weights @ first) - metric.summary(weights @ second)

    resampled = _resampled(metric, difference, size, seed, resamples_for(among))
    # If all n texts point one way, so does every resample; but chance alone does that once in 2^(n-1).
    tail = max((1 + min((resampled <= 0).sum(), (resampled >= 0).sum())) / (1 + len(resampled)), 0.5**size)
    observed = float(difference(np.full((1, size), 1 / size))[0])
    if metric.resamples_by_jackknife:
        # A count moves in steps. Centred on the observed one, subsamples that all lack it would seem to show it.
        tail = max(tail, (observed * _subsampled(difference, size, seed, resamples_for(among)) <= 0).mean())
    p_value = min(1.0, 2 * float(tail))
    return {
        "difference": _numbers(observed),
        "ci95": _interval(resampled, size),
        "p_value": p_value,
        "significant": p_value < SIGNIFICANCE and (observed > 0) == metric.higher_is_better,
    }
