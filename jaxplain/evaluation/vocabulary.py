"""The metrics that gather scores by token id, for a batch. They run on the host."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from jaxplain.errors import JaxplainError
from jaxplain.evaluation.statistics import Observations
from jaxplain.metrics.calling import read_labels, read_scores
from jaxplain.metrics.registry import Trial, all_metrics, bind
from jaxplain.metrics.word_lists import mean_by_token
from jaxplain.models.batch import Batch, read_batch
from jaxplain.models.row import Row
from jaxplain.models.running import check_model, logits
from jaxplain.models.transformer import Transformer
from jaxplain.passes.subject import check_untraced, on_the_host, one_by_one
from jaxplain.text.encoding import encoder_for
from jaxplain.text.rarity import token_rarity
from jaxplain.text.tokenizer import Tokenizer, load_tokenizer


def _texts(what: str, params: Transformer, batch: Batch, scores: Any) -> list[tuple[Row, Any]]:
    check_model(params)
    check_untraced(what, params, dict(batch), scores)
    rows = read_batch(batch, params.config)
    return one_by_one((rows, read_scores(scores, batch)), len(rows.segments))


def vocabulary_scores(
    params: Transformer,
    batch: Batch,
    scores: Float[Array, "B T"],
    *,
    min_count: int = 5,
    min_length: int = 10,
) -> dict[int, float]:
    """Each token id's mean of |s| / max|s|, highest first, over the texts of at least `min_length` tokens."""
    texts = (
        (row.require("input_ids")[row.real].tolist(), own[row.real], np.asarray(row.candidates[row.real]))
        for row, own in _texts("vocabulary_scores", params, batch, scores)
    )
    return mean_by_token(texts, min_count, min_length)


def token_overlap(
    params: Transformer,
    batch: Batch,
    scores: Float[Array, "B T"],
    labels: Any = None,
    *,
    k: int = 50,
    corpus: Iterable[str] | None = None,
    tokenizer: Tokenizer | None = None,
    curve: bool = False,
) -> float | Float[np.ndarray, " k"]:
    """The share of the k weightiest tokens that two classes have in common; lower is better.

    Texts are grouped by predicted class, or by `labels`. A token's weight is its total score times its rarity
    among the texts of `corpus`, or else in English. `tokenizer` defaults to the model's own.
    """
    texts, config = _texts("token_overlap", params, batch, scores), params.config
    measure = bind(all_metrics()["token_overlap"], {"k": k}, config)
    if isinstance(corpus, str):
        raise JaxplainError("The corpus is one string. Give a list of texts.")
    rarity = token_rarity(encoder_for(tokenizer or load_tokenizer(config.name)), corpus)
    groups = read_labels(logits(params, batch).argmax(-1) if labels is None else labels, len(texts), config)
    observations = Observations(measure)
    for index, ((row, own), group) in enumerate(zip(texts, np.asarray(groups), strict=True)):
        trial = Trial(config=config, row=row, scores=own, gold=group, rarity=rarity)
        statistics, counted, columns = on_the_host(params, measure.of(trial))
        if counted:
            observations.add(index, statistics, columns)
    return measure.curve_of(observations.means()) if curve else float(measure.summary(observations.means()))
