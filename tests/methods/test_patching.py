"""Patching heads, neurons, the residual stream and edges."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jaxplain as jx
from jaxplain.methods.patching.edges import existing_edges
from tests.families import explainer, model, tokenizer
from tests.support import error, exhaustive, slow

TEXTS, AGAINST = ["the film is good", "a bad plot"], ["the plot is dull", "a fine cast"]


def batches(family):
    batch = jx.encode(tokenizer(family), TEXTS)
    return batch, batch | {"input_ids": np.roll(batch["input_ids"], 1, 0) % 100 + 5}


@pytest.mark.parametrize("family", [slow("llama"), *map(exhaustive, ["bert", "modernbert", "granite"])])
def test_weights_of_0_are_the_batch_and_of_1_the_source(family):
    params, (batch, source) = model(family), batches(family)
    config, tokens = params.config, batch["input_ids"].shape[1]
    shapes = {"residual": (config.layers, tokens)} | (
        {} if family == "bert" else {"edges": existing_edges(config).shape}
    )
    for of, shape in shapes.items():
        ends = jax.vmap(lambda own, of=of: jx.patched_logits(params, batch, source, **{of: own}))
        plain, patched = ends(np.stack([np.zeros(shape), np.ones(shape)]))
        assert error(plain, jx.logits(params, batch)) < 1e-5
        assert error(patched, jx.logits(params, source)) < 1e-4


@pytest.mark.parametrize("of", [slow("edges"), *map(exhaustive, ["heads", "neurons", "residual"])])
def test_the_gradient_is_that_of_the_primitive_and_its_integral_is_complete(of):
    params, (batch, source) = model("gpt2", "lm"), batches("gpt2")
    last, ids = batch["attention_mask"].sum(-1) - 1, np.array([[7, 9], [8, 3]])

    def outputs(weights):
        logits = jx.patched_logits(params, batch, source, **{of: weights})
        return logits[np.arange(2), last, ids[0]] - logits[np.arange(2), last, ids[1]]

    estimate = lambda **options: jx.effects(params, batch, jx.contrast(*ids), source=source, of=of, **options)  # noqa: E731
    found = estimate()
    zeros = np.zeros(found.shape[1:], np.float32)
    assert error(found, jax.jacrev(outputs)(zeros)) < 1e-4
    totals = estimate(method="integrated", steps=24).sum(-1)
    assert (
        error(totals[:, 0] if of == "residual" else totals.sum(-1), outputs(zeros + 1) - outputs(zeros))
        < 1e-2
    )


@pytest.mark.parametrize("family", list(map(exhaustive, ["bert", "qwen3_5_text", "gemma4_text", "mixtral"])))
def test_exact_patching_is_the_primitive_with_one_weight(family):
    params, (batch, _) = model(family), batches(family)
    for source in ("mean", "zero"):
        ours = jax.jit(lambda own, source=source: jx.effects(params, own, 1, source=source, method="exact"))(
            batch
        )
        ones = np.eye(ours[0].size).reshape(-1, *ours.shape[1:])
        each = jax.vmap(lambda own, source=source: jx.patched_logits(params, batch, source, heads=own))(ones)
        assert error(ours.reshape(2, -1).T, (each - jx.logits(params, batch))[..., 1]) < 1e-4


@pytest.mark.slow
def test_a_heads_output_is_its_attention_times_its_values():
    params, (batch, _) = model(), batches("bert")
    found = jx.intermediates(params, batch, head_outputs=True)
    kernel, bias = params.blocks[1].branches[0].qkv.arrays
    values = (found.hidden_states[:, 1] @ kernel + bias)[..., -16:].reshape(2, -1, 2, 8)
    assert (
        error(found.head_outputs[:, 1], np.einsum("bhqk,bkhd->bhqd", found.attentions[:, 1], values)) < 1e-5
    )


@pytest.mark.parametrize(
    ("method", "of"),
    [
        slow("lrp", "heads"),
        exhaustive("exact", "heads"),
        *(exhaustive("lrp", of) for of in ("neurons", "residual", "edges")),
    ],
)
def test_effects_have_a_gradient(method, of, x64):
    params, (batch, source) = model("llama", dtype="float64"), batches("llama")
    total = jax.jit(
        lambda params: (jx.effects(params, batch, 0, source=source, of=of, method=method) ** 2).sum()
    )
    above, below = (
        total(jax.tree.map(lambda x, step=step: x * (1 + step), params)) for step in (1e-6, -1e-6)
    )
    slope = sum(map(jax.numpy.vdot, jax.tree.leaves(jax.grad(total)(params)), jax.tree.leaves(params)))
    assert float(slope) == pytest.approx(float(above - below) / 2e-6, rel=1e-4)


@pytest.mark.slow
def test_from_texts_to_a_circuit_that_masks_heads(tmp_path):
    own = explainer(progress=False)
    found = own.effects(TEXTS, against=AGAINST, target=jx.contrast(0, 1))
    (name, effect), *_ = found.top()
    assert found.mean[*map(int, name.split("."))] == effect and abs(effect) == abs(found.mean).max()
    assert error(jx.plot_effects(found).axes[0].images[0].get_array(), found.mean) == 0
    curve = found.faithfulness(found.circuit(4))
    assert curve.sizes.tolist() == [1, 2, 3, 4] and np.allclose(
        [curve.faithfulness[-1], curve.random[-1]], 1, atol=1e-3
    )
    found.circuit(2).save(path := tmp_path / "circuit.json")
    kept, batch = np.asarray(jx.load_circuit(path)), jx.encode(own.tokenizer, TEXTS)
    assert kept.sum() == 2
    assert (
        error(jx.mask_lrp(own.params, batch, head_mask=path), jx.mask_lrp(own.params, batch, head_mask=kept))
        == 0
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("of", "method"), [("heads", "exact"), ("residual", "exact"), ("neurons", "gradient")]
)
def test_texts_are_patched_exactly_unless_the_parts_are_too_many(of, method):
    own = explainer(progress=False)
    found = own.effects(TEXTS[0], AGAINST[0], of=of)
    batch, source = (jx.encode(own.tokenizer, each[:1]) for each in (TEXTS, AGAINST))
    assert found.method == method
    expected = jx.effects(own.params, batch, source=source, of=of, method=method)
    assert error(found.values, expected[..., : found.values.shape[-1]]) < 1e-4


def test_the_sample_of_a_circuit_opens():
    circuit = jx.load_circuit(Path(__file__).parents[1] / "samples" / "circuit.json")
    assert (circuit.model, circuit.of, circuit.effects.tolist()) == ("tiny", "heads", [[0, -1.5], [0.25, 0]])


@pytest.mark.parametrize(
    ("family", "head", "arguments", "message"),
    [
        ("bert", "classifier", {"of": "edges"}, "has no edges"),
        ("gemma3_text", "lm", {"of": "edges"}, "has no edges"),
        ("mixtral", "lm", {"of": "neurons"}, "has experts"),
        ("t5", "lm", {}, "encoder-decoder"),
        ("bert", "classifier", {"against": ["the plot is", "a fine cast"]}, "pair 0 do not line up at token"),
        ("bert", "classifier", {"against": AGAINST[:1]}, "2 texts, against 1"),
        ("bert", "classifier", {"of": "residual"}, "differ in length"),
        ("gpt2", "lm", {"against": "zero", "target": "zigzagging"}, "is .* tokens"),
    ],
)
def test_refusals(family, head, arguments, message):
    with pytest.raises(jx.JaxplainError, match=message):
        explainer(family, head, progress=False).effects(TEXTS, **{"against": AGAINST} | arguments)


def test_a_source_and_weights_must_fit():
    params, (batch, source) = model(), batches("bert")
    with pytest.raises(jx.JaxplainError, match="do not line up"):
        jx.effects(params, batch, source=jx.encode(tokenizer(), TEXTS[::-1]))
    with pytest.raises(jx.JaxplainError, match=r"Give \(2, 2\) or"):
        jx.patched_logits(params, batch, source, heads=np.ones(4))
