"""The recent families under every method: alone, padded, packed, in tiles, and with tokens removed."""

import jax
import numpy as np
import optax
import pytest

import jaxplain as jx
from tests.families import PAIRS, RECENT_FAMILIES, TEXTS, checkpoint, model, on_the_left, tokenizer
from tests.methods.matrix import DIVIDING, METHODS, options
from tests.support import error, exhaustive, slow

# Between them, these have every part and every choice of layout that the others have.
DISTINCT = ("deberta-v2", "modernbert", "gemma3_text")
BY_RULES = ["gradsam", "attention_rollout", "attn_lrp", "transformer_attribution"]
GATED = ("modernbert", "llama", "mistral", "qwen2", "qwen3", "gemma3_text")
UNDEFINED = {("alti", "gemma3_text"): "branch_norms", **{("decompx", family): "" for family in GATED}}


def cases():
    for family in RECENT_FAMILIES:
        yield (slow if family == "gemma3_text" else exhaustive)(family, BY_RULES, id=f"{family}-rules")
        others = [name for name in METHODS if name not in BY_RULES and (name, family) not in UNDEFINED]
        yield exhaustive(family, others, id=f"{family}-others")


@pytest.mark.filterwarnings("ignore::jaxplain.JaxplainWarning")
@pytest.mark.parametrize(("family", "names"), list(cases()))
def test_alone_as_when_padded_and_when_packed_in_tiles(family, names, x64):
    params, specs = (
        model(family, dtype="float64"),
        {name: (name, options(name, family, "float64")) for name in names},
    )
    tiled = jx.Explainer(params.configured(tile=7), tokenizer(family), batch_tokens=64)
    packed = tiled.explain([*TEXTS], specs, pairs=[*PAIRS], target=1)
    batch = on_the_left(jx.encode(tokenizer(family), TEXTS, PAIRS))
    padded, real = jx.attribute(params, batch, specs, 1), batch["attention_mask"].astype(bool)
    assert (
        real[1].all() and not real[0].all()
    )  # so the second text is alone in its row, and the others are padded
    for name in names:
        for result, row, own in zip(packed, np.asarray(padded[name]), real, strict=True):
            assert np.isfinite(row).all() and not row[~own].any(), name
            assert error(result.scores[name], row[own]) < (1e-6 if name in DIVIDING else 1e-8), name


@pytest.mark.parametrize(("name", "family"), UNDEFINED)
def test_a_method_without_a_definition_refuses(name, family):
    with pytest.raises(
        jx.JaxplainError, match=f"{name} is not defined for a model with {UNDEFINED[name, family]}"
    ):
        getattr(jx, name)(model(family), jx.encode(tokenizer(family), TEXTS))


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
@pytest.mark.parametrize("family", DISTINCT)
def test_an_evaluation_hides_tokens_as_the_pure_function_does(family):
    text, params = "the film is not dull and the cast was fine", model(family)
    batch = jx.encode(tokenizer(family), text)
    scores = jx.random(params, batch)
    report = jx.Explainer(params, tokenizer(family)).evaluate(text, "random", "aopc:removal=hide")
    expected = jx.aopc(params, batch, scores, removal="hide", curve=True)[0]
    assert error(report.results["random"]["aopc:removal=hide"]["curve"]["y"], expected) < 1e-4


@pytest.mark.parametrize(
    "family", [slow("llama"), slow("modernbert"), exhaustive("gemma3_text"), exhaustive("deberta-v2")]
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
