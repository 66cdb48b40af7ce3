"""Tiny embedders and an NLI model, against sentence-transformers, PyTorch and the pipeline."""

import json
import shutil

import numpy as np
import pytest

import jaxplain as jx
from tests.embedders import PROMPTED, embedder, embedder_folder
from tests.families import checkpoint
from tests.support import error

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore:A text past")]
TEXTS, PAIRS = (
    ["The film is GOOD", " who lives in paris ", "bad " * 30],
    ["a plot", "ann lives in paris, ok", "Dull"],
)
CASES = {
    "plain": {},
    "joined": {
        "pooling": ("cls_token", "max_tokens", "weightedmean_tokens"),
        "dense": [(8, "Tanh", True), (5, "Identity", False)],
    },
    "dot": {"pooling": ("mean_sqrt_len_tokens",), "normalise": False, "model": {"similarity_fn_name": "dot"}},
    "prompts": {"family": "mpnet", "model": PROMPTED},
    "unpooled prompts": {"model": PROMPTED, "pools_prompt": False, "pooling": ("cls_token", "mean_tokens")},
    "lower case": {"family": "roberta", "body": {"max_seq_length": 9, "do_lower_case": True}},
    "decoder": {"family": "qwen3", "pooling": ("lasttoken",), "model": PROMPTED},
}


@pytest.mark.parametrize("case", CASES)
def test_similarities_as_each_library_saves_the_model(case, tmp_path):
    from sentence_transformers import SentenceTransformer

    def theirs(folder):
        peer = SentenceTransformer(str(folder))
        peer.tokenizer.pad_token = peer.tokenizer.pad_token or peer.tokenizer.eos_token
        return peer, peer.similarity_pairwise(peer.encode_query(TEXTS), peer.encode_document(PAIRS))

    folder = embedder_folder(**CASES[case])
    (peer, expected), ours = theirs(folder), jx.Explainer(folder)
    assert error([own.probability for own in ours.predict(TEXTS, pairs=PAIRS)], expected) < 1e-4
    peer.save(str(tmp_path / "theirs"), create_model_card=False)
    batch = jx.encode(jx.load_tokenizer(tmp_path / "theirs", task="similarity"), TEXTS, PAIRS)
    assert (
        error(jx.logits(jx.load_model(tmp_path / "theirs"), batch)[:, 0], theirs(tmp_path / "theirs")[1])
        < 1e-4
    )
    jx.save_model(ours.params, tmp_path / "ours", ours.tokenizer)
    assert error(theirs(tmp_path / "ours")[1], expected) < 1e-5


@pytest.mark.parametrize(
    ("method", "options"), [("bilrp", {}), ("integrated_jacobians", {"layer": 1, "steps": 3})]
)
def test_matrices(method, options):
    from bench.similarity_peer import MeanEmbedder

    params, batch = embedder().params, jx.encode(embedder().tokenizer, TEXTS[0], PAIRS[1])
    expected = getattr(MeanEmbedder(params.config.name, method == "bilrp"), method)(
        TEXTS[0], PAIRS[1], **options
    )
    ours = np.asarray(getattr(jx, method)(params, batch, matrix=True, **options))[0]
    assert error(ours[: len(expected), len(expected) :], expected) < 1e-4


@pytest.mark.parametrize(
    ("candidates", "task"),
    [(["good", "a bad plot"], None), (["good", "bad"], "multi_label"), (["good"], None)],
)
def test_zero_shot_probabilities(candidates, task, tmp_path):
    from transformers import pipeline

    path = shutil.copytree(checkpoint(), tmp_path / "nli") / "config.json"
    names = ["ENTAILMENT", "neutral", "contradiction"]
    labels = {"id2label": dict(enumerate(names)), "label2id": {name: n for n, name in enumerate(names)}}
    path.write_text(json.dumps(json.loads(path.read_text()) | labels))
    expected = pipeline("zero-shot-classification", str(path.parent))(
        TEXTS[0], candidates, multi_label=bool(task)
    )
    (result,) = jx.Explainer(path.parent, task=task).predict(TEXTS[0], candidates=candidates, target="all")
    ours = {own.label: own.probability for own in result.outputs}
    assert error([ours[label] for label in expected["labels"]], expected["scores"]) < 1e-4
