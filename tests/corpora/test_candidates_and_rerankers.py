"""Zero-shot labels, and a reranker's declared activation."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxplain as jx
from tests.families import PAIRS, checkpoint, explainer, tokenizer
from tests.support import error

NLI = ["contradiction", "neutral", "entailment"]
TEXT, CANDIDATES = "the film is not dull", ["good", "a bad plot", "fine"]
ASKED = {"candidates": CANDIDATES, "template": "it is {}"}
HYPOTHESES = [f"it is {own}" for own in CANDIDATES]


@cache
def judge(task=None):
    return jx.Explainer(jx.load_model(checkpoint(), label_names=NLI, task=task), tokenizer())


def test_probabilities():
    logits = np.asarray(jx.logits(judge().params, jx.encode(tokenizer(), TEXT, HYPOTHESES)))
    for task, expected in {
        None: softmax(logits[:, 2]),
        "multi_label": expit(logits[:, 2] - logits[:, 0]),
    }.items():
        (result,) = judge(task).predict(TEXT, target="all", **ASKED)
        assert error([own.probability for own in result.outputs], expected) < 1e-5
        assert (result.label, result.words) == (CANDIDATES[expected.argmax()], TEXT.split())


@pytest.mark.slow
def test_a_candidate_explains_the_entailment_of_its_hypothesis():
    pairs = judge().explain(TEXT, pairs=HYPOTHESES, target="entailment")
    skipped, each = judge().explain(["", TEXT], "gradsam", target="all", **ASKED)
    (one,) = judge().explain(TEXT, "gradsam", target="gold", labels=["a bad plot"], **ASKED)
    assert skipped.skipped and one.target_label == one.gold == "a bad plot" and one.words == TEXT.split()
    assert error(one.scores["gradsam"], pairs[1].scores["gradsam"]) < 1e-4
    for output, expected in zip(each.outputs, pairs, strict=True):
        assert error(output.word_scores["gradsam"], expected.word_scores["gradsam"][:5]) < 1e-4


@pytest.mark.slow
def test_metrics_leave_the_hypothesis_alone_and_a_run_knows_its_candidates(tmp_path):
    asked = {
        "texts": TEXT,
        "methods": "gradsam",
        "metrics": "top_k_drop:k=99",
        "checkpoint": tmp_path,
        "target": "good",
    }
    report = judge().evaluate(**asked, **ASKED)
    logits = jx.logits(judge().params, jx.encode(tokenizer(), [TEXT, ""], HYPOTHESES[0]))
    expected = -np.diff(np.log(softmax(logits, -1)[:, 2]))[0]
    assert error(report.results["gradsam"]["top_k_drop:k=99"]["mean"], expected) < 1e-3
    assert report.run["candidates"] == CANDIDATES
    with pytest.raises(jx.JaxplainError, match="options"):
        judge().evaluate(**asked, **ASKED | {"template": "{}"}, resume=True)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"candidates": "good"}, "list of labels"),
        ({"candidates": ["good", "good"]}, "repeated"),
        ({"candidates": []}, "missing"),
        ({"template": "it is"}, "has no {}"),
        ({"pairs": "a"}, "Leave out the pairs"),
        ({"target": "entailment"}, "no class 'entailment'"),
        ({"target": jx.contrast("good", "fine")}, "its own pass"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises(jx.JaxplainError, match=cause):
        judge().explain(TEXT, **ASKED | given)


def test_candidates_need_an_nli_model():
    with pytest.raises(jx.JaxplainError, match="no class named entailment"):
        explainer().explain(TEXT, **ASKED)


IDENTITY = "torch.nn.modules.linear.Identity"


@pytest.mark.parametrize(
    ("file", "declared", "activation"),
    [
        ("config.json", {"sbert_ce_default_activation_function": IDENTITY}, np.asarray),
        ("config.json", {"sentence_transformers": {"activation_fn": IDENTITY}}, np.asarray),
        ("config_sentence_transformers.json", {"activation_fn": IDENTITY}, np.asarray),
        ("config.json", {"sentence_transformers": {"activation_fn": "torch.nn.Sigmoid"}}, expit),
    ],
)
def test_a_reranker_shows_the_activation_that_it_declares(file, declared, activation, tmp_path):
    path = shutil.copytree(checkpoint("bert", "one_logit"), tmp_path / "model") / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | declared))
    jx.save_model(jx.load_model(path.parent), tmp_path / "saved")
    params = jx.load_model(tmp_path / "saved").configured(name="", checkpoint_config="{}")
    scores = [own.probability for own in jx.Explainer(params, tokenizer()).predict(TEXT, pairs=PAIRS)]
    assert error(scores, activation(jx.logits(params, jx.encode(tokenizer(), TEXT, PAIRS))[:, 0])) < 1e-5
