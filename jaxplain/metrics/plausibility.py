"""Agreement with human rationales, as ERASER scores it. Positions are the words of the first text."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxplain.errors import JaxplainError
from jaxplain.methods.options import Count
from jaxplain.metrics.calling import measure_batch, metric
from jaxplain.metrics.registry import Measured, Metric, Options, Trial
from jaxplain.models.batch import Batch, as_array, is_traced, read_batch, token_shape
from jaxplain.models.row import Row
from jaxplain.models.transformer import Transformer
from jaxplain.passes.arrays import Array, namespace, sums_by
from jaxplain.passes.removal import ranked

Average = Literal["macro", "micro"]


def _own_words(row: Row) -> Int[Array, " T"]:
    return namespace(*row).where(row.real & (row.require("sequence_ids") == 0), row.require("word_ids"), -1)


def _runs(marked: Bool[Array, " T"]) -> Int[Array, "T 2"]:
    """The half-open stretches of marked places, followed by empty ones."""
    xp = namespace(marked)
    places, edges = xp.arange(len(marked) + 1), xp.diff(marked.astype(int), prepend=0, append=0)
    starts, ends = (xp.sort(xp.where(edges == sign, places, len(marked)))[:-1] for sign in (1, -1))
    return xp.stack([starts, ends], -1)


def covered(spans: Int[Array, "G 2"], width: int) -> Bool[Array, " T"]:
    xp = namespace(spans)
    begun, ended = (xp.searchsorted(xp.sort(edges), xp.arange(width), side="right") for edges in spans.T)
    return begun > ended


def _with_rationales(
    metric: Metric,
    params: Transformer,
    batch: Batch,
    scores: Float[Array, "B T"],
    rationales: Any,
    **options: Any,
) -> Float[Array, ""]:
    marked, rows = as_array("rationales", rationales), read_batch(batch, None)
    if marked.shape != token_shape(batch):
        raise JaxplainError(
            f"The rationales have shape {marked.shape}. Give a 0/1 mask of {token_shape(batch)}."
        )
    is_mask = namespace(marked).isin(marked, np.arange(2)).reshape(rows.real.shape) | ~rows.real
    if not (is_traced(is_mask) or is_mask.all()):
        raise JaxplainError("The rationales hold values other than 0 and 1. Use 1 on a rationale's tokens.")
    marked = jnp.asarray(marked, bool).reshape(rows.real.shape)
    words = jax.vmap(lambda row, own: sums_by(_own_words(row), own.astype(int)) > 0)(rows, marked)
    if "k" in metric.options and options.get("k") is None:
        if is_traced(words):
            raise JaxplainError(
                "Under jit, k cannot be read from the rationales. Bind it with functools.partial."
            )
        options["k"] = usual_size(words.sum(-1).tolist())
    value = measure_batch(metric, params, batch, scores, options, rationales=jax.vmap(_runs)(words))
    return jnp.where(is_mask.all(), value, jnp.nan)


def usual_size(sizes: list[int]) -> int:
    """The rounded mean number of words in a rationale."""
    return max(1, (2 * sum(sizes) + len(sizes)) // (2 * len(sizes) or 1))


def _predicted(trial: Trial, k: int | None) -> Bool[Array, " T"]:
    """By word."""
    words = _own_words(trial.row)
    top = ranked(trial.row, trial.scores, "word", among=words >= 0).top(trial.xp.array([k]))[0]
    return sums_by(words, top.astype(int)) > 0


def _over(a: Any, b: Any) -> Any:
    return a / namespace(a, b).where(b > 0, b, 1)


def _f1(precision: Any, recall: Any) -> Any:
    return _over(2 * precision * recall, precision + recall)


def _f1_of_ratios(means: Float[Array, "... 4"], options: Options) -> Float[Array, " ..."]:
    return _f1(_over(means[..., 0], means[..., 1]), _over(means[..., 2], means[..., 3]))


_PLAUSIBILITY: dict[str, Any] = {"higher_is_better": True, "needs": "rationales", "per_text": False}


@metric(
    _with_rationales,
    summary=lambda means, o: means[..., 0] if o["average"] == "macro" else _f1_of_ratios(means, o),
    **_PLAUSIBILITY,
)
def token_f1(trial: Trial, *, k: Count | None = None, average: Average = "macro") -> Measured:
    """The F1 between the k top-scored words and the words of the human rationale.

    `rationales` is a [B, T] mask. `k` defaults to the mean number of words in a rationale.
    """
    assert trial.rationales is not None
    predicted, gold = _predicted(trial, k), covered(trial.rationales, trial.row.width)
    hits, chosen, wanted = (predicted & gold).sum(), predicted.sum(), gold.sum()
    macro = [_f1(_over(hits, chosen), _over(hits, wanted))]
    counts = macro if average == "macro" else [hits, chosen, hits, wanted]
    return Measured(1.0 * trial.xp.stack(counts), chosen + wanted > 0)


@metric(_with_rationales, summary=_f1_of_ratios, **_PLAUSIBILITY)
def iou_f1(trial: Trial, *, k: Count | None = None, average: Average = "macro") -> Measured:
    """The F1 over spans of the k top-scored words, where a hit overlaps a human span by half their union.

    `rationales` is a [B, T] mask. `k` defaults to the mean number of words in a rationale.
    """
    xp, gold = trial.xp, trial.rationales
    predicted = _runs(_predicted(trial, k))[:k]  # k words make at most k runs
    assert gold is not None
    sizes, gold_sizes = predicted[:, 1:] - predicted[:, :1], gold[:, 1] - gold[:, 0]
    shared = xp.minimum(predicted[:, 1:], gold[:, 1]) - xp.maximum(predicted[:, :1], gold[:, 0])
    hits = ((shared > 0) & (2 * shared >= sizes + gold_sizes - shared)).any(-1).sum()
    chosen, wanted = (sizes > 0).sum(), (gold_sizes > 0).sum()
    macro = [_over(hits, chosen), chosen > 0, _over(hits, wanted), wanted > 0]
    return Measured(1.0 * xp.stack(macro if average == "macro" else [hits, chosen, hits, wanted]))


def _precisions(trial: Trial) -> tuple[Float[Array, " T"], Float[Array, " T"], Bool[Array, " T"], Array]:
    """For each word, the precision with all that tie with it and with only those above; gold; the word count."""
    assert trial.rationales is not None
    xp, words = trial.xp, _own_words(trial.row)
    scores, exists = sums_by(words, trial.scores), sums_by(words, xp.ones_like(words)) > 0
    gold = covered(trial.rationales, trial.row.width) & exists

    def at_least(among: Bool[Array, " T"], side: str) -> Int[Array, " T"]:
        return xp.searchsorted(xp.sort(xp.where(among, -scores, xp.inf)), -scores, side=side)

    above = at_least(exists, "left")
    before = xp.where(above > 0, _over(at_least(gold, "left"), above), 1)
    return _over(at_least(gold, "right"), at_least(exists, "right")), before, gold, exists.sum()


@metric(_with_rationales, **_PLAUSIBILITY)
def auprc(trial: Trial) -> Measured:
    """The trapezoid area under the precision-recall curve of word scores against the human rationale."""
    precision, before, gold, _ = _precisions(trial)
    return Measured(_over((gold * (precision + before) / 2).sum(keepdims=True), gold.sum()), gold.any())


@metric(_with_rationales, **_PLAUSIBILITY)
def average_precision(trial: Trial) -> Measured:
    """The mean precision of word scores at each word of the human rationale."""
    precision, _, gold, words = _precisions(trial)
    return Measured(
        _over((gold * precision).sum(keepdims=True), gold.sum()), gold.any() & (gold.sum() < words)
    )
