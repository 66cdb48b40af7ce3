"""Encoder-decoders take a decoder's calls."""

import json
import shutil
from functools import partial

import jax
import numpy as np
import pytest

import jaxplain as jx
from tests.families import checkpoint, explainer, model, on_the_left, sentences
from tests.methods.matrix import METHODS, options
from tests.support import error, exhaustive, slow

pytestmark = pytest.mark.filterwarnings("ignore::jaxplain.basics.errors.JaxplainWarning")
TEXTS, RESPONSES = (
    ["the film is good", "who lives in paris and not a bad plot"],
    ["it was fine. a plot", "ann"],
)
UNDEFINED = ("alti", "decompx", "attention_flow", "decoded_grad_cam")
FEW = ["gradsam", "attcat", "attention_rollout"]
OTHERS = [own for own in METHODS if own not in (*FEW, *UNDEFINED, "random", "beam_search", "wu_ong_lrp")]


def specs(names, family):
    blocks = np.ones((model(family).config.layers, 2))
    given = {"mask_lrp": {"head_mask": blocks}, "at2": {"head_weights": blocks}}
    return {name: (name, given.get(name) or options(name)) for name in names}


@pytest.mark.parametrize(
    ("family", "head", "names"),
    [
        slow("t5", "lm", FEW),
        slow("bart", "classifier", ["gradsam", "attn_lrp", "generic_attention"]),
        exhaustive("marian", "lm", FEW),
        exhaustive("mt5", "classifier", FEW),
        exhaustive("t5", "lm", OTHERS),
        exhaustive("bart", "classifier", OTHERS),
    ],
)
def test_a_text_scores_the_same_alone_padded_and_packed(family, head, names):
    own, methods = (
        explainer(family, head, progress=False),
        specs(names, "bart" if family == "marian" else family),
    )
    asked = {"responses": RESPONSES} if head == "lm" else {}
    results = own.explain(TEXTS, methods, **asked, **({"statements": "paragraph"} if asked else {}))
    batch = jx.encode(
        jx.load_tokenizer(checkpoint(family, head)), TEXTS, sources="word" if asked else None, **asked
    )
    places = batch.pop("response_positions", None)
    left = on_the_left(batch) | ({"response_positions": places} if asked else {})
    # On the host a source is deleted as text, which a batch does not have.
    for name, scores in jx.attribute(own.params, left, methods).items():
        for result, padded in zip(results, scores, strict=True):
            assert np.isfinite(result.scores[name]).all(), name
            assert result.scores[name].any() or name == "attention_grad_cam", (
                name
            )  # which may rectify all away
            if name not in ("leave_one_out", "context_cite"):
                assert error(padded[-len(result.tokens) :], result.scores[name]) < 2e-3, name


def test_cross_attention_need_not_be_square():
    params, texts = model("t5", "lm"), ["the film is good and the plot is not dull " * 2]
    batch = jx.encode(jx.load_tokenizer(checkpoint("t5", "lm")), texts, responses=["bad"])
    for method in (jx.attention_cam, jx.attention_grad_cam, partial(jx.gradsam, variant="att_x_att_grad")):
        assert jax.eval_shape(partial(method, batch=batch), params).shape == batch["input_ids"].shape


@pytest.mark.parametrize("name", UNDEFINED)
def test_a_method_without_a_meaning_refuses(name):
    with pytest.raises(jx.JaxplainError, match=f"{name} is not defined for"):
        explainer("t5", "lm", progress=False).explain("a film", name, responses="bad")


@pytest.mark.slow
def test_deleting_a_source_is_explaining_the_shorter_text():
    own = explainer("marian", "lm", progress=False)
    (result,) = own.explain("the film is good", "leave_one_out", responses="a plot")
    (shorter,) = own.predict("the is good", responses="a plot")
    assert result.sources == ["the", "film", "is", "good"]
    fall = np.log(result.probability / shorter.probability)
    assert result.source_scores["leave_one_out"][1] == pytest.approx(fall, abs=1e-4)


@pytest.mark.slow
def test_words_make_a_matrix_on_the_page_and_in_a_figure(tmp_path):
    (result,) = explainer("t5", "lm", progress=False).explain(
        "<b> film is", responses="a plot", statements="word"
    )
    result.save(tmp_path / "page.html")
    table = (tmp_path / "page.html").read_text().partition('class="alignment')[2].partition("</table>")[0]
    assert (table.count('scope="col"'), table.count('scope="row"')) == (2, len(result.sources))
    assert "<b>" not in table
    scores = np.stack([own.source_scores["mask_gradient"] for own in result.outputs], -1)
    assert error(jx.plot_alignment(result).axes[0].images[0].get_array(), scores / abs(scores).sum(0)) < 1e-6


@pytest.mark.slow
def test_a_long_text_has_sentences_as_sources_and_each_side_its_own_limit():
    text = "The film is good and the cast was fine. " * 8
    limit = len(explainer("t5", "lm").tokenizer(text).input_ids)
    own = explainer("t5", "lm", progress=False, max_length=limit)
    fitting, too_long = own.explain([text, text + "a"], "random", responses=["a plot"] * 2)
    assert len(fitting.sources) == 8 and "more than" in too_long.skipped


@pytest.mark.exhaustive
def test_scores_have_a_gradient_under_jit(x64):
    params = model("t5", "lm", "float64")
    batch = jx.encode(jx.load_tokenizer(checkpoint("t5", "lm")), TEXTS, responses=RESPONSES)
    total = jax.jit(lambda params, batch: (jx.attcat(params, batch) ** 2).sum())
    moved = [jax.tree.map(lambda x, step=step: x * (1 + step), params) for step in (1e-6, -1e-6)]
    slope = sum(map(jax.numpy.vdot, jax.tree.leaves(jax.grad(total)(params, batch)), jax.tree.leaves(params)))
    assert float(slope) == pytest.approx(
        float(total(moved[0], batch) - total(moved[1], batch)) / 2e-6, rel=1e-4
    )


@pytest.mark.exhaustive
def test_citations_contrasts_and_evaluation():
    own, documents = explainer("t5", "lm", progress=False), ["ann lives in paris.", "the plot is bad."]
    (cited,) = own.explain("who", documents=documents, responses="ann")
    assert cited.sources == documents and 0 <= cited.outputs[0].support <= 1
    (contrasted,) = own.explain("the film is", target=jx.contrast("good", "bad"))
    assert contrasted.outputs[0].label == "against bad"
    assert set(own.evaluate(sentences(3), responses=["a plot"] * 3).results) == {"mask_gradient", "random"}


def test_beams_are_refused_with_the_remedy(tmp_path):
    folder = shutil.copytree(checkpoint("marian", "lm"), tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"num_beams": 4}))
    with pytest.raises(jx.JaxplainError, match="num_beams=4.*responses="):
        jx.Explainer(folder, progress=False).explain("a film")


def test_a_batch_for_another_head_is_refused():
    writer, classifier = (jx.load_tokenizer(checkpoint("t5", head)) for head in ("lm", "classifier"))
    for head, tokenizer in (("lm", classifier), ("classifier", writer)):
        with pytest.raises(jx.JaxplainError, match="decoder_mask"):
            jx.logits(model("t5", head), jx.encode(tokenizer, "a film"))
    with pytest.raises(jx.JaxplainError, match="lacks the end token"):
        jx.logits(model("t5"), classifier(["a film"], add_special_tokens=False))
