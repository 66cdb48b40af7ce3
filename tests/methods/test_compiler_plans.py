"""Some lines exist only to steer XLA. Each test here fails without one of them, by the compiler's own plan."""

import re
import tempfile
from functools import cache, partial
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxplain as jx
from bench.synthetic import write_random_bert
from tests.families import model

WIDTH = 64
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="the plans are a CPU's"),
]


@cache
def bert(layers, dtype="float32"):
    with tempfile.TemporaryDirectory() as folder:
        return jx.load_model(write_random_bert(Path(folder), WIDTH, layers, 4, 4096, 100), dtype)


def lowered(function, params, tokens, rows=1):
    batch = dict.fromkeys(("input_ids", "attention_mask"), jax.ShapeDtypeStruct((rows, tokens), jnp.int32))
    return jax.jit(function).lower(params, batch)


def plan(*given):
    # The other tests turn these emitters off, and they decide what is fused.
    options = {"xla_cpu_use_fusion_emitters": True} if jax.__version__.startswith("0.10.") else {}
    return lowered(*given).compile(options)


def kept_floats(*given):
    return plan(*given).memory_analysis().temp_size_in_bytes / 4


def flops(*given):
    return plan(*given).cost_analysis()["flops"]


def test_a_block_does_not_redo_the_backward_steps_of_those_above_it():
    """`standardised` divides by a full array."""
    shallow, deep = (plan(jx.gradient_x_input, bert(layers), 16, 2).cost_analysis() for layers in (3, 9))
    assert deep["bytes accessed"] < 3.3 * shallow["bytes accessed"]


def test_a_recomputed_block_waits_for_its_gradient():
    """`recomputed` adds a zero from that gradient to the block's input and to its biases."""
    assert kept_floats(jx.gradsam, bert(8).configured(save_memory=True), 4096) < 90 * 4096 * WIDTH


def test_decompx_reuses_its_states():
    """`map_onto` writes over a copy."""
    assert kept_floats(jx.decompx, bert(6), 64) < 8 * 64 * 64 * WIDTH


def test_a_single_row_gets_no_batch_axis():
    """`over_rows` leaves `vmap` out."""
    assert kept_floats(jx.gradsam, bert(2), 512) < 1.5e6


def test_a_rounded_kernel_gets_one_gradient_and_not_one_a_row():
    """`_weight_path` keeps that gradient out of the `custom_vjp`."""
    gradient = jax.grad(lambda params, batch: jx.logits(params, batch).sum())
    program = lowered(gradient, bert(2, "bfloat16"), 5, 7).as_text()
    assert f"<{WIDTH}x{4 * WIDTH}x" in program and f"<7x{WIDTH}x{4 * WIDTH}x" not in program


def test_no_product_in_attention_reads_its_left_side_transposed():
    """`onto_keys` puts a barrier behind the transpose."""
    program = plan(jx.gradsam, bert(3), 512).as_text()
    contracted = re.findall(r"f32\[2,16,512\]\S* dot\(.*lhs_contracting_dims=\{(\d)\}", program)
    assert set(contracted) == {"2"}


def test_two_rule_sets_share_their_forward_pass():
    forward = flops(jx.logits, bert(2), 64, 2)
    apart = sum(flops(method, bert(2), 64, 2) for method in (jx.gradsam, jx.attn_lrp))
    assert (
        flops(partial(jx.attribute, methods=["gradsam", "attn_lrp"]), bert(2), 64, 2) < apart - 0.8 * forward
    )


def test_a_targets_outputs_share_their_forward_pass():
    params = model("bert", "qa")
    one, both = (flops(partial(jx.attcat, explain=name), params, 32, 2) for name in ("start", "both"))
    assert both < 2 * one - 0.7 * flops(jx.logits, params, 32, 2)


def test_weights_in_bfloat16_are_widened_one_at_a_time(tmp_path):
    """`not_before` and `rows_by_bits` tie each to its input, for one row and for several."""
    folder = write_random_bert(tmp_path, 256, 8, 4, 64, 20_000)
    explainer = jx.Explainer(folder, dtype="bfloat16", weight_dtype="bfloat16", batch_tokens=128)
    explainer.explain(["a"] * 40)
    weights = sum(leaf.nbytes for leaf in jax.tree.leaves(explainer.params))
    assert max(explainer._pipeline.engine._needs.values()) < weights
