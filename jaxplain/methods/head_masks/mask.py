"""Which attention heads Mask-LRP keeps, and the file that stores it."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Array, Bool, Float

from jaxplain.basics.arrays import as_array, is_traced, namespace
from jaxplain.basics.atomic import write_lines
from jaxplain.basics.errors import JaxplainError, check_choice, check_format_version, warn
from jaxplain.basics.places import local_path
from jaxplain.models.config import Config
from jaxplain.results.circuits import Circuit, load_circuit

FORMAT = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadMask:
    """As an array, the 0/1 union of its two kinds."""

    model: str
    positional: Bool[np.ndarray, "L H"]
    syntactic: Bool[np.ndarray, "L H"]
    statistics: dict[str, Any] = field(default_factory=dict, repr=False)  # its thresholds and counts

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Float[np.ndarray, "L H"]:
        return (self.positional | self.syntactic).astype(dtype or np.float32)

    def only(self, kind: Literal["positional", "syntactic"]) -> "HeadMask":
        """With the heads of one kind alone."""
        check_choice("kind of head", kind, ("positional", "syntactic"))
        return self._ablated(
            f"only {kind}", self.positional * (kind == "positional"), self.syntactic * (kind == "syntactic")
        )

    def random(self, seed: int = 0) -> "HeadMask":
        """As many heads, placed at random."""
        places = np.random.default_rng(seed).permutation(self.positional.size).reshape(self.positional.shape)
        return self._ablated(
            f"random, seed {seed}", self.positional.flat[places], self.syntactic.flat[places]
        )

    def corrupted(self, rate: float, seed: int = 0) -> "HeadMask":
        """With this share of the masked heads let back in, at random. They count as both kinds."""
        if not 0 <= rate <= 1:
            raise JaxplainError(f"The corruption rate is {rate}. Give 0 to 1.")
        masked = np.random.default_rng(seed).permutation(np.flatnonzero(np.asarray(self) == 0))
        added = np.zeros_like(self.positional)
        added.flat[masked[: int(round(rate * len(masked), 9))]] = True  # 0.7 * 90 must count as 63
        return self._ablated(
            f"corrupted at {rate}, seed {seed}", self.positional | added, self.syntactic | added
        )

    def _ablated(self, how: str, positional: np.ndarray, syntactic: np.ndarray) -> "HeadMask":
        statistics = self.statistics | {"ablations": [*self.statistics.get("ablations", ()), how]}
        return replace(self, positional=positional, syntactic=syntactic, statistics=statistics)

    def save(self, path: str | Path) -> None:
        """As JSON, which `load_head_mask` reopens."""
        content = {
            "format": FORMAT,
            "model": self.model,
            "positional": self.positional.astype(int).tolist(),
            "syntactic": self.syntactic.astype(int).tolist(),
            "statistics": self.statistics,
        }
        write_lines([json.dumps(content)], path)


def load_head_mask(path: str | Path) -> HeadMask:
    """Open a file from `jaxplain heads` or `HeadMask.save`."""
    try:
        content = json.loads(local_path(path).read_text(encoding="utf-8-sig"))
        check_format_version(content.get("format"), FORMAT, path)
        positional, syntactic = np.array([content["positional"], content["syntactic"]], bool)
        model, statistics = content["model"], content["statistics"]
        return HeadMask(model=model, positional=positional, syntactic=syntactic, statistics=statistics)
    except JaxplainError:
        raise
    except (OSError, ValueError, KeyError, AttributeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not one"
        raise JaxplainError(
            f"Cannot read the head mask {path}: {cause}. Make one with `jaxplain heads`."
        ) from error


def head_mask_array(given: Any, config: Config) -> Float[Array | np.ndarray, "L H"]:
    """From an array, a HeadMask, a Circuit or a file's path."""
    if isinstance(given, str | Path):
        try:
            given = load_circuit(given)
        except JaxplainError:
            given = load_head_mask(given)
    mask = as_array("head_mask", given)
    owner = f"is for {given.model} and " if isinstance(given, HeadMask | Circuit) else ""
    if mask.shape != (config.layers, config.heads):
        raise JaxplainError(
            f"The head mask {owner}has shape {mask.shape}, but {config.name} has {config.layers} blocks of "
            f"{config.heads} heads. Make one for it with `jaxplain heads`."
        )
    if not is_traced(mask) and not np.isin(mask, (0, 1)).all():
        raise JaxplainError("The head mask holds values other than 0 and 1. Use 1 for a head to keep.")
    if isinstance(given, HeadMask | Circuit) and Path(given.model).name != Path(config.name).name:
        warn(f"The head mask was found on {given.model}, not {config.name}. Heads differ between models.")
    # A traced mask cannot be refused.
    return namespace(mask).where((mask == 0) | (mask == 1), mask, np.nan).astype(config.float_type)
