"""Responses and their scores, against plain loops over `jx.logits`, scikit-learn and scipy."""

from itertools import compress, pairwise

import jax
import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import Lasso

import jaxplain as jx
from jaxplain.methods.scoring.registry import all_methods
from jaxplain.models.targets.target import Outputs
from jaxplain.runtime import prefix_tree
from jaxplain.runtime.outputs import by_shape, stacked_terms
from tests.families import on_the_left
from tests.generation.writing import (
    ASKED,
    CONTEXT,
    QUESTION,
    RESPONSE,
    SENTENCES,
    TEMPLATE,
    greedy,
    response_log_probabilities,
    response_tokens,
    writer,
)
from tests.methods.matrix import METHODS, options
from tests.support import error, exhaustive, slow

pytestmark = pytest.mark.filterwarnings("ignore:A response stops")
WHOLE = {"statements": [[(0, len(RESPONSE))]]}


def kept_log_probability(kept):
    return response_log_probabilities(writer(), " ".join(compress(SENTENCES, kept))).sum()


@pytest.mark.parametrize(
    "family", ["llama", slow("gpt2"), slow("gemma3_text"), *map(exhaustive, ["mistral", "qwen2", "qwen3"])]
)
def test_cached_decoding_in_a_batch_is_greedy(family):
    prompts, explainer = ["the film is", "who lives in paris and is not dull", "a"], writer(family)
    with pytest.warns(jx.JaxplainWarning, match="max_new_tokens"):
        usable = explainer.predict(prompts, max_new_tokens=9, statements="paragraph")
    for prompt, result in zip(prompts, usable, strict=True):
        assert response_tokens(result) == greedy(explainer, prompt, 9)


def test_statements_have_their_probabilities_and_add_up():
    (result,) = writer().explain(QUESTION, **ASKED)
    assert [(own.text, own.span) for own in result.outputs] == [
        ("The plot is.", (0, 12)),
        ("Not fine", (13, 21)),
    ]
    assert result.sources == SENTENCES == [CONTEXT[slice(*own)] for own in result.source_offsets]
    expected, split = (
        response_log_probabilities(writer(), CONTEXT),
        len(writer().tokenizer.tokenize("The plot is.")),
    )
    assert (
        error(
            np.log([own.probability for own in result.outputs]),
            [expected[:split].sum(), expected[split:].sum()],
        )
        < 1e-5
    )
    for name in ("scores", "word_scores", "source_scores"):
        each = [getattr(own, name)["mask_gradient"] for own in result.outputs]
        assert error(sum(each), getattr(result, name)["mask_gradient"]) < 1e-6 < error(*each)
    assert not result.scores["mask_gradient"][np.array(result.sequence_ids) != 1].any()


def test_leave_one_out_and_context_cite_delete_text():
    (result,) = writer().explain(QUESTION, ["leave_one_out", "context_cite"], **ASKED, **WHOLE)
    falls = [kept_log_probability([1, 1, 1]) - kept_log_probability(own) for own in 1 - np.eye(3)]
    assert error(result.source_scores["leave_one_out"], falls) < 1e-4
    kept = np.array(
        [np.random.RandomState(seed).choice([False, True], 3, p=[0.5, 0.5]) for seed in range(64)]
    )
    found, terms = np.array(list(map(kept_log_probability, kept))), result.sequence_ids.count(2)
    fit = Lasso(0.01).fit((kept - kept.mean(0)) / kept.std(0), (found - np.log(-np.expm1(found))) / terms)
    assert error(result.source_scores["context_cite"], terms * fit.coef_ / kept.std(0)) < 1e-4


