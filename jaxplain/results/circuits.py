"""The effects of a model's parts, and circuits: sets of heads or edges, with the file that stores one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxplain.basics.atomic import write_lines
from jaxplain.basics.errors import JaxplainError, check_choice, check_count, check_format_version
from jaxplain.basics.places import local_path
from jaxplain.basics.strict_json import parse_object, reading, to_json

FORMAT = 1
_JOINTS = {"heads": ".", "neurons": ".", "residual": " at ", "edges": " → "}


class Curve(NamedTuple):
    sizes: Int[np.ndarray, " K"]
    faithfulness: Float[np.ndarray, " K"]
    random: Float[np.ndarray, " K"]


@dataclass(frozen=True, eq=False)
class Circuit:
    """Some heads or edges, each with its effect, in an array that is 0 elsewhere. As an array, it is 1 on those."""

    model: str
    of: str
    effects: Float[np.ndarray, "n m"]

    def __post_init__(self) -> None:
        check_choice("kind of circuit", self.of, ("heads", "edges"))
        object.__setattr__(self, "effects", own := np.asarray(self.effects, float))
        if own.ndim != 2 or not (np.isfinite(own).all() and own.any()):
            raise JaxplainError(
                "A circuit needs a table of finite effects, not all 0. Give their mean over texts."
            )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Float[np.ndarray, "n m"]:
        return (self.effects != 0).astype(dtype or np.float32)

    def __repr__(self) -> str:
        return f"Circuit(of {np.count_nonzero(self.effects)} {self.of} of {self.model})"

    def save(self, path: str | Path) -> None:
        """As JSON, which `load_circuit` reopens."""
        write_lines([to_json({"format": FORMAT, **vars(self), "effects": self.effects.tolist()})], path)


def load_circuit(path: str | Path) -> Circuit:
    """Open a file from `jaxplain patch` or `Circuit.save`."""
    with reading(path):
        content = parse_object(local_path(path).read_bytes(), str(path))
    check_format_version(content.get("format"), FORMAT, path)
    try:
        return Circuit(content["model"], content["of"], content["effects"])
    except (KeyError, TypeError, ValueError) as error:
        raise JaxplainError(f"{path} holds no circuit. Make one with `jaxplain patch`.") from error


@dataclass(frozen=True, eq=False)
class Effects:
    """What patching each part does to each text's target, with the names of the table's rows and columns."""

    model: str
    of: str
    method: str
    values: Float[np.ndarray, "B n m"] = field(repr=False)
    rows: list[str] = field(repr=False)
    columns: list[str] = field(repr=False)
    faithfulness: Callable[[Circuit], Curve] = field(repr=False)  # on the same texts

    @property
    def mean(self) -> Float[np.ndarray, "n m"]:
        return self.values.mean(0)

    def _strongest(self, count: int) -> tuple[np.ndarray, ...]:
        check_count("The number of parts", count)
        order = np.argsort(-abs(self.mean), None, stable=True)[: min(count, np.count_nonzero(self.mean))]
        return np.unravel_index(order, self.mean.shape)

    def top(self, count: int = 10) -> list[tuple[str, float]]:
        """The parts with the largest mean effects of either sign, by name."""
        mean, places = self.mean, zip(*self._strongest(count), strict=True)
        return [(self.rows[a] + _JOINTS[self.of] + self.columns[b], float(mean[a, b])) for a, b in places]

    def circuit(self, count: int) -> Circuit:
        """Of the `top` heads or edges."""
        if not self.mean.any():
            raise JaxplainError("No part has any effect. Patch from texts that differ from these.")
        kept, places = np.zeros_like(self.mean), self._strongest(count)
        kept[places] = self.mean[places]
        return Circuit(self.model, self.of, kept)
