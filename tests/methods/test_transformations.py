"""Methods under jit, vmap, grad and export."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxplain as jx
from jaxplain.inputs.text.encoding import encoder_for
from jaxplain.inputs.text.tokens import TokenTable
from jaxplain.methods.scoring.binding import read_methods
from jaxplain.methods.scoring.one_row import explain_row
from jaxplain.methods.scoring.registry import all_methods
from jaxplain.runtime.packing import Placement, packed
from tests.families import PAIRS, TEXTS, checkpoint, model, tokenizer
from tests.methods.matrix import KINDS, TRACEABLE, options
from tests.support import error, exhaustive, slow

NO_GRADIENT = ("random", "iterative_removal", "iterative_lrp")
IN_CI = (*KINDS, "wu_ong_lrp", "mask_gradient", "deep_lift_shap", "attention_rollout", *NO_GRADIENT[:2])
DIFFERENTIATED = [
    ("bert", "classifier", "gradsam"),
    *(
        (slow if name in IN_CI else exhaustive)("bert", "classifier", name)
        for name in TRACEABLE
        if name != "gradsam"
    ),
    *((slow if name in KINDS[:1] else exhaustive)("gpt2", "qa", name) for name in KINDS),
    *(exhaustive("roberta", "classifier", name) for name in KINDS),
    slow("bert", "classifier", "gradsam:gim"),
    *(exhaustive("llama", "classifier", f"mask_gradient:{rules}") for rules in ("cp", "gim", "libra")),
]


def batch_of(family="bert"):
    return jx.encode(tokenizer(family), TEXTS, PAIRS)


def like(tree, seed):
    generator = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: generator.standard_normal(leaf.shape).astype(leaf.dtype), tree)


@pytest.mark.slow
def test_jit_and_vmap():
    params, batch = model(), dict(tokenizer()(list(TEXTS), padding=True, return_tensors="np"))
    plain = jx.gradsam(params, batch)
    assert error(jax.jit(jx.gradsam)(params, batch), plain) < 1e-6
    assert error(jax.vmap(jx.gradsam, (None, 0))(params, batch), plain) < 1e-5
    by_class = jax.vmap(jx.attcat, (None, None, 0))(params, batch, jnp.arange(4))
    assert error(by_class[0] - by_class[2], jx.attcat(params, batch, jx.contrast(0, 2))) < 1e-5
    assert np.isnan(by_class[3][batch["attention_mask"] == 1]).all()
    with pytest.raises(jx.JaxplainError, match="out of range"):
        jx.gradsam(params, batch, 3)


@pytest.mark.parametrize(("family", "task", "name"), DIFFERENTIATED)
def test_gradients_match_finite_differences(family, task, name, x64):
    """By the weights and by the input embeddings, each along a random direction."""
    params, batch = model(family, task, "float64"), batch_of(family)
    name, _, rules = name.partition(":")
    method = partial(
        getattr(jx, name), **options(name, family, "float64"), **({"rules": rules} if rules else {})
    )
    weights = like(batch["input_ids"] * 1.0, 0)
    point = params, np.asarray(params.words.embedding[...])[batch["input_ids"]]

    @jax.jit
    @jax.value_and_grad
    def loss(point):
        scores = method(point[0], batch | {"inputs_embeds": point[1]}, None if task == "qa" else np.arange(3))
        return (scores * weights + scores**2).sum()

    # Relevance divides by sums that nearly cancel, so it curves sharply.
    gradient, step = loss(point)[1], 1e-8 if all_methods()[name].full_precision else 1e-6
    for moved in (0, 1):
        direction = tuple(optax.tree.scale(index == moved, like(own, 1)) for index, own in enumerate(point))
        above, below = (loss(optax.tree.add_scale(point, size, direction))[0] for size in (step, -step))
        slope = float(optax.tree.vdot(gradient, direction))
        assert slope == pytest.approx(float(above - below) / (2 * step), rel=1e-4, abs=1e-9)
        assert (slope == 0) == (name in NO_GRADIENT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [(exhaustive if start else pytest.param)(TRACEABLE[start::4], id=TRACEABLE[start]) for start in range(4)],
)
def test_float32_gradients_are_finite_on_padded_and_packed_rows(names):
    params = model()
    texts = [text.tokens for text in encoder_for(tokenizer())(TEXTS[::2], PAIRS[::2])]
    bucket = packed([len(text["input_ids"]) for text in texts], narrowest=24)[0]
    calls = read_methods({name: (name, options(name)) for name in names}, params.config).values()

    def loss(params):
        total = 0
        for packs, members in ((True, [[0, 1], [1], []]), (False, [[0], [1]])):
            own = bucket._replace(rows=members, slots=3 if packs else 1)
            rows = Placement(TokenTable.of(texts), own, len(members)).rows(params.config.layout)
            chosen = [bound for bound in calls if bound.packs == packs]
            found = jax.vmap(partial(explain_row, params, target=None, methods=chosen, at_once=2))(rows)
            total += sum(jnp.square(result.scores).sum() for result in found.results)
        return total

    gradients = jax.tree.leaves(jax.jit(jax.grad(loss))(params))
    assert all(np.isfinite(leaf).all() for leaf in gradients) and any(leaf.any() for leaf in gradients)


@pytest.mark.slow
def test_bfloat16_gives_the_weights_their_gradient():
    def gradient(dtype):
        return jax.tree.leaves(
            jax.grad(lambda p: jnp.square(jx.attcat(p, batch_of(), 0)).sum())(model(dtype=dtype))
        )

    for rounded, exact in zip(gradient("bfloat16"), gradient("float32"), strict=True):
        assert abs(rounded - exact).max() <= 0.1 * abs(exact).max() + 1e-6


@pytest.mark.parametrize("name", [name if name in KINDS[:2] else slow(name) for name in TRACEABLE])
def test_lowers_for_accelerators(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")  # which the code asks while it is traced
    method = partial(getattr(jx, name), **options(name))
    leaves, structure = jax.tree.flatten(model(dtype="bfloat16").configured(name="tpu"))
    function = jax.jit(lambda leaves, batch: method(jax.tree.unflatten(structure, leaves), batch))
    exported = jax.export.export(function, platforms=["tpu", "cuda"])(leaves, batch_of())
    assert exported.out_avals[0].shape == batch_of()["input_ids"].shape
    if all_methods()[name].full_precision:
        program = exported.mlir_module()
        products = re.findall(r"stablehlo.dot_general.*", program)
        assert products and all("[HIGHEST, HIGHEST]" in line for line in products) and "bf16" not in program


def test_a_search_refuses_to_be_traced():
    with pytest.raises(jx.JaxplainError, match="runs on the host"):
        jax.jit(jx.beam_search)(model(), batch_of())


@pytest.mark.parametrize("family", [slow("bert"), exhaustive("gpt2")])
def test_saving_memory_changes_no_score_or_gradient(family, x64):
    batch, plain = batch_of(family), model(family, dtype="float64")

    @partial(jax.grad, has_aux=True)
    def gradient(params):
        scores = jx.attribute(params, batch, ["gradsam", "attcat", "transformer_attribution"])
        logits = jx.logits(params, batch, dropout_key=jax.random.key(0))
        return sum(jnp.square(own).sum() for own in (logits, *scores.values())), scores

    saving = jx.load_model(checkpoint(family), "float64", save_memory=True)
    programs = [jax.jit(gradient).lower(params) for params in (saving, plain)]
    assert programs[0].cost_analysis()["flops"] > 1.1 * programs[1].cost_analysis()["flops"]
    ours, expected = (
        jax.tree.leaves(own.compile()(params)) for own, params in zip(programs, (saving, plain), strict=True)
    )
    assert all(np.allclose(a, b, rtol=1e-6, atol=1e-9) for a, b in zip(ours, expected, strict=True))
