"""Fingerprints of a run's inputs, which are the same in every process and after an upgrade."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxplain.metrics.metric import BoundMetric
from jaxplain.metrics.registered import RegisteredMetric
from jaxplain.models.config import Config
from jaxplain.models.transformer import weights_of
from jaxplain.options import keyword_options
from jaxplain.scoring.binding import BoundMethod
from jaxplain.scoring.registry import BatchMethod
from jaxplain.tasks.target_function import LogitFunction

# The family and the task imply the first two, but for pooling.
# `readout_skips` counts with the tokenizer's settings.
_UNDESCRIBED = {"layout", "reads_every_token", "readout_skips"}
_UNDESCRIBED |= {"name", "revision", "base_model", "checkpoint_config", "save_memory"}
_UNDESCRIBED |= {"reports_logit", "fresh_weight"}


def digest(values: Iterable[Any]) -> str:
    """A fingerprint of arrays, and of other values by their repr."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        is_array = isinstance(value, jax.Array | np.ndarray)
        hasher.update(np.ascontiguousarray(value).view(np.uint8).data if is_array else ascii(value).encode())
        hasher.update(b"\0")
    return hasher.hexdigest()[:32]


def without_defaults(values: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
    """Those that differ from their parameter's or field's default, so that a new option changes nothing."""
    return {
        name: value
        for name, value in sorted(values.items())
        if not (type(value) is type(default := declared[name].default) and value == default)
    }


def chosen_fields(record: Any) -> dict[str, Any]:
    declared = {field.name: field for field in fields(record)}
    return without_defaults({name: getattr(record, name) for name in declared}, declared)


def describe_config(config: Config) -> dict[str, Any]:
    """What shapes a model's results, which its name and origin do not."""
    described = {name: value for name, value in chosen_fields(config).items() if name not in _UNDESCRIBED}
    if config.layout.mean_pooling:
        described["mean_pooling"] = True
    # Saved runs know a causal model by this field of the first release.
    return dict(sorted((described | {"is_decoder": True}).items())) if config.layout.causal else described


def describe_function(function: LogitFunction, config: Config) -> list[str]:
    """Its values at a few points, which show the variables that it reads where its code does not."""
    points = np.random.RandomState(0).standard_normal((4, len(config.labels))).astype(config.float_type)
    return [f"{float(function(point)):.3g}" for point in points]


def _is_ours(definition: Any) -> bool:
    return (definition.__module__ or "").startswith("jaxplain.")


def describe(value: Any) -> Iterator[Any]:
    """The parts of a nest of options. What is ours goes by its public name, and a user's by its code."""
    if isinstance(value, BoundMethod):
        code = value.method.formula if isinstance(value.method, BatchMethod) else None
        value = [value.method.name, code, sorted(value.options.items())]
    elif isinstance(value, RegisteredMetric):
        value = [value.name, value.function, value.given]
    elif isinstance(value, BoundMetric):
        value = [value.name, without_defaults(value.options, keyword_options(type(value)))]
    elif isinstance(value, partial):
        value = [value.func, value.args, value.keywords]
    elif inspect.iscode(value):
        value = [value.co_code, value.co_names, value.co_consts]
    elif is_dataclass(value) and not isinstance(value, type):
        value = chosen_fields(value) if _is_ours(type(value)) else vars(value)
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        for part in value if isinstance(value, list | tuple) else sorted(value, key=ascii):
            yield from describe(part)
    elif inspect.isfunction(value):
        yield value.__qualname__
        if not _is_ours(value):
            held = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from describe([value.__code__, value.__defaults__, value.__kwdefaults__])
            yield from describe([part for part in held if not inspect.isfunction(part)])
    elif hasattr(value, "__wrapped__"):
        yield from describe(value.__wrapped__)
    elif isinstance(value, nnx.Module):
        yield from weights_of(value)
    else:
        yield value
