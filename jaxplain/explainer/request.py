"""What a call of an `Explainer` may ask for. It travels as one dict."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypedDict, TypeVar, get_args, get_type_hints

Texts = str | Iterable[str]
Prompts = str | Iterable[Any]  # texts; for a model that writes, also one list of chat messages or several
Divisions = str | Iterable[Any]  # a unit such as "sentence", or for each text a list of (start, end)
Given = ParamSpec("Given")
Result = TypeVar("Result")
_DEFAULTS = {
    "seed": 0,
    "resume": False,
    "overwrite": False,
    "rendered": False,
    "per_host": False,
}  # or else None


class Reading(TypedDict, total=False):
    """What the model reads beside each text, and how that is divided."""

    pairs: Texts | None
    sources: Divisions | None
    responses: Texts | None
    statements: Divisions | None
    template: str | None
    max_new_tokens: int | None
    chat_options: Mapping[str, Any] | None
    rendered: bool
    documents: Iterable[Any] | None
    tools: Iterable[Any] | None
    cite_roles: Iterable[str] | None


class Running(TypedDict, total=False):
    seed: int
    checkpoint: str | Path | None
    resume: bool
    overwrite: bool


class Gold(TypedDict, total=False):
    labels: Iterable[Any] | None
    label_map: Mapping[Any, Any] | None
    answers: Iterable[Any] | None


class Predict(Reading, total=False):
    target: Any
    candidates: Iterable[str] | None


class Explain(Predict, Running, Gold, total=False):
    per_host: bool
    ids: Iterable[str | int] | None


class Evaluate(Predict, Running, Gold, total=False):
    rationales: Iterable[Any] | None
    scores: Mapping[str, Iterable[Any]] | None
    compare_to: str | None


class FitAt2(Reading, Running, total=False):
    pass


def taking_request(method: Callable[Given, Result]) -> Callable[Given, Result]:
    """Shows the keys of its `**request` as keywords of its own, refuses others, and fills in their defaults."""
    *leading, request = (signature := inspect.signature(method)).parameters.values()
    keywords = [
        inspect.Parameter(name, request.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=hint)
        for name, hint in get_type_hints(get_args(request.annotation)[0]).items()
    ]
    signature = signature.replace(parameters=[*leading, *keywords])

    @wraps(method)
    def checked(*arguments: Given.args, **given: Given.kwargs) -> Result:
        if unknown := given.keys() - signature.parameters.keys():
            known = ", ".join(list(signature.parameters)[1:])
            raise TypeError(
                f"{method.__name__}() got an unexpected keyword argument {min(unknown)!r}. It takes: {known}."
            )
        (bound := signature.bind(*arguments, **given)).apply_defaults()
        return method(*bound.args, **bound.kwargs)

    vars(checked)["__signature__"] = signature
    return checked
