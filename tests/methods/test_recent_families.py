"""The recent families with tokens removed, under relevance rules, and in training."""

import jax
import numpy as np
import optax
import pytest

import jaxplain as jx
from tests.families import PAIRS, RECENT_FAMILIES, TEXTS, checkpoint, model, tokenizer
from tests.methods.matrix import GATED, UNDEFINED, options
from tests.support import error, exhaustive, slow

# Between them, these have every part and every choice of layout that the others have.
DISTINCT = ("deberta-v2", "modernbert", "gemma3_text")


@pytest.mark.parametrize(
    ("name", "family"),
    [own if own[1] in (*GATED, "qwen3_5_moe_text") else exhaustive(*own) for own in UNDEFINED],
)
def test_a_method_without_a_definition_refuses(name, family):
    with pytest.raises(jx.JaxplainError, match=UNDEFINED[name, family]):
        getattr(jx, name)(model(family), jx.encode(tokenizer(family), TEXTS), **options(name, family))


@pytest.mark.parametrize("family", ["mpnet", *map(slow, DISTINCT)])
def test_deleting_gives_the_shorter_text(family):
    """The last of ERASER's steps deletes the top half, here every other word."""
    words = "the film is not dull and the cast was fine a plot".split()  # noqa: SIM905
    params, batch = model(family), jx.encode(tokenizer(family), " ".join(words))
    falls = jx.comprehensiveness(params, batch, 1.0 * (batch["word_ids"] % 2), 0, preset="eraser", curve=True)
    shorter = jx.encode(tokenizer(family), " ".join(words[::2]))
    before, after = (jax.nn.softmax(jx.logits(params, own))[0, 0] for own in (batch, shorter))
    assert abs(falls[0, -1] - (before - after)) < 1e-5 < abs(before - after)


@pytest.mark.slow
@pytest.mark.parametrize("family", [*map(exhaustive, DISTINCT[:-1]), DISTINCT[-1]])
def test_an_evaluation_hides_tokens_as_the_pure_function_does(family):
    text, params = "the film is not dull and the cast was fine", model(family)
    batch = jx.encode(tokenizer(family), text)
    scores = jx.random(params, batch)
    report = jx.Explainer(params, tokenizer(family)).evaluate(text, "random", "aopc:removal=hide")
    expected = jx.aopc(params, batch, scores, removal="hide", curve=True)[0]
    assert error(report.results["random"]["aopc:removal=hide"]["curve"]["y"], expected) < 1e-4


@pytest.mark.parametrize(
    "family",
    [
        slow("llama"),
        slow("modernbert"),
        exhaustive("gemma3_text"),
        *map(exhaustive, ["deberta-v2", "phi3", "olmo3", "granite"]),
    ],
)
def test_chefers_rules_conserve_relevance(family, x64):
    scores = jx.full_lrp(model(family, dtype="float64"), jx.encode(tokenizer(family), TEXTS, PAIRS))
    assert error(scores.sum(-1), np.ones(len(TEXTS))) < 1e-3


@pytest.mark.parametrize(
    "family", [slow("modernbert"), *map(exhaustive, ["deberta-v2", "gemma3_text", "mpnet"])]
)
def test_second_derivatives_in_tiles_match_finite_differences(family, x64):
    params, batch = (
        model(family, dtype="float64").configured(tile=7),
        jx.encode(tokenizer(family), TEXTS[1], PAIRS[1]),
    )
    draw = np.random.default_rng(0).standard_normal
    direction = jax.tree.map(lambda leaf: draw(leaf.shape), params)
    loss = jax.jit(jax.value_and_grad(lambda params: (jx.gradsam(params, batch, 0) ** 2).sum()))
    above, below = (loss(optax.tree.add_scale(params, size, direction))[0] for size in (1e-6, -1e-6))
    assert error(optax.tree.vdot(loss(params)[1], direction), (above - below) / 2e-6) < 1e-4


@pytest.mark.parametrize("family", [(slow if own == "qwen3" else exhaustive)(own) for own in RECENT_FAMILIES])
def test_fine_tuning_learns(family, tmp_path):
    texts, labels = ["a good film", "a bad film", "the cast is good", "the plot is bad"] * 8, [1, 0] * 16
    jx.finetune(
        checkpoint(family, "lm"),
        texts,
        labels,
        output=tmp_path,
        epochs=40,
        learning_rate=1e-2,
        progress=False,
    )
    assert [own.target for own in jx.Explainer(tmp_path).explain(texts[:4], "random")] == labels[:4]
