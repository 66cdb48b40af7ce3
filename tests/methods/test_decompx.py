import jax
import numpy as np
import pytest

import jaxplain as jx
from tests.families import PAIRS, TEXTS, model, tokenizer
from tests.support import error, padded, reference, reference_model, slow


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-5)])
@pytest.mark.parametrize(
    ("name", "width"),
    # At 40 positions the tiny model's feed-forward layer is folded, and at its cases' own width it is not.
    [("tiny_bert", None), slow("tiny_bert", 40), pytest.param("minilm", None, marks=pytest.mark.hub)],
)
def test_reference(name, width, dtype, tolerance):
    cases = reference(f"decompx_{name}")["cases"]
    cases = cases[:1] if (name, width) == ("tiny_bert", None) else cases
    with jax.enable_x64(dtype == "float64"):
        specs = {"decompx": "decompx", "decompx__no_bias": "decompx:bias=none"}
        scores = jx.attribute(
            reference_model(name, dtype), padded(cases, width), specs, np.array([c["target"] for c in cases])
        )
    for row, case in enumerate(cases):
        for key, ours in scores.items():
            assert error(np.asarray(ours)[row, : len(case["input_ids"])], case["scores"][key]) < tolerance
        assert np.asarray(scores["decompx"])[row].sum() == pytest.approx(
            case["logits"][case["target"]], abs=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_sums_to_the_answers_logits(family, x64):
    params, batch = model(family, "qa", "float64"), jx.encode(tokenizer(family), TEXTS, PAIRS)
    assert error(jx.decompx(params, batch).sum(-1), jx.logits(params, batch).max(1).sum(-1)) < 1e-8
