"""Every family and head against stored outputs of PyTorch `transformers`, run on each text unpadded."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplain as jx
from jaxplain.inputs.text.encoding import encoder_for
from jaxplain.methods.passes.forward import Forward
from jaxplain.methods.rules.gradient import GradientRules
from jaxplain.models.targets.units import ByToken
from jaxplain.runtime.engine import Engine, Work
from tests.families import (
    FIRST_FAMILIES,
    FOLDER,
    HEADS,
    PAIRS,
    RECENT_FAMILIES,
    TEXTS,
    WITHOUT_PEER,
    explainer,
    model,
    on_the_left,
    tokenizer,
)
from tests.support import error, exhaustive, slow


@cache
def stored():
    with np.load(FOLDER / "outputs.npz") as file:
        return dict(file)


def expected(family, head, row, name):
    return stored()[f"{family}/{head}/{row}/{name}"]


@pytest.mark.parametrize("head", ["classifier", *map(slow, HEADS[1:])])
@pytest.mark.parametrize("family", FIRST_FAMILIES)
def test_padded_on_either_side(family, head):
    right = jx.encode(tokenizer(family), TEXTS, PAIRS, pad_to=24)
    batch = {name: np.concatenate([rows, on_the_left(right)[name]]) for name, rows in right.items()}
    ours = jx.intermediates(model(family, head), batch)
    assert error(jx.logits(model(family, head), batch), ours.logits) < 1e-5
    for place, real in enumerate(batch["attention_mask"].astype(bool)):
        found = {
            "input_ids": batch["input_ids"][place, real],
            "logits": np.asarray(ours.logits)[place][real if head in ("qa", "lm") else ...],
            "attentions": np.asarray(ours.attentions)[place][:, :, real][..., real],
            "hidden_states": np.asarray(ours.hidden_states)[place][:, real],
        }
        for name, values in found.items():
            assert error(values, expected(family, head, place % len(TEXTS), name)) < 1e-4, name


@pytest.mark.parametrize("family", RECENT_FAMILIES)
def test_a_recent_familys_insides(family):
    batch = on_the_left(jx.encode(tokenizer(family), TEXTS, PAIRS))
    ours = jax.tree.map(np.asarray, jx.intermediates(model(family), batch))
    for row, real in enumerate(batch["attention_mask"].astype(bool)):
        found = {
            "input_ids": batch["input_ids"][row, real],
            "logits": ours.logits[row],
            "attentions": ours.attentions[row][model(family).config.attending_layers][:, :, real][..., real],
            "hidden_states": ours.hidden_states[row][:, real],
        }
        for name, values in found.items():
            assert error(values, expected(family, "classifier", row, name)) < 1e-4, name


@pytest.mark.parametrize("head", [*map(slow, ["qa", "lm"]), *map(exhaustive, HEADS[1:4])])
@pytest.mark.parametrize("family", RECENT_FAMILIES)
def test_a_recent_familys_other_heads(family, head):
    if (family, head) in WITHOUT_PEER:
        pytest.skip("transformers has no such class")
    logits = jx.logits(model(family, head), jx.encode(tokenizer(family), TEXTS[1], PAIRS[1]))
    assert error(logits[0], expected(family, head, 1, "logits")) < 1e-4


def _everything(params, row, *_):
    forward = Forward(params, row, GradientRules(params.config), prune=False)
    # Each query's attention, moved so that its own text's keys come first.
    keys = (row.width + np.arange(row.width) + (np.arange(row.width) - row.positions)[:, None]) % row.width
    matrices = (forward.attention(layer, row.readout).matrix() for layer in range(params.config.layers))
    attention = [a[:, np.arange(row.width)[:, None], keys].mT for a in matrices]
    by_token = {"attentions": jnp.stack(attention), "hidden_states": jnp.stack(forward.tensors.hidden).mT}
    logits = ByToken(params.all_logits(forward.logits).T) if params.config.reads_every_token else params(row)
    return {name: ByToken(values) for name, values in by_token.items()} | {"logits": logits}


@pytest.mark.parametrize("head", [*map(slow, ["classifier", "qa", "lm"]), *map(exhaustive, HEADS[1:4])])
@pytest.mark.parametrize("family", FIRST_FAMILIES)
def test_packed(family, head):
    texts = [text.tokens for text in encoder_for(tokenizer(family))(TEXTS, PAIRS)]
    results = Engine(model(family, head)).run(Work(_everything, texts))
    for row, text in enumerate(texts):
        found = {
            "logits": results["logits"][row].T,
            "attentions": results["attentions"][row].mT[..., : len(text["input_ids"])],
            "hidden_states": results["hidden_states"][row].mT,
        }
        for name, values in found.items():
            assert error(values, expected(family, head, row, name)) < 1e-4, name


@pytest.mark.parametrize("head", HEADS[:4])
def test_each_head_has_its_own_kind_of_probability(head):
    logits = expected("bert", head, 0, "logits")
    own = {"classifier": np.exp(logits) / np.exp(logits).sum(), "regression": logits}.get(
        head, 1 / (1 + np.exp(-logits))
    )
    (result,) = explainer("bert", head).explain(TEXTS[0], "random", pairs=PAIRS[0])
    assert result.probability == pytest.approx(own.max(), abs=1e-5)
    assert result.target == logits.argmax()


def test_bfloat16_keeps_float32_weights_and_scores():
    batch = jx.encode(tokenizer(), TEXTS, PAIRS)
    exact, rounded = (jx.gradsam(model(dtype=dtype), batch, 0) for dtype in ("float32", "bfloat16"))
    assert rounded.dtype == model(dtype="bfloat16").words.embedding.dtype == np.float32
    assert 1e-5 < error(rounded, exact) < 0.05
    results = explainer(dtype="bfloat16").explain(TEXTS, pairs=PAIRS, target=0)
    for result, row in zip(results, np.asarray(rounded), strict=True):
        assert error(result.scores["gradsam"], row[: len(result.tokens)]) < 0.02
