"""The state of an unfinished training run, saved with Orbax."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxplain.atomic import cannot_write
from jaxplain.errors import warn
from jaxplain.runtime.journal import check_same_run, start_run


class Checkpoints:
    def __init__(self, folder: Path, identity: Mapping[str, str], resume: bool) -> None:
        self._folder = folder.resolve()
        if not check_same_run(folder, identity, resume):
            if any(folder.glob("[0-9]*")):
                warn(
                    f"Starting again, without the unfinished run in {folder}. --resume would have continued it."
                )
            self.remove()
            start_run(folder, identity)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def save(self, step: int, state: Any) -> None:
        try:
            self._manager.save(step, args=ocp.args.StandardSave(_by_path(state)))
        except (OSError, ValueError) as error:
            raise cannot_write(self._folder, OSError(" ".join(str(error).split())[:200])) from error

    def restore(self, state: Any) -> tuple[int, Any]:
        """The last saved step and its state; or 0 and `state` itself."""
        if (step := self._manager.latest_step()) is None:
            return 0, state
        like = _by_path(state)
        saved = self._manager.restore(step, args=ocp.args.StandardRestore(like))
        return step, jax.tree.unflatten(jax.tree.structure(state), [saved[path] for path in like])

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _by_path(state: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(state)
    return {_stored_name(path): np.asarray(leaf) for path, leaf in leaves}


def _stored_name(path: jax.tree_util.KeyPath) -> str:
    """Format 1 names a weight by its block and its part, without the module in between."""
    name = jax.tree_util.keystr(path, simple=True, separator="-")
    return re.sub(r"(blocks-\d+)-(?:attention|feed_forward)-", r"\1-", name)
