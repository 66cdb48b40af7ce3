"""What a method's scores mean: which scalar they explain, and whether they tell for from against."""

from collections.abc import Mapping
from typing import Any

from jaxplain.methods.scoring.binding import BoundMethod
from jaxplain.methods.scoring.registry import BatchMethod
from jaxplain.models.config import Config
from jaxplain.models.targets.task import Task

_SCALARS = ("logit", "probability", "log_probability", "log_odds", "loss")


def _options(bound: BoundMethod) -> dict[str, Any]:
    return {name: own.default for name, own in bound.method.options.items()} | bound.options


def signed_methods(methods: Mapping[str, BoundMethod]) -> dict[str, bool]:
    """Nothing is known of a user's own."""
    return {
        key: own.method.signed_with(_options(own)) if own.method.signed_with else own.method.signed
        for key, own in methods.items()
        if own.method.signed is not None
    }


def objectives_of(methods: Mapping[str, BoundMethod], task: Task, of_function: bool) -> dict[str, str]:
    """A method that ignores the target has "none". A model without probabilities has only its "output"."""

    def objective(bound: BoundMethod) -> str:
        options = _options(bound)
        if not bound.method.class_specific or options.get("variant") == "att":
            return "none"
        if not task.has_probabilities:
            return "output"
        if of_function:
            return "logit"
        return options["objective"] if options.get("objective") in _SCALARS else bound.method.objective

    return {key: objective(own) for key, own in methods.items() if not isinstance(own.method, BatchMethod)}


def notes_on(methods: Mapping[str, BoundMethod], config: Config) -> list[str]:
    """That hold for every text."""
    attending = len(config.attending_layers)
    return [
        f"{key} reads only the {attending} of {config.layers} blocks that have attention."
        for key, own in methods.items()
        if own.innermost.method.pools_attention and attending < config.layers
    ]
