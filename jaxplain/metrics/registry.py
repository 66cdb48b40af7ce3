"""The table of metrics, what a metric's formula sees, and what it gives back."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxplain.errors import JaxplainError, check_choice
from jaxplain.methods.options import checked, keyed, keyword_options, parse_spec
from jaxplain.models.config import Config
from jaxplain.passes.arrays import Array, namespace
from jaxplain.passes.subject import Asking, Subject, with_finiteness

Options = Mapping[str, Any]
MetricSpecs = str | Iterable[str] | Mapping[str, Any]
_FAMILIES = ("probability", "accuracy", "class_contrast", "answers", "plausibility", "overlap")


@dataclass(frozen=True, kw_only=True)
class Trial(Subject):
    """One text and one method's scores for it."""

    scores: Float[Array, " T"]
    gold: Int[Array, ""] | None = None
    answer: Int[Array, " 2"] | None = None  # first and last token; -1 for none
    rationales: Int[Array, "G 2"] | None = None  # half-open spans of words; empty ones are ignored
    rivals: Float[Array, "R T"] | None = None  # the method's scores for other classes
    rarity: Float[np.ndarray, " V"] | None = None

    @property
    def xp(self) -> Any:
        return namespace(self.scores)


class Measured(NamedTuple):
    """Numbers whose means over texts give the metric. A skipped text has `counted` false."""

    statistics: Float[Array, " K"]
    counted: Array | bool = True
    columns: Int[Array, " K"] | None = None  # for a sparse vector, where its entries lie


class Setting(NamedTuple):
    """How a protocol has its texts explained."""

    explains: Literal["target", "gold", "last"] = "target"
    hidden_keys: tuple[str, ...] = ()  # roles of special tokens
    zero_segments: bool = False


class Curve(NamedTuple):
    x: np.ndarray
    x_label: str
    y_label: str


def _mean(means: Float[Array, "... K"], options: Options) -> Float[Array, " ..."]:
    return means.mean(-1)


def no_curve(options: Options) -> None:
    return None


@dataclass(frozen=True, eq=False, kw_only=True)
class Metric:
    name: str
    formula: Callable[..., Asking[Measured] | Measured]
    higher_is_better: bool
    needs: Literal["labels", "answers", "rationales", "rivals", "rarity"] | None = None
    per_text: bool = True
    share_of_lists: bool = False  # of tokens on lists, which a text that counts twice would change
    summary: Callable[[Any, Options], Any] = _mean
    curve: Callable[[Options], Curve | None] = no_curve
    curve_of: Callable[[Any, Options], Any] = lambda means, options: means
    setting: Callable[[Options], Setting] = lambda options: Setting()
    settle: Callable[[Options], Options] = lambda options: {}  # defaults that depend on other options
    on_host: Callable[[Options], bool] = lambda options: False
    random_orders: int = 1  # how many draws its random floor averages

    @property
    def options(self) -> dict[str, inspect.Parameter]:
        return keyword_options(self.formula)

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.formula) or "").partition("\n\n")[0].split())


@dataclass(frozen=True)
class Measure:
    """A metric with a value for each of its options."""

    metric: Metric
    settings: tuple[tuple[str, Any], ...]
    classes: int

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.settings)

    @property
    def setting(self) -> Setting:
        return self.metric.setting(self.options)

    @property
    def gold_column(self) -> str | None:
        """What the corpus must hold beside its texts."""
        if self.metric.needs == "labels" or self.setting.explains == "gold":
            return "gold"
        return self.metric.needs if self.metric.needs in ("answers", "rationales") else None

    @property
    def ranks_words(self) -> bool:
        return self.metric.needs == "rationales" or self.options.get("unit") == "word"

    def of(self, trial: Trial) -> Asking[Measured]:
        result = self.metric.formula(trial, **self.options)
        if isinstance(result, Measured):
            return result
        (statistics, counted, columns), is_finite = yield from with_finiteness(result)
        xp = trial.xp
        return Measured(xp.where(is_finite, statistics, xp.nan), xp.where(is_finite, counted, True), columns)

    def summary(self, means: Float[Array, "... K"]) -> Float[Array, " ..."]:
        return self.metric.summary(means, self.options | {"classes": self.classes})

    def curve_of(self, means: Float[Array, " K"]) -> Float[Array, " points"]:
        return self.metric.curve_of(means, self.options | {"classes": self.classes})


METRICS: dict[str, Metric] = {}


def all_metrics() -> dict[str, Metric]:
    for family in _FAMILIES:
        import_module(f"jaxplain.metrics.{family}")
    return dict(METRICS)


def bind(metric: Metric, options: Options, config: Config) -> Measure:
    config.check_explainable()
    if config.answers_questions != (metric.needs == "answers"):
        wanted = "question answering" if metric.needs == "answers" else "classifiers"
        other = "aopc" if metric.needs == "answers" else "precision_at_k"
        raise JaxplainError(f"{metric.name} is for {wanted}, unlike {config.name}. Try {other}.")
    if metric.needs == "labels" and config.task != "classification":
        raise JaxplainError(f"{metric.name} needs a single-label classifier, unlike {config.name}. Try aopc.")
    if metric.needs in ("rivals", "rarity") and len(config.labels) < 2:
        raise JaxplainError(f"{metric.name} compares classes, and {config.name} has one output. Try aopc.")
    values = {name: option.default for name, option in metric.options.items()}
    values |= checked(metric.name, metric.options, options)
    values |= {name: value for name, value in metric.settle(values).items() if values[name] is None}
    return Measure(metric, tuple(values.items()), len(config.labels))


def read_metrics(specs: MetricSpecs | None, config: Config) -> dict[str, Measure]:
    """From strings, or from `{name: (metric, options)}`; or else the usual one for the model's task."""
    if specs is None:
        specs = "precision_at_k" if config.answers_questions else "aopc"
    return {key: _read_metric(*spec, config) for key, spec in keyed(specs, "metric").items()}


def _read_metric(spec: Any, options: Options, config: Config) -> Measure:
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
    metric = METRICS[name]
    return bind(metric, checked(name, metric.options, typed, typed=True) | dict(options), config)
