"""Driven by the registry: scores are finite, and the same alone, padded, packed and on two devices."""

import jax
import numpy as np
import pytest

import jaxplain as jx
from jaxplain.methods.scoring.registry import all_methods
from jaxplain.models.families.table import FAMILIES
from tests.families import PAIRS, TEXTS, model, on_the_left, tokenizer
from tests.methods.matrix import COVERING, DIVIDING, METHODS, REFUSED, TASKS, cases, options
from tests.support import error


def test_ci_holds_every_family_and_every_method_once():
    """Encoder-decoders have their own such test, in test_two_stacks.py."""
    one_stack = [name for name, own in FAMILIES.items() if not own.layout.encoder_decoder]
    assert sorted(family for family, _ in COVERING) == sorted(one_stack)
    assert sorted(name for names in COVERING.values() for name in names) == sorted(METHODS)
    assert {task for _, task in COVERING} == set(TASKS)


@pytest.mark.filterwarnings("ignore::jaxplain.JaxplainWarning")
@pytest.mark.parametrize(("family", "task", "names", "tile"), list(cases()))
def test_alone_padded_and_packed(family, task, names, tile, x64):
    """In float64, where rounding cannot hide a leak between texts."""
    assert jax.default_backend() != "cpu" or jax.local_device_count() == 2
    params = model(family, task, "float64")
    texts, pairs = [*TEXTS, "a dull cast"] * 2, [*PAIRS, "not bad"] * 2
    specs = {name: (name, options(name, family, "float64")) for name in names}
    packer = jx.Explainer(params.configured(tile=tile), tokenizer(family), batch_tokens=64)
    packed = packer.explain(texts, specs, pairs=pairs)
    targets = np.array([result.target for result in packed])

    right = jx.encode(tokenizer(family), texts[:4], pairs[:4], pad_to=24)
    batch = {name: np.concatenate([rows, on_the_left(right)[name]]) for name, rows in right.items()}
    real = batch["attention_mask"].astype(bool)
    padded = jx.attribute(params, batch, specs, targets + (real.argmax(-1)[:, None] if task == "qa" else 0))
    single = {name: rows[0] for name, rows in jx.encode(tokenizer(family), texts[1], pairs[1]).items()}
    alone = jx.attribute(params, single, specs, targets[1])
    for name in specs:
        scores, tolerance = np.asarray(padded[name]), 1e-6 if name in DIVIDING else 1e-8
        assert np.isfinite(scores).all() and not scores[~real].any(), name
        assert error(alone[name], scores[1][real[1]]) < tolerance, name
        for result, row, own in zip(packed, scores, real, strict=True):
            assert error(result.scores[name], row[own]) < tolerance, name


@pytest.mark.parametrize(("name", "task"), REFUSED)
def test_refused_combinations(name, task):
    with pytest.raises(jx.JaxplainError, match=f"{name} {REFUSED[name, task]}"):
        jx.attribute(model("bert", task), jx.encode(tokenizer(), TEXTS, PAIRS), name)


@pytest.mark.parametrize(
    "name", [name for name in METHODS if getattr(all_methods()[name], "needs_class", True)]
)
def test_a_method_that_needs_a_class_refuses_a_function(name):
    with pytest.raises(jx.JaxplainError, match=f"{name} needs a"):
        getattr(jx, name)(model(), jx.encode(tokenizer(), TEXTS), jx.contrast(0, 1), **options(name))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gradsan", "Did you mean 'gradsam'"),
        ("gradsam:variant=x", "Give 'gradsam' or 'att'"),
        ("gradsam:colour=red", "Unknown option"),
        ("gradsam:explain=start", "for question answering"),
        ("integrated_gradients:steps=0", "from 1 to 10,000"),
        ("raw_attention:layer=2", "out of range"),
        ("smooth_grad:reduce=sum", "only rounding error"),
        ("gradient_sensitivity:reduce=sum,wrt=word_embedding", "only rounding error"),
        ("mask_lrp", "jaxplain heads"),
        ("decoded_grad_cam", "language-model head"),
        ("full_lrp:projection_rule=conv1d", "for GPT-2"),
        ("iterative_removal:base=beam_search", "a search of its own"),
        ("iterative_removal:base=cat:per_layer=true;hidden=output", "Choose one layer"),
    ],
)
def test_bad_options(spec, message):
    with pytest.raises(jx.JaxplainError, match=message):
        jx.attribute(model(), jx.encode(tokenizer(), TEXTS), spec)


def test_every_method_is_public():
    assert all(getattr(jx, name).method is all_methods()[name] for name in METHODS)
