"""The main jobs on public checkpoints."""

import numpy as np
import pytest

import jaxplain as jx
from jaxplain.cli.options import DEFAULT_MODEL

pytestmark = pytest.mark.hub


def test_the_default_model_finds_the_deciding_word_and_its_own_base():
    methods = ["gradsam", "attcat", "decoded_grad_cam"]
    (result,) = jx.Explainer(DEFAULT_MODEL).explain("The second half of the film is dreadful.", methods)
    assert result.label == "NEGATIVE" and result.probability > 0.99
    assert {result.words[np.argmax(result.word_scores[method])] for method in methods[:2]} == {"dreadful"}
    decoded = result.word_scores["decoded_grad_cam"]
    assert np.isfinite(decoded).all() and decoded.min() >= 0 < decoded.max()


def test_511_512_and_513_tokens():
    with pytest.warns(jx.JaxplainWarning, match="past 512"):
        results = jx.Explainer(DEFAULT_MODEL).explain(
            ["good " * (size - 2) for size in (511, 512, 513)], "raw_attention"
        )
    assert [(len(e.tokens), e.truncated) for e in results] == [(511, False), (512, False), (512, True)]


def test_an_answer_beyond_token_512():
    context = "The weather was mild and the market was busy. " * 60 + "Ann lives in Paris, by the river."
    explainer = jx.Explainer("deepset/roberta-base-squad2", long="window", max_length=128)
    (result,) = explainer.explain("In which city does Ann live?", "raw_attention", pairs=context)
    assert result.answer == context[slice(*result.answer_offsets)] == "Paris" and result.target[0] > 512
