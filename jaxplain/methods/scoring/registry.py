"""The three kinds of method, and the table of all methods."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from typing import Any, Literal, final

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.options import check_function_name, keyword_options
from jaxplain.models.config import Config
from jaxplain.models.targets.task import task_of

_EXPLAIN = inspect.Parameter(
    "explain", inspect.Parameter.KEYWORD_ONLY, default="both", annotation=Literal["start", "end", "both"]
)
_MODULES = (
    "attention",
    "attention_flow",
    "alti",
    "attention_gradients",
    "hidden_states",
    "decoded",
    "relevance",
    "input_gradients",
    "perturbations",
    "decompx",
    "iterative",
    "search",
    "soft_mask",
    "deletions",
    "at2",
    "interactions",
)


@dataclass(frozen=True, eq=False)
class Method:
    """A formula, and what the manual says of it. Its keyword-only parameters are its options."""

    name: str
    formula: Callable[..., Any]
    _: KW_ONLY
    source: str = "registered"
    cost: str = "?"  # in forward (F), backward (B) and relevance (R) passes
    signed: bool | None = None
    class_specific: bool | None = None
    signed_with: Callable[[Mapping[str, Any]], bool] | None = None  # where its options decide
    objective: str = "logit"  # the scalar that it explains, unless an option of that name says
    caveat: str | None = None  # what to say wherever it is ranked
    on_host: bool = False  # so it has no gradient
    explains_parts: bool = True  # such as entities, blanks and statements
    pools_attention: bool = False  # of whichever blocks have it
    splits_similarity: bool = False  # over pairs of tokens, and so takes no other task

    @property
    def options(self) -> dict[str, inspect.Parameter]:
        return keyword_options(self.formula)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.formula) or "").partition("\n")[0]


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class PassMethod(Method):
    """`formula(run)` reads the passes of a `Run`, inside the compiled step."""

    packs: Callable[[Mapping[str, Any]], bool] = lambda options: True  # whether it may share a row
    reads_position: Callable[[Mapping[str, Any]], bool] = lambda options: True  # or all outputs score alike
    variants_option: str | None = None  # the option that counts its changed copies of a row
    known_choices: Collection[str] | None = None  # of a `Layout`, for a formula that writes out the block
    needs_class: bool = False
    needs_head_rules: bool = False
    full_precision: bool = False
    has_own_pass: bool = False  # of the whole model, whose NaN then shows in the scores

    @property
    def options(self) -> dict[str, inspect.Parameter]:
        return super().options | {"explain": _EXPLAIN}

    def check_fits(self, config: Config) -> None:
        if config.is_wrapped and (self.needs_head_rules or self.known_choices):
            raise JaxplainError(
                f"{self.name} needs a rule for each of a model's layers, which no tap can give. "
                "Choose a gradient, attention or perturbation method."
            )
        if self.splits_similarity and not config.embedder:
            raise JaxplainError(
                f"{self.name} is for similarity models, unlike {config.name}. Choose another method."
            )
        if not self.explains_parts:
            task_of(config).check_has_no_parts(self.name)
        for choice, value in vars(config.layout).items():
            if value and choice not in (self.known_choices or [choice]):
                raise JaxplainError(
                    f"{self.name} is not defined for a model with {choice} in its layout. Choose another method."
                )


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class SearchMethod(Method):
    """`formula(context)` is a generator that requests the logits of changed texts."""

    is_ceiling: bool = False  # it adapts to a classifier's removal test

    def check_fits(self, config: Config, apart: bool = False) -> None:
        if self.is_ceiling and (config.reads_every_token or apart):
            raise JaxplainError(
                f"{self.name} needs a classifier's class as its target. Choose another method."
            )


@final
class BatchMethod(Method):
    """A user's `formula(params, batch, target)`, which is called as it is, on padded batches."""


METHODS: dict[str, Method] = {}


def all_methods() -> dict[str, Method]:
    for module in _MODULES:
        import_module(f"jaxplain.methods.{module}")
    return dict(METHODS)


def register_method(name: str, fn: Callable[..., Any]) -> None:
    """Let `attribute` and `Explainer` call `fn(params, batch, target, **options)` by name.

    It gets padded [B, T] batches and returns [B, T] scores. Registering a name again replaces it.
    """
    check_function_name(name, "method")
    if name in all_methods() and not isinstance(METHODS[name], BatchMethod):
        raise JaxplainError(f"{name} is a built-in method. Choose another name.")
    if not callable(fn):
        raise JaxplainError(f"{fn!r} is not a function. Pass fn(params, batch, target).")
    METHODS[name] = BatchMethod(name, fn)
