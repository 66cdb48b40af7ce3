"""Sources, labels and deletions on the tasks that do not write."""

import jax
import numpy as np
import pytest

import jaxplain as jx
from tests.families import explainer, model, tokenizer
from tests.support import error

SENTENCES = ["The film is good.", "The cast was dull.", "Bad plot."]
TEXT = " ".join(SENTENCES)


def probabilities(text):
    return np.asarray(jax.nn.softmax(jx.logits(model(), jx.encode(tokenizer(), text, pad_to=32))))[0]


def test_a_source_sums_its_tokens_or_is_deleted_whole():
    (result,) = explainer().explain(TEXT, ["gradsam", "leave_one_out"], sources="sentence")
    assert result.sources == SENTENCES
    starts = np.array([start if end else -1 for start, end in result.offsets])
    sums = [
        result.scores["gradsam"][(start <= starts) & (starts < end)].sum()
        for start, end in result.source_offsets
    ]
    assert error(result.source_scores["gradsam"], sums) < 1e-6
    falls = [
        np.log(result.probability / probabilities(TEXT.replace(own, ""))[result.target]) for own in SENTENCES
    ]
    assert error(result.source_scores["leave_one_out"], falls) < 1e-3


def test_a_span_outside_the_text_is_refused():
    with pytest.raises(jx.JaxplainError, match="not in the text"):
        explainer().explain("bad", sources=[[(0, 9)]])


@pytest.mark.slow
def test_all_labels_are_each_labels_own_explanation():
    (result,) = explainer().explain(TEXT, target="all")
    assert error([own.probability for own in result.outputs], probabilities(TEXT)) < 1e-5
    for output in result.outputs:
        (alone,) = explainer().explain(TEXT, target=output.label)
        assert error(output.scores["gradsam"], alone.scores["gradsam"]) < 1e-5


@pytest.mark.slow
def test_no_method_removes_a_better_source_of_an_answer_than_leave_one_out():
    asked = {"texts": "who", "pairs": TEXT, "sources": "sentence"}
    (result,) = explainer("bert", "qa").explain(methods="leave_one_out", **asked)
    metrics = {"top": "top_k_drop", "lds": "datamodeling_score:samples=16"}
    found = (
        explainer("bert", "qa")
        .evaluate(methods=["leave_one_out", "mask_gradient"], metrics=metrics, **asked)
        .results
    )
    best = result.source_scores["leave_one_out"].max()
    assert error(found["leave_one_out"]["top"]["mean"], best) < 1e-4
    assert all(own["top"]["mean"] <= best + 1e-4 and abs(own["lds"]["mean"]) <= 1 for own in found.values())
