import gc
import os
import shutil
import tempfile

import jax
import pytest
from hypothesis import settings

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", False)
gc.set_threshold(
    100_000, 20, 100
)  # tracing makes many small objects, and collecting took a seventh of the time

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """On tiny models compiling is half of the time, so it is cut short, and shared with commands and kernels.

    Real checkpoints get the compiler that users get, since unoptimised code rounds differently.
    """
    if config.option.markexpr.startswith("hub") or hasattr(config, "workerinput"):
        return
    flags = ["--xla_backend_optimization_level=0", os.environ.get("XLA_FLAGS", "")]
    if jax.__version__.startswith("0.10."):  # XLA aborts on a flag that it does not know
        flags += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
    cache = tempfile.mkdtemp(prefix="jaxplain-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache))
    os.environ["XLA_FLAGS"] = " ".join(flags).strip()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.15"


@pytest.fixture(scope="session", autouse=True)
def _own_cache_of_tokenizers(tmp_path_factory):
    """The tests' tokenizers would push the user's out."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxplain.models.checkpoints.cached_tokenizer.cache_folder", lambda: folder)
        yield


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="module")
def _chromium():
    """For one module, since its event loop would be in the way of the notebooks'."""
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(_chromium):
    """A tab, in which any error of a script fails the test."""
    errors = []
    with _chromium.new_context(viewport={"width": 1200, "height": 900}) as context:
        context.on("weberror", lambda own: errors.append(own.error))
        yield context.new_page()
    assert not errors
