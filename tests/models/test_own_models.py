"""A wrapped model against the built-in one with the same weights."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplain as jx
from tests.families import PAIRS, TEXTS, explainer, model, on_the_left, sentences, tokenizer
from tests.methods.matrix import METHODS, options
from tests.models.own_models import LinenBert, NnxBert, nnx_bert, weights
from tests.support import error, exhaustive, slow

BY_RULES = [
    "alti",
    "decompx",
    "deep_lift_shap",
    "iterative_lrp",
    "transformer_attribution",
    *(own for own in METHODS if "lrp" in own),
]


def facts():
    return {
        "special_ids": dict(model().config.special_ids),
        "label_names": model().config.labels,
        "max_length": 64,
    }


@cache
def linen(*kinds, **settings):
    return jx.wrap_model(LinenBert(kinds).apply, {"params": weights()}, **facts() | settings)


def tapped():
    return linen("embeddings", "hidden", "attention")


def batch():
    return on_the_left(jx.encode(tokenizer(), TEXTS, PAIRS))


@pytest.mark.parametrize(
    "wrap", [tapped, lambda: jx.wrap_model(NnxBert.__call__, nnx_bert())], ids=["linen", "nnx"]
)
def test_gradsam(wrap):
    assert error(jax.jit(jx.gradsam)(wrap(), batch()), jx.gradsam(model(), batch())) < 1e-4


@pytest.mark.slow
def test_the_gradient_of_an_explanation():
    gradient = jax.jit(jax.grad(lambda params: (jx.gradsam(params, batch()) ** 2).sum()))
    expected = gradient(model()).words.embedding[...]
    assert error(gradient(tapped()).variables["params"]["words"]["embedding"], expected) < 1e-3


@pytest.mark.parametrize("start", [slow(0), exhaustive(1), exhaustive(2)])
@pytest.mark.filterwarnings("ignore::jaxplain.JaxplainWarning")
def test_taps_open_every_method_that_needs_no_rules(start):
    names = [name for name in METHODS if name not in BY_RULES][start::3]
    methods = {name: (name, options(name)) for name in names}
    if "iterative_removal" in methods:  # whose usual base needs rules
        methods["iterative_removal"] = ("iterative_removal", {"base": "gradsam"})
    wrapped = tapped().configured(vocabulary_size=model().config.vocabulary_size)  # for a language-model head
    ours, theirs = (own.explain(TEXTS, methods) for own in (jx.Explainer(wrapped, tokenizer()), explainer()))
    for a, b in zip(ours, theirs, strict=True):
        assert (
            a.label == b.label
            and [name for name in names if error(a.scores[name], b.scores[name]) > 2e-3] == []
        )


@pytest.mark.slow
def test_without_taps_perturbations_and_metrics_work():
    methods, metrics = ["occlusion", "leave_one_out"], ["aopc", "aopc:removal=hide"]
    ours = jx.Explainer(linen(pad_to=20), tokenizer()).evaluate(sentences(6), methods, metrics).results
    for method, results in explainer().evaluate(sentences(6), methods, metrics).results.items():
        assert all(abs(ours[method][key]["mean"] - own["mean"]) < 1e-5 for key, own in results.items())
    scores = jx.occlusion(model(), batch())
    assert error(jx.aopc(linen(), batch(), scores), jx.aopc(model(), batch(), scores)) < 1e-4


@pytest.mark.parametrize(
    ("kinds", "method", "cause"),
    [
        ((), "gradsam", "gradsam: .*tap 'attention'"),
        ((), "mask_gradient", "tap 'attention'"),
        (("attention",), "integrated_gradients", "tap 'embeddings'"),
        (("embeddings", "attention"), "attcat", "tap 'hidden'"),
        *[(("embeddings", "hidden", "attention"), name, "needs a rule") for name in BY_RULES],
    ],
)
def test_a_method_says_what_the_model_lacks(kinds, method, cause):
    with pytest.raises(jx.JaxplainError, match=cause):
        jax.eval_shape(partial(getattr(jx, method), **options(method)), linen(*kinds), batch())


def test_a_wrapped_model_takes_only_the_plain_gradient():
    with pytest.raises(jx.JaxplainError, match="rules='gim' needs a rule"):
        jax.eval_shape(partial(jx.gradsam, rules="gim"), linen("attention"), batch())


def bag_of_words(table, batch):
    return (jx.tap("embeddings", table[batch["input_ids"]]) * batch["attention_mask"][..., None]).sum(1)


def test_a_linear_model_gets_its_own_weights_as_scores():
    table = jax.random.normal(jax.random.key(0), (330, 2))
    expected = table[batch()["input_ids"], 1] * batch()["attention_mask"]
    assert error(jx.gradient_x_input(jx.wrap_model(bag_of_words, table), batch(), 1), expected) < 1e-6


@pytest.mark.slow
def test_a_tagger():
    table = jax.random.normal(jax.random.key(0), (330, 2))
    params = jx.wrap_model(
        lambda own, batch: jx.tap("embeddings", own[batch["input_ids"]]).cumsum(1), table, task="tagging"
    )
    (result,) = jx.Explainer(params, tokenizer()).explain(TEXTS[0], "gradient_x_input", target=jx.at(2, 1))
    expected = table[jx.encode(tokenizer(), TEXTS[0])["input_ids"][0], 1].at[3:].set(0)
    assert error(result.scores["gradient_x_input"], expected) < 1e-6


def test_refusals(tmp_path):
    table = jnp.ones((330, 2))
    for call, cause in [
        (lambda: jx.wrap_model(jax.jit(bag_of_words), table), "inside the model's own jit"),
        (lambda: jx.wrap_model(lambda own, batch: own[batch["input_ids"]], table), r"return logits \[B, C\]"),
        (lambda: jx.wrap_model(lambda own, batch: {"logits": own[:1]}, table), "gives a dict"),
        (lambda: jx.wrap_model(lambda own, batch: jx.tap("hidden", own), table), "has shape"),
        (lambda: jx.wrap_model(bag_of_words, table, label_names=["one"]), "1 label names for 2"),
        (lambda: jx.tap("embedding", table), "Did you mean 'embeddings'"),
        (lambda: jx.Explainer(tapped()), "tokenizer"),
        (lambda: jx.save_model(tapped(), tmp_path), "wrap_model hides"),
        (lambda: jx.logits(tapped(), batch(), jax.random.key(0)), "dropout"),
        (lambda: jx.occlusion(jx.wrap_model(bag_of_words, table), batch()), "to wrap_model"),
    ]:
        with pytest.raises(jx.JaxplainError, match=cause):
            call()
    assert np.array_equal(bag_of_words(table, batch())[:, 0], batch()["attention_mask"].sum(1))
