"""What the compiler for an H100 makes of experts and of recurrent blocks, against the products that they need."""

import math
import tempfile
from functools import partial
from pathlib import Path

from bench import synthetic
from bench.common import in_new_process
from bench.gpu_plan.card import cards
from bench.gpu_plan.counts import counts
from bench.gpu_plan.jobs import pure

TOKENS = 8192
_LAYER_TYPES = ["linear_attention"] * 3 + ["full_attention"]
MODELS = {
    "hybrid": partial(synthetic.write_random_hybrid, width=1024, layer_types=_LAYER_TYPES),
    "experts": partial(synthetic.write_random_experts, layers=4),
}


def _active_weights(folder):
    config, (_, _, *blocks) = synthetic.part_groups(folder)
    shares = {"linear": 1, "stack": config.routing and config.routing.chosen / config.routing.experts}
    parts = [part for block in blocks for part in block.values() if part.kind in shares]
    return sum(shares[part.kind] * math.prod(shape) for part in parts for shape in part.shapes().values())


def planned(write, tokens=TOKENS):
    """One forward and one backward pass. Neither side counts the products inside attention's kernels."""
    cards()
    with tempfile.TemporaryDirectory() as scratch:
        folder = write(Path(scratch))
        (program,) = pure("gradient_x_input", 1, tokens, folder, "bfloat16", task="generation").values()
        return counts(program) | {"needed_tflop": 4 * _active_weights(folder) * tokens / 1e12}


def plan(given):
    return {name: in_new_process(planned, write) for name, write in MODELS.items()}