def test_deletions_compute_each_distinct_beginning_once(monkeypatch):
    walk, sizes = prefix_tree.walk, []
    monkeypatch.setattr(prefix_tree, "walk", lambda *given: sizes.append(len(given[1].ids)) or walk(*given))
    writer().explain(QUESTION, "context_cite", **ASKED, **WHOLE)
    tokenizer = writer().tokenizer
    response = tokenizer(RESPONSE, add_special_tokens=False)["input_ids"][:-1]
    prompts = [
        TEMPLATE.format(pair=" ".join(compress(SENTENCES, kept)), text=QUESTION)
        for kept in np.ndindex(2, 2, 2)
    ]
    rows = [ids + response for ids in tokenizer(prompts)["input_ids"]]
    assert sizes[1:] == [len({tuple(row[: end + 1]) for row in rows for end in range(len(row))})]


def test_the_metrics_follow_their_definitions():
    scores = writer().explain(QUESTION, **ASKED, **WHOLE)[0].source_scores["mask_gradient"]
    metrics = {"two": "top_k_drop:k=2", "lds": "datamodeling_score:samples=20"}
    report = writer().evaluate(QUESTION, None, metrics, **ASKED, **WHOLE)
    found = {key: own["mean"] for key, own in report.results["mask_gradient"].items()}
    assert (
        error(found["two"], kept_log_probability([1, 1, 1]) - kept_log_probability(scores == scores.min()))
        < 1e-4
    )
    kept = np.random.default_rng(0).random((20, 3)) < 0.5
    assert (
        error(found["lds"], spearmanr(kept @ scores, list(map(kept_log_probability, kept))).statistic) < 1e-6
    )
    assert report.results["random"]["lds"]["n"] == 1


@pytest.mark.slow
def test_a_token_and_a_contrast_are_the_gradients_of_their_logits():
    explainer, method = writer(), "gradient_x_input:wrt=word_embedding"
    batch = jx.encode(explainer.tokenizer, QUESTION, CONTEXT, responses=RESPONSE, template=TEMPLATE)
    words, (fine, dull) = (
        jx.word_embeddings(explainer.params, batch),
        (explainer.tokenizer(own)["input_ids"][1] for own in (" fine", " dull")),
    )
    place = int(np.flatnonzero(batch["input_ids"][0] == fine)[-1])

    def expected(weights):
        def output(words):
            return jx.logits(
                explainer.params, {"inputs_embeds": words, "attention_mask": batch["attention_mask"]}
            )[0, place - 1, [fine, dull]] @ np.array(weights)

        return (words * jax.grad(output)(words)).sum(-1)[0]

    tokens = explainer.explain(QUESTION, method, **ASKED, statements="token")[0].outputs
    assert "".join(own.text for own in tokens).replace(" ", "") == RESPONSE.replace(" ", "")
    assert error(tokens[place - len(words[0])].scores[method], expected([1.0, 0.0])) < 1e-4
    (contrasted,) = explainer.explain(QUESTION, method, **ASKED, target=jx.contrast("fine", "dull"))
    assert error(contrasted.scores[method], expected([1.0, -1.0])) < 1e-4
    traced = jax.jit(lambda place: jx.attribute(explainer.params, batch, method, jx.at(place, fine, dull)))(
        place
    )
    assert error(traced[method][0], expected([1.0, -1.0])) < 1e-4


DEFINED = [name for name in METHODS if all_methods()[name].explains_parts and name != "beam_search"]
MAIN = ["gradsam", "attcat", "mask_lrp", "mask_gradient", "at2"]


@pytest.mark.filterwarnings("ignore::jaxplain.JaxplainWarning")
@pytest.mark.parametrize(
    "names", [slow(MAIN, id="main"), *(exhaustive([own], id=own) for own in DEFINED if own not in MAIN)]
)
def test_the_pure_functions_agree_with_the_explainer_however_they_are_padded(names):
    explainer, specs = writer("gpt2"), {name: (name, options(name, "gpt2")) for name in names}
    # Only the Explainer has the text, from which it deletes a source. Both delete a word's tokens.
    specs |= {name: (name, {"unit": "word"}) for name in {"leave_one_out", "context_cite"} & set(names)}
    texts, asked = ["bad", QUESTION], {"responses": ["a plot", "not dull at all"], "sources": "word"}
    batch = jx.encode(explainer.tokenizer, texts, **asked)
    batch = on_the_left({name: own for name, own in batch.items() if name != "response_positions"}) | {
        "response_positions": batch["response_positions"]
    }
    padded = jx.attribute(explainer.params, batch, specs)
    for row, result in enumerate(explainer.explain(texts, specs, **asked)):
        for name in names:
            assert error(result.scores[name], padded[name][row][batch["attention_mask"][row] == 1]) < 2e-3, (
                name
            )


