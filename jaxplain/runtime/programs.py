"""Traced programs, kept between runs of the command line. JAX's own cache keeps only the compiling."""

import hashlib
import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import flax
import jax
import jaxlib
import numpy as np
from jax.sharding import Mesh

from jaxplain.basics.cache_entries import read_entry, write_entry
from jaxplain.basics.memory import total_bytes
from jaxplain.basics.platforms import platform

_MOST_PROGRAMS = 64
_VERSIONED = ("jaxplain", "jax", "flax")  # whose code the key vouches for
_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


@contextmanager
def keeping_programs(folder: Path | None) -> Iterator[None]:
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


class _Describer(pickle.Pickler):
    """Unlike a repr, a pickle leaves nothing out. This one is only ever hashed."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            if value.__module__.partition(".")[0] not in _VERSIONED:
                raise pickle.PicklingError("a user's code may change between runs")
            held = [cell.cell_contents for cell in value.__closure__ or ()]
            return [
                value.__module__,
                value.__qualname__,
                value.__code__,
                value.__defaults__,
                value.__kwdefaults__,
                held,
            ]
        if isinstance(value, CodeType):
            return [value.co_firstlineno, value.co_code]
        if isinstance(value, frozenset | set):
            return sorted(value, key=repr)
        return [value.axis_names, value.axis_sizes] if isinstance(value, Mesh) else None


@cache
def _source_digest() -> str:
    hasher = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()


def _key(*call: Any) -> str:
    """Of all that tracing reads. The weights' values are no part of a program."""
    versions = [_source_digest(), *(own.__version__ for own in (jax, jaxlib, flax, np))]
    machine = [
        platform(),
        total_bytes(),
        jax.device_count(),
        *(own.device_kind for own in jax.local_devices()),
    ]
    describer = _Describer(content := io.BytesIO())
    describer.fast = True  # equal values give equal bytes, whether or not they are one object
    describer.dump([call, versions, machine, repr(sorted(jax.config.values.items()))])
    return hashlib.sha256(content.getvalue()).hexdigest()


def _program(function: Callable[..., Any], arguments: Any, folder: Path) -> tuple[jax.export.Exported, Any]:
    leaves, given = jax.tree.flatten(arguments)
    shapes = [jax.ShapeDtypeStruct(own.shape, own.dtype, weak_type=own.weak_type) for own in leaves]
    path = folder / f"{_key(function, given, repr(shapes))}.program"
    structures = []

    def flat(*leaves: Any) -> list[Any]:
        results, structure = jax.tree.flatten(function(*jax.tree.unflatten(given, leaves)))
        structures.append(structure)
        return results

    if not (entry := read_entry(path)):
        entry = pickle.dumps((jax.export.export(jax.jit(flat))(*shapes).serialize(), structures[0]))
        write_entry(path, entry, _MOST_PROGRAMS)
    # Read back, a new one compiles to the same as in later runs, which so find it in JAX's cache.
    program, structure = pickle.loads(entry)
    return jax.export.deserialize(program), structure


def kept(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function under `jit`, whose keyword arguments are static."""

    @wraps(function)
    def through_folder(*arguments: Any, **static: Any) -> Any:
        # JAX exports a program that takes a random key, but then fails to compile it.
        has_key = any(
            jax.dtypes.issubdtype(own.dtype, jax.dtypes.prng_key) for own in jax.tree.leaves(arguments)
        )
        if (folder := _folder.get()) and not has_key:
            # Whatever cannot be kept, such as a call back to the host, is traced as usual. So are its errors.
            with suppress(Exception):
                program, structure = _program(partial(function, **static), arguments, folder)
                return jax.tree.unflatten(structure, program.call(*jax.tree.leaves(arguments)))
        return function(*arguments, **static)

    return through_folder
