"""Setting JAX up for a command. The library itself changes none of these settings."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax

from jaxplain.cli.options import WithExplainer
from jaxplain.errors import JaxplainError
from jaxplain.jobs.hosts import Hosts

_CACHE_BYTES = 256 << 20
_HEARTBEAT_SECONDS = 60


def start(dtype: str = "float32") -> Path | None:
    """Where traced programs may be kept, which is only in a cache folder of our own."""
    if dtype == "float64":
        jax.config.update("jax_enable_x64", True)
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is None and settings["jax_enable_compilation_cache"]:
        with suppress(OSError, RuntimeError):  # with no writable home, compile each time
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxplain"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(folder))
                jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
                return folder / "traced"
    return None


def _all_gpus_of_a_lone_task() -> list[int] | None:
    """Under Slurm, JAX takes one GPU for each task, even where a task has its host to itself."""
    tasks, gpus = os.environ.get("SLURM_NTASKS"), os.environ.get("CUDA_VISIBLE_DEVICES")
    is_alone = tasks is not None and tasks == os.environ.get("SLURM_STEP_NUM_NODES")
    if not (is_alone and gpus) or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    return list(range(len(gpus.split(","))))


def join_hosts(given: WithExplainer) -> Hosts:
    by_hand = [value is not None for value in (given.coordinator, given.hosts, given.host_index)]
    is_whole = all(by_hand) and given.distributed and given.host_index in range(given.hosts or 0)
    if any(by_hand) and not is_whole:
        raise JaxplainError(
            "--coordinator, --hosts and --host-index go together, with --distributed. "
            "Give all four, with the index below the number of hosts."
        )
    if not given.distributed:
        return Hosts(False)
    settings: dict[str, Any] = {"local_device_ids": _all_gpus_of_a_lone_task()}
    if given.coordinator:
        settings = {
            "coordinator_address": given.coordinator,
            # Left to itself, JAX would listen on every interface and probe for a cluster.
            "coordinator_bind_address": given.coordinator,
            "cluster_detection_method": "deactivate",
            "num_processes": given.hosts,
            "process_id": given.host_index,
        }
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, **settings)
    except (ValueError, RuntimeError) as error:
        raise JaxplainError(
            f"Cannot join the other hosts ({error}). Outside a TPU pod or Slurm, give --coordinator, --hosts and "
            "--host-index."
        ) from error
    hosts = Hosts(True)
    hosts.gather(None)  # once connected, the hosts notice at once when one of them dies
    return hosts
