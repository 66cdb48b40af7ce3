import os

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", False)
# The models are tiny, so compiling is nearly all of the time.
jax.config.update("jax_optimization_level", "O0")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
