"""A device's scores against the CPU's, on short packed rows and on a row long enough for tiles."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import spearmanr

import jaxplain as jx
from bench.common import in_new_process, worst_error
from bench.contestants import agreed
from bench.synthetic import random_texts, write_random_bert, write_random_gpt2

# In float32. Chefer's rules divide by sums that nearly cancel, so the order of a sum shows in them.
_ALLOWED = {"gradsam": 1e-3, "attcat": 1e-3, "attn_lrp": 1e-3, "transformer_attribution": 5e-2}
_LEAST_SPEARMAN = 0.98  # of Grad-SAM in bfloat16


def _scores(folder, dtype, methods):
    texts = [*random_texts(12, 20, 44)[0], *random_texts(1, 1500, 1501)[0]]
    # All target the same class, since a random model's two logits are close.
    results = jx.Explainer(folder, dtype=dtype, progress=False).explain(texts, methods, target=0)
    return {method: [result.scores[method] for result in results] for method in methods}


def agreement(setup):
    results = {}
    for family, write in {"bert": write_random_bert, "gpt2": write_random_gpt2}.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = write(Path(scratch), width=128, layers=2, heads=2, positions=2048)
            with mock.patch.dict(os.environ, JAX_PLATFORMS="cpu"):
                expected = in_new_process(_scores, folder, "float32", list(_ALLOWED))
            exact, rounded = (
                _scores(folder, "float32", list(_ALLOWED)),
                _scores(folder, "bfloat16", ["gradsam"]),
            )
        errors = {
            name: agreed(worst_error(exact[name], expected[name]), most) for name, most in _ALLOWED.items()
        }
        pairs = zip(rounded["gradsam"], expected["gradsam"], strict=True)
        spearman = np.mean([spearmanr(ours, theirs).statistic for ours, theirs in pairs])
        agreed(1 - spearman, 1 - _LEAST_SPEARMAN)
        results[family] = {"error_against_cpu": errors, "bfloat16_spearman": spearman}
    return results
