"""The table of metrics, and reading what a user wrote."""

from collections.abc import Iterable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from jaxplain.errors import JaxplainError, check_choice
from jaxplain.metrics.metric import BoundMetric
from jaxplain.models.config import Config
from jaxplain.options import checked, keyed, keyword_options, parse_spec
from jaxplain.tasks.task import task_of

MetricSpecs = str | Iterable[str] | Mapping[str, Any]
METRICS: dict[str, type[BoundMetric]] = {}
_MODULES = ("probability", "accuracy", "class_contrast", "answers", "plausibility", "overlap", "sources")


def all_metrics() -> dict[str, type[BoundMetric]]:
    for module in _MODULES:
        import_module(f"jaxplain.metrics.{module}")
    return dict(METRICS)


def bind_metric(kind: type[BoundMetric], options: Mapping[str, Any], config: Config) -> Any:
    return kind(config, **checked(kind.name, keyword_options(kind), options))


def read_metrics(specs: MetricSpecs | None, config: Config) -> dict[str, BoundMetric]:
    """From strings, or from `{name: (metric, options)}`; or else the usual one for the model's task."""
    if specs is None:
        specs = task_of(config).default_metric
    return {key: _read_metric(*spec, config) for key, spec in keyed(specs, "metric").items()}


def _read_metric(spec: Any, options: Mapping[str, Any], config: Config) -> BoundMetric:
    if isinstance(spec, partial):
        return _read_metric(spec.func, {**spec.keywords, **options}, config)
    if callable(spec) and not getattr(spec, "__module__", "").startswith("jaxplain."):
        raise JaxplainError(
            "An evaluation runs only built-in metrics. Apply your own to the results of explain."
        )
    name, typed = parse_spec(str(getattr(spec, "__name__", spec)))
    if name in ("vocabulary_scores", "seed_robustness", "cross_dataset_correlation"):
        raise JaxplainError(
            f"{name} works on word lists and ranks no methods. Call jaxplain.{name} in Python."
        )
    check_choice("metric", name, all_metrics())
    written = checked(name, keyword_options(METRICS[name]), typed, typed=True)
    return bind_metric(METRICS[name], written | dict(options), config)