@pytest.mark.slow
def test_scores_of_a_response_can_be_differentiated(x64):
    params = jx.load_model(writer().params.config.name, "float64")
    batch = jx.encode(writer().tokenizer, QUESTION, responses="a plot")
    words, direction = (
        jx.word_embeddings(params, batch),
        np.random.default_rng(0).standard_normal((1, 1, params.config.width)),
    )
    loss = jax.jit(
        jax.value_and_grad(
            lambda step: (
                jx.mask_gradient(params, batch | {"inputs_embeds": words + step * direction}) ** 2
            ).sum()
        )
    )
    assert error(loss(0.0)[1], (loss(1e-6)[0] - loss(-1e-6)[0]) / 2e-6) < 1e-5


@pytest.mark.slow
def test_a_stopped_run_resumes_without_writing_its_responses_again(tmp_path, monkeypatch):
    explainer, prompts = writer(chunk_size=2), ["the film is", "who lives", "a plot"]
    asked = {"max_new_tokens": 4, "checkpoint": tmp_path / "run", "resume": True}
    expected = explainer.explain(prompts, max_new_tokens=4)
    stopped = explainer.iter_explain(prompts, **asked)
    next(stopped)
    stopped.close()
    encode, seen = explainer._pipeline.encode, []
    monkeypatch.setattr(explainer._pipeline, "encode", lambda items: seen.extend(items) or encode(items))
    for ours, theirs in zip(explainer.explain(prompts, **asked), expected, strict=True):
        assert ours.response == theirs.response and len(ours.outputs) == len(theirs.outputs)
        assert error(ours.source_scores["leave_one_out"], theirs.source_scores["leave_one_out"]) < 1e-6
    assert [item.row for item in seen] == [2]
    with pytest.raises(jx.JaxplainError, match="max_new_tokens"):
        explainer.explain(prompts, **asked | {"max_new_tokens": 5})


def test_a_long_statement_does_not_set_the_size_of_the_short_ones():
    counts = [3, 300, 5, 4, 70]
    starts = np.cumsum([1, *counts])
    terms = stacked_terms([Outputs(*[np.arange(*ends)] * 2) for ends in pairwise(starts)])
    text = {"input_ids": np.arange(400), "sequence_ids": np.zeros(400, int)}
    found = {}
    for (share,), _, outputs in by_shape([text], [terms], 512):
        assert outputs.counted.size <= 512
        for number, positions in zip(share.numbers, outputs.positions[0], strict=False):
            found[number] = positions[positions >= 0].tolist()
    assert found == {number: list(range(*ends)) for number, ends in enumerate(pairwise(starts))}


@pytest.mark.slow
def test_statements_of_unlike_lengths_score_as_they_do_alone():
    response = "the film is good. " + "the plot is bad " * 20
    spans = [(0, 17), (18, len(response) - 1)]
    explainer = jx.Explainer(
        writer().params.configured(position_rows=256), writer().tokenizer, max_length=256
    )
    (both,) = explainer.explain("who lives", "mask_gradient", responses=response, statements=[spans])
    for output, span in zip(both.outputs, spans, strict=True):
        (alone,) = explainer.explain("who lives", "mask_gradient", responses=response, statements=[[span]])
        assert error(output.scores["mask_gradient"], alone.outputs[0].scores["mask_gradient"]) < 1e-4
