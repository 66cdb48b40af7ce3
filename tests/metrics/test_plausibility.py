from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import auc, average_precision_score, f1_score, precision_recall_curve

import jaxplain as jx
from tests.families import model, tokenizer

# For each of three documents and each word: whether it has two pieces, its score, and whether it is gold.
DOCUMENTS = st.lists(
    st.lists(st.tuples(st.booleans(), st.integers(0, 3), st.booleans()), min_size=1, max_size=8),
    min_size=3,
    max_size=3,
)


def arguments(documents):
    batch = jx.encode(
        tokenizer(),
        [" ".join("xy" if split else "a" for split, *_ in own) for own in documents],
        ["the plot"] * 3,
        pad_to=24,
    )
    scores, gold = np.full((3, 24), 9.0), np.zeros((3, 24), bool)
    for row, own in enumerate(documents):
        for word, (split, score, marked) in enumerate(own):
            scores[row, batch["word_ids"][row] == word] = score / (1 + split)
            gold[row, batch["word_ids"][row] == word] = marked
    return model(), batch, scores, gold


def columns(documents):
    return [(np.array(own)[:, 1], np.array(own)[:, 2]) for own in documents]


def top(scores, k):
    return np.isin(np.arange(len(scores)), np.argsort(-scores, stable=True)[:k]).astype(int)


def spans(marked):
    return [set(places) for inside, places in groupby(range(len(marked)), marked.__getitem__) if inside]


def f1(precision, recall):
    return 2 * precision * recall / (precision + recall) if precision + recall else 0


@given(DOCUMENTS)
def test_areas_match_scikit_learn(documents):
    areas = [
        auc(*precision_recall_curve(gold, scores)[1::-1]) for scores, gold in columns(documents) if gold.any()
    ]
    means = [
        average_precision_score(gold, scores) for scores, gold in columns(documents) if 0 < gold.mean() < 1
    ]
    for metric, values in ((jx.auprc, areas), (jx.average_precision, means)):
        assert metric(*arguments(documents)) == pytest.approx(
            np.mean(values or [np.nan]), abs=1e-6, nan_ok=True
        )


@given(DOCUMENTS)
def test_token_f1_matches_scikit_learn(documents):
    pairs = [(gold, top(scores, 2)) for scores, gold in columns(documents)]
    assert jx.token_f1(*arguments(documents), k=2) == pytest.approx(
        np.mean([f1_score(*pair) for pair in pairs]), abs=1e-6
    )
    pooled = f1_score(*map(np.concatenate, zip(*pairs, strict=True)))
    assert jx.token_f1(*arguments(documents), k=2, average="micro") == pytest.approx(pooled, abs=1e-6)


@given(DOCUMENTS)
def test_iou_f1_matches_a_loop(documents):
    counts = []
    for scores, gold in columns(documents):
        predicted, wanted = spans(top(scores, 3)), spans(gold)
        counts.append(
            (
                sum(any(len(p & g) / len(p | g) >= 0.5 for g in wanted) for p in predicted),
                len(predicted),
                len(wanted),
            )
        )
    macro = f1(
        np.mean([hits / n for hits, n, _ in counts]), np.mean([hits / n for hits, _, n in counts if n] or [0])
    )
    hits, chosen, wanted = np.sum(counts, 0)
    assert jx.iou_f1(*arguments(documents), k=3) == pytest.approx(macro, abs=1e-6)
    assert jx.iou_f1(*arguments(documents), k=3, average="micro") == pytest.approx(
        f1(hits / chosen, hits / (wanted or 1)), abs=1e-6
    )


def test_k_is_the_rounded_mean_size_of_a_rationale():
    documents = [[(True, 3 - word, word < size) for word in range(4)] for size in (1, 3, 4)]
    assert (
        jx.token_f1(*arguments(documents))
        == jx.token_f1(*arguments(documents), k=3)
        != jx.token_f1(*arguments(documents), k=2)
    )
