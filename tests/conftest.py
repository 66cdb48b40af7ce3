import os

import jax
import pytest
from hypothesis import settings

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", False)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """On tiny models compiling is nearly all of the time, so it is cut short.

    Real checkpoints get the compiler that users get, since unoptimised code rounds differently.
    """
    if "hub" in config.option.markexpr.replace("not hub", ""):
        return
    flags = ["--xla_backend_optimization_level=0", os.environ.get("XLA_FLAGS", "")]
    if jax.__version__.startswith("0.10."):  # XLA aborts on a flag that it does not know
        flags += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
    os.environ["XLA_FLAGS"] = " ".join(flags).strip()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
