"""In tiles, every method gives the scores of the whole matrix, and stays a function to transform."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as Spec

import jaxplain as jx
from jaxplain.methods.scoring.registry import all_methods
from tests.families import PAIRS, TEXTS, model, on_the_left, tokenizer
from tests.methods.matrix import TRACEABLE, options
from tests.support import error, exhaustive, slow

TILE = 7  # divides none of the widths below
SWEEPING = [
    "gradsam", "attcat", "attention_rollout", "attention_grad_cam", "generic_attention", "attention_cam",
    "transformer_attribution", "attn_lrp", "cp_lrp",
]  # fmt: skip
SECANT = ("attn_lrp", "cp_lrp")  # they divide by pre-activations, so a difference needs a short step
MASK = {"head_mask": np.array([[1, 0], [0, 1]])}
VARIANTS = {
    **{variant: ("gradsam", {"variant": variant}) for variant in ("att", "att_grad", "att_grad_r")},
    "signed by query": ("gradsam", {"variant": "att_x_att_grad", "axis": "query"}),
    "bare by query": ("gradsam", {"variant": "att_grad", "axis": "query"}),
    "mean query": ("raw_attention", {"query": "mean"}),
    "first block": ("raw_attention", {"layer": 0}),
    "mean rollout": ("attention_rollout", {"query": "mean"}),
    "mixed heads": ("attention_tracing", {"mix_heads": True}),
    "plain rules": ("full_lrp", {"rules": "plain", "alpha": 2.0}),
    "paper mask": ("mask_lrp", MASK | {"variant": "paper"}),
    "softer softmax": ("gradsam", {"rules": "gim"}),
    "soft mask by rules": ("mask_gradient", {"rules": "gim"}),
    "one pass": ("decompx", {"bias": "none"}),
    "deleting": ("iterative_removal", {"rounds": 3, "tries": 2, "removal": "delete", "base": "gradsam"}),
}


def specs_of(group, family, task):
    if group == "variants":
        extra = {"conv1d": ("full_lrp", {"projection_rule": "conv1d"})} if family == "gpt2" else {}
        return {key: own for key, own in (VARIANTS | extra).items() if (key, task) != ("deleting", "qa")}
    names = SWEEPING if group == "sweeping" else [name for name in all_names() if name not in SWEEPING]
    return {name: (name, options(name, family, "float64")) for name in names}


def all_names():
    return [*TRACEABLE, "attention_flow"]


def cases(*in_ci):
    for family, task in [("bert", "classifier"), ("gpt2", "classifier"), ("bert", "qa"), ("gpt2", "qa")]:
        for group in ("sweeping", "variants", "others"):
            yield (slow if (family, task, group) in in_ci else exhaustive)(family, task, group)


def assert_same(tiled, dense):
    assert {name: found for name in dense if not (found := error(tiled[name], dense[name])) < 1e-9} == {}


@pytest.mark.parametrize(
    ("family", "task", "group"),
    list(cases(("gpt2", "qa", "sweeping"))),
)
def test_padded_on_either_side_with_hidden_keys(family, task, group, x64):
    right = jx.encode(tokenizer(family), TEXTS, PAIRS, pad_to=30)
    # Hiding the first key leaves a causal query nothing to see, and hiding all leaves none to any query.
    right["key_mask"] = right["attention_mask"] * np.array([np.arange(30) % 3 != 0, [1] * 30, [0] * 30])
    batch = {name: np.concatenate([rows, on_the_left(right)[name]]) for name, rows in right.items()}
    params, specs = model(family, task, "float64"), specs_of(group, family, task)
    assert_same(jx.attribute(params.configured(tile=TILE), batch, specs), jx.attribute(params, batch, specs))


@pytest.mark.filterwarnings("ignore:integrated_gradients")
@pytest.mark.parametrize("count", [8, exhaustive(1)], ids=["packed", "alone"])
@pytest.mark.parametrize(("family", "task", "group"), list(cases(("bert", "classifier", "sweeping"))))
def test_packed_and_alone(family, task, group, count, x64):
    texts, pairs = ([*TEXTS, "a dull cast"] * 2)[:count], ([*PAIRS, "not bad"] * 2)[:count]
    params, specs = model(family, task, "float64"), specs_of(group, family, task)
    tiled, dense = (
        jx.Explainer(own, tokenizer(family), batch_tokens=128).explain(texts, specs, pairs=pairs)
        for own in (params.configured(tile=TILE), params)
    )
    for ours, expected in zip(tiled, dense, strict=True):
        assert ours.target == expected.target
        assert_same(ours.scores, expected.scores)


def like(tree):
    generator = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: generator.standard_normal(leaf.shape), tree)


@pytest.mark.parametrize(
    ("family", "name", "save_memory"),
    [
        slow("gpt2", "gradsam", False),
        slow("bert", "transformer_attribution", False),
        exhaustive("bert", "gradsam", True),
        *(
            exhaustive("bert", name, False)
            for name in (*SWEEPING[1:], "mask_lrp", "integrated_gradients", "alti")
            if name != "transformer_attribution"
        ),
    ],
)
def test_second_derivatives_match_finite_differences(family, name, save_memory, x64):
    params = model(family, dtype="float64").configured(tile=TILE, save_memory=save_memory)
    batch = jx.encode(tokenizer(family), TEXTS, PAIRS, pad_to=20)
    method = partial(getattr(jx, name), batch=batch, target=np.arange(3), **options(name))
    weights, direction = like(batch["input_ids"]), like(params)
    loss = jax.jit(jax.value_and_grad(lambda params: (method(params) * weights).sum()))
    step = 1e-8 if all_methods()[name].full_precision or name in SECANT else 1e-6
    above, below = (loss(optax.tree.add_scale(params, size, direction))[0] for size in (step, -step))
    slope = float(optax.tree.vdot(loss(params)[1], direction))
    assert slope == pytest.approx(float(above - below) / (2 * step), rel=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        *map(slow, ["logits", "gradsam"]),
        *map(exhaustive, ["occlusion", "integrated_gradients", "attn_lrp", "mask_lrp"]),
    ],
)
def test_forward_mode(name, x64):
    params, batch = model(dtype="float64"), jx.encode(tokenizer(), TEXTS, PAIRS)
    function = partial(getattr(jx, name), batch=batch, **options(name))

    def change(params):
        return jax.jit(lambda params: jax.jvp(function, (params,), (like(params),))[1])(params)

    step = 1e-8 if name in ("mask_lrp", *SECANT) else 1e-6
    above, below = (function(optax.tree.add_scale(params, size, like(params))) for size in (step, -step))
    assert error(dense := change(params), (above - below) / (2 * step)) < 1e-4
    assert error(change(params.configured(tile=TILE)), dense) < 1e-9


def test_grad_sam_in_tiles_is_that_of_the_whole_matrix():
    params, batch = model("gpt2"), jx.encode(tokenizer("gpt2"), TEXTS, PAIRS)
    assert error(jx.gradsam(params.configured(tile=TILE), batch), jx.gradsam(params, batch)) < 1e-5


@pytest.mark.slow
def test_under_vmap_and_shard_map():
    params, batch = model("gpt2"), jx.encode(tokenizer("gpt2"), [*TEXTS, "a"], [*PAIRS, "b"])
    tiled, expected = params.configured(tile=TILE), jx.gradsam(params, batch)
    assert error(jax.jit(jax.vmap(jx.gradsam, (None, 0)))(tiled, batch), expected) < 1e-5
    mesh = Mesh(np.array(jax.devices()[:2]), ("rows",))
    sharded = jax.shard_map(jx.gradsam, mesh=mesh, in_specs=(Spec(), Spec("rows")), out_specs=Spec("rows"))
    assert error(jax.jit(sharded)(tiled, batch), expected) < 1e-5


@pytest.mark.slow
def test_float32_gradients_are_finite_where_whole_tiles_are_padding():
    params, batch = model("gpt2").configured(tile=TILE), jx.encode(tokenizer("gpt2"), TEXTS, pad_to=30)
    batch = {name: np.concatenate([rows, on_the_left(batch)[name]]) for name, rows in batch.items()}
    gradient = jax.jit(jax.grad(lambda params: jnp.square(jx.attcat(params, batch)).sum()))(params)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert gradient.blocks[0].branches[0].qkv.kernel[...].any()


@pytest.mark.parametrize("backend", ["gpu", "tpu"])
def test_an_accelerators_tiles_lower_for_it(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setenv("JAXPLAIN_KERNELS", "off")
    leaves, structure = jax.tree.flatten(model(dtype="bfloat16").configured(name=backend))
    batch = {name: jax.ShapeDtypeStruct((2, 3000), jnp.int32) for name in ("input_ids", "attention_mask")}
    function = jax.jit(lambda leaves, batch: jx.gradsam(jax.tree.unflatten(structure, leaves), batch))
    platform = {"gpu": "cuda", "tpu": "tpu"}[backend]
    program = jax.export.export(function, platforms=[platform])(leaves, batch).mlir_module()
    assert "x1024x1024xbf16" in program and "3000x3000" not in program
    assert "stablehlo.case" not in program  # for which an accelerator would wait for the host
