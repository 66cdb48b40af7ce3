import os

import jax
import pytest
from hypothesis import settings

# The models are tiny, so compiling is nearly all of the time. XLA aborts on a flag that it does not know.
_FLAGS = ["--xla_backend_optimization_level=0", os.environ.get("XLA_FLAGS", "")]
if jax.__version__.startswith("0.10."):
    _FLAGS += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
os.environ["XLA_FLAGS"] = " ".join(_FLAGS).strip()
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", False)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
