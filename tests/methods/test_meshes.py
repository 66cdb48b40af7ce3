"""Batches on a mesh, as JAX's users make them, with the plain code and with the kernels."""

import re
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

import jaxplain as jx
from jaxplain.basics.platforms import CPU, GPU, TPU, interpreted, pretending
from tests.families import PAIRS, TEXTS, checkpoint, model, tokenizer
from tests.support import error, exhaustive, slow

PLATFORMS = {"plain": CPU, "triton": interpreted(GPU), "mosaic": interpreted(TPU)}
COLLECTIVE = r"all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"


def batch_of(family="bert"):
    return jx.encode(tokenizer(family), [*TEXTS, "a"], [*PAIRS, "b"])


def on(kind, tree):
    mesh = jax.make_mesh(
        (2,), ("data",), (AxisType.Auto if kind in ("auto", "in_shardings") else AxisType.Explicit,)
    )
    return mesh, jax.device_put(tree, NamedSharding(mesh, Spec("data")))


@pytest.mark.parametrize(
    "kind", ["explicit", slow("auto"), exhaustive("set_mesh"), slow("shard_map"), exhaustive("in_shardings")]
)
@pytest.mark.parametrize("platform", ["plain", slow("triton"), exhaustive("mosaic")])
def test_data_parallel_grad_sam_has_no_collective(kind, platform):
    if (kind, platform) == ("shard_map", "mosaic"):
        pytest.skip("Pallas cannot interpret a TPU's prefetch there; test_kernels.py lowers it")
    params, expected = model(), jx.gradsam(model(), batch_of())
    mesh, batch = on(kind, batch_of())
    function = jx.gradsam
    if kind == "shard_map":
        function = jax.shard_map(function, mesh=mesh, in_specs=(Spec(), Spec("data")), out_specs=Spec("data"))
    placed = {"in_shardings": (None, batch["input_ids"].sharding)} if kind == "in_shardings" else {}
    batch = batch_of() if placed else batch
    with pretending(PLATFORMS[platform]), jax.set_mesh(mesh) if kind == "set_mesh" else nullcontext():
        program = jax.jit(function, **placed).lower(params, batch).compile()
        scores = program(params, batch)
    assert error(scores, expected) < 1e-5 and scores.sharding.spec[0] == "data"
    assert not re.search(COLLECTIVE, program.as_text())
    assert ("to_keys" in program.as_text()) == (platform != "plain")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_jitted", "is_set"), [(True, True), (False, False), exhaustive(True, False), exhaustive(False, True)]
)
def test_every_kind_of_function_takes_an_explicit_mesh(is_jitted, is_set):
    wrap = jax.jit if is_jitted else lambda function: function

    def everything(params, batch, labels):
        scores = jx.attribute(params, batch, ["attcat"], labels)["attcat"]
        inside = jx.intermediates(params, batch).hidden_states
        metrics = jx.aopc(params, batch, scores), jx.hiding_game(params, batch, scores, labels)
        return scores, inside, jx.logits(params, batch), jx.word_embeddings(params, batch), *metrics

    params, inputs = model(), (batch_of(), np.array([0, 1, 2, 0]))
    expected, (mesh, sharded) = everything(params, *inputs), on("explicit", inputs)
    with jax.set_mesh(mesh) if is_set else nullcontext():
        found = wrap(everything)(params, *sharded)
    assert max(map(error, found, expected)) < 1e-5
    assert [own.sharding.spec[:1] for own in found] == [("data",)] * 5 + [()]


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["plain", "triton"])
def test_a_gradient_through_an_explanation_on_an_explicit_mesh(platform):
    gradient = jax.jit(jax.grad(lambda params, batch: jnp.square(jx.gradsam(params, batch)).sum()))
    expected, (mesh, batch) = gradient(model(), batch_of()), on("explicit", batch_of())
    params = jax.device_put(model(), NamedSharding(mesh, Spec()))
    with pretending(PLATFORMS[platform]):
        found = gradient(params, batch)
    assert (
        error(*(np.concatenate([np.ravel(x) for x in jax.tree.leaves(own)]) for own in (found, expected)))
        < 1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 2])
def test_kernels_with_weights_spread_over_devices(rows):
    """One row leaves the devices to the heads."""
    batch = {name: own[:rows] for name, own in batch_of().items()}
    expected = jx.gradsam(model(), batch)
    with pretending(PLATFORMS["triton"]):
        assert error(jx.gradsam(jx.load_model(checkpoint(), shard=True), batch), expected) < 1e-5
