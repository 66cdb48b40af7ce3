"""Decoders of billions of weights: one that is run, and one of which only the compiler's plan is made."""

import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxplain as jx
from bench.common import in_new_process
from bench.synthetic import llama_settings, part_groups, write_random_llama
from bench.whole_runs import COMMAND, whole_process
from jaxplain.checkpoints.loading import assembled
from jaxplain.devices.sharding import sharding_of, weights_mesh
from jaxplain.models.layers import Linear, Norm, Table

HALVED = "--dtype", "bfloat16", "--weight-dtype", "bfloat16"


def billion(setup):
    """The whole command on one sentence."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = in_new_process(write_random_llama, Path(scratch), 2048, 16)
        output, sentence = folder / "scores.jsonl", " ".join(f"w{number}" for number in range(20))
        spent, peak = whole_process(
            scratch, *COMMAND, "explain", sentence, "-m", folder, "-o", output, *HALVED
        )
        scores = jx.load_results(output)[0].scores["gradsam"]
        if not (np.isfinite(scores).all() and scores.any()):
            raise SystemExit("The command gave no usable scores.")
        size = (folder / "model.safetensors").stat().st_size / 1e9
    return {"file_gigabytes": size, "peak_gigabytes": peak, "seconds": spent}


def _shapes_only(config, groups, mesh):
    def module(name, part):
        width = sum(part.outputs.values())
        shape, dtype = ((width,), jnp.float32) if part.kind == "norm" else ((part.rows, width), jnp.bfloat16)
        weight = jax.ShapeDtypeStruct(shape, dtype, sharding=mesh and sharding_of(mesh, name, shape))
        if part.kind == "norm":
            return Norm(weight, None, config.epsilon, centres=False)
        return Table(weight) if part.kind == "table" else Linear(weight, None)

    body, head, *blocks = ({name: module(name, part) for name, part in group.items()} for group in groups)
    return assembled(config, body, head, blocks)


def _plan(tokens, devices):
    """Gigabytes on each device, by this CPU's compiler, with an accelerator's tiles and products."""
    jax.config.update("jax_num_cpu_devices", devices)
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "config.json").write_text(json.dumps(llama_settings(4096, 32)))
        config, groups = part_groups(scratch)
    config = replace(config, dtype="bfloat16", save_memory=True)
    params = _shapes_only(config, groups, weights_mesh(0, shard=True))
    batch = dict.fromkeys(("input_ids", "attention_mask"), jax.ShapeDtypeStruct((1, tokens), jnp.int32))
    start = time.perf_counter()
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        plan = jax.jit(jx.gradsam).lower(params, batch).compile().memory_analysis()
    sizes = {"weights": plan.argument_size_in_bytes / 1e9, "working": plan.temp_size_in_bytes / 1e9}
    return sizes | {"compile_seconds": time.perf_counter() - start}


def eight_billion(setup):
    with mock.patch.dict(os.environ, JAX_PLATFORMS="cpu"):
        return {
            "plans": [
                {"tokens": tokens, "devices": devices} | in_new_process(_plan, tokens, devices)
                for tokens in (8192, 32768)
                for devices in (1, 8)
            ]
        }
