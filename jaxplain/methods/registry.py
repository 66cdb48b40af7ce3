"""The table of methods, and a method bound to its options."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import jax

from jaxplain.errors import JaxplainError, check_choice, check_count
from jaxplain.limits import LARGEST_SEED
from jaxplain.methods.head_mask import head_mask_array
from jaxplain.methods.options import checked, from_text, keyed, keyword_options, parse_spec
from jaxplain.models.batch import is_traced
from jaxplain.models.config import Config
from jaxplain.models.heads import LMHead
from jaxplain.models.loading import load_lm_head

MethodSpecs = str | Iterable[str] | Mapping[str, Any]
Base = Any  # a method, as a string or a function; a formula receives it as a Call
ARRAY_OPTIONS = ("key", "head_mask", "lm_head", "base")
EXPLAIN = inspect.Parameter(
    "explain", inspect.Parameter.KEYWORD_ONLY, default="both", annotation=Literal["start", "end", "both"]
)
_FAMILIES = (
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
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Method:
    name: str
    formula: Callable[..., Any]  # of a Run; or, for a padded method, of (params, batch, target)
    source: str = "registered"
    cost: str = "?"  # in forward (F), backward (B) and relevance (R) passes
    signed: bool | None = None
    class_specific: bool | None = None
    padded: bool = False  # runs outside our compiled step, on padded batches
    searches: bool = False  # its formula is a generator over a Subject
    packs: Callable[[Mapping[str, Any]], bool] = lambda options: True  # whether it may share a row
    shares: str | None = None  # the passes that it has in common with other methods
    variants_option: str | None = None  # the option that counts its changed copies of a row
    caveat: str | None = None  # what to say wherever it is ranked
    needs_class: bool = False
    needs_head_rules: bool = False
    full_precision: bool = False
    on_host: bool = False
    reads_position: Callable[[Mapping[str, Any]], bool] = lambda options: True

    @property
    def options(self) -> dict[str, inspect.Parameter]:
        return keyword_options(self.formula) | ({} if self.padded or self.searches else {"explain": EXPLAIN})

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.formula) or "").partition("\n")[0]


_METHODS: dict[str, Method] = {}


def add(method: Method) -> None:
    _METHODS[method.name] = method


def all_methods() -> dict[str, Method]:
    for family in _FAMILIES:
        import_module(f"jaxplain.methods.{family}")
    return dict(_METHODS)


def register_method(name: str, fn: Callable[..., Any]) -> None:
    """Let `attribute` and `Explainer` call `fn(params, batch, target, **options)` by name.

    It gets padded [B, T] batches and returns [B, T] scores. Registering a name again replaces it.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        raise JaxplainError(f"{name!r} cannot name a method. Use letters, digits, '_', '.' and '-'.")
    if name in all_methods() and _METHODS[name].source != "registered":
        raise JaxplainError(f"{name} is a built-in method. Choose another name.")
    if not callable(fn):
        raise JaxplainError(f"{fn!r} is not a function. Pass fn(params, batch, target).")
    add(Method(name=name, formula=fn, padded=True))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Call:
    """A method with its options. As a pytree, only the array options are traced."""

    method: Method = field(metadata={"static": True})
    static: tuple[tuple[str, Any], ...] = field(metadata={"static": True})
    arrays: dict[str, Any]

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.static) | self.arrays

    @property
    def chain(self) -> list["Call"]:
        """This call, and those that it makes."""
        return [self, *(base.chain if isinstance(base := self.arrays.get("base"), Call) else ())]

    @property
    def compiled(self) -> bool:
        """Whether it is a function of a Run."""
        return not (self.method.padded or self.method.searches)

    @property
    def packs(self) -> bool:
        return all(call.compiled and call.method.packs(call.options) for call in self.chain)

    @property
    def variants(self) -> int:
        """How many changed copies of a row it can run side by side."""
        base = self.chain[-1]
        name = base.method.variants_option
        return base.options.get(name, base.method.options[name].default) if name else 1

    def completed(self, seed: int, find_lm_head: Callable[[], LMHead]) -> "Call":
        """With `key` and `lm_head` filled in wherever they are wanted and were not given."""
        arrays = dict(self.arrays)
        if isinstance(arrays.get("base"), Call):
            arrays["base"] = arrays["base"].completed(seed, find_lm_head)
        for name, make in (("key", partial(jax.random.key, seed)), ("lm_head", find_lm_head)):
            if name in self.method.options and name not in self.options:
                arrays[name] = make()
        return replace(self, arrays=arrays)


def bind(method: Method, options: Mapping[str, Any], config: Config, typed: bool = False) -> Call:
    if method.padded:
        options = {name: from_text(value) if typed else value for name, value in options.items()}
        try:
            inspect.signature(method.formula).bind(None, None, None, **options)
        except TypeError as error:
            raise JaxplainError(f"Cannot call {method.name}(params, batch, target, ...): {error}.") from error
        return Call(method, (), dict(options))
    if "base" in method.options and options.get("base") is None:
        options = {**options, "base": method.options["base"].default}
    static = {name: value for name, value in options.items() if name not in ARRAY_OPTIONS}
    if traced := [name for name, value in static.items() if is_traced(value)]:
        raise JaxplainError(f"The option {traced[0]} must be static. Bind it with functools.partial.")
    arrays = {}
    for name in set(options) - set(static):
        check_choice(f"option of {method.name}:", name, method.options)
        if options[name] is not None:
            arrays[name] = _array_option(name, options[name], config)
    static = checked(method.name, method.options, static, typed)
    if static.get("explain", "both") != "both" and not config.answers_questions:
        raise JaxplainError(
            f"The option explain is for question answering, unlike {config.name}. Leave it out."
        )
    return Call(method, tuple(sorted(static.items())), arrays)


def _array_option(name: str, value: Any, config: Config) -> Any:
    if name == "base":
        # A comma would end the outer option, so a base's own options are joined by semicolons.
        spec = value.replace(";", ",") if isinstance(value, str) else value
        base = value if isinstance(value, Call) else read_method(spec, {}, config)
        if "explain" in base.options:
            raise JaxplainError(
                "A base explains what the outer method does. Give the option explain to that one."
            )
        if base.method.searches:
            raise JaxplainError(f"{base.method.name} is a search of its own. Choose another base.")
        return base
    if name == "head_mask":
        return head_mask_array(value, config)
    if name == "lm_head":
        head = load_lm_head(value, config.dtype) if isinstance(value, str | Path) else value
        if not isinstance(head, LMHead):
            raise JaxplainError(f"lm_head is a {type(head).__name__}. Get one from jaxplain.load_lm_head.")
        head.check_fits(config)
        return head
    value = from_text(value) if isinstance(value, str) else value
    if isinstance(value, Integral):
        check_count("key", value, -LARGEST_SEED, LARGEST_SEED)
        return jax.random.key(int(value))
    if not hasattr(value, "dtype"):
        raise JaxplainError(f"key is {value!r}. Give jax.random.key(SEED), or a whole number.")
    return value


def read_methods(specs: MethodSpecs, config: Config) -> dict[str, Call]:
    """From strings, or from `{name: (method, options)}`, where a method is a string or a function."""
    return {key: read_method(*spec, config) for key, spec in keyed(specs, "method").items()}


def read_method(spec: Any, options: Mapping[str, Any], config: Config) -> Call:
    if isinstance(spec, partial) and not spec.args:
        return read_method(spec.func, {**spec.keywords, **options}, config)
    if callable(spec):
        own = Method(name=getattr(spec, "__name__", "method"), formula=spec, padded=True)
        # functools.wraps copies attributes, so a wrapper around one of ours has a `method` too.
        ours = getattr(spec, "method", None)
        is_ours = isinstance(ours, Method) and getattr(spec, "__wrapped__", None) is ours.formula
        return bind(ours if ours and is_ours else own, options, config)
    if not isinstance(spec, str):
        raise JaxplainError(f"{spec!r} is not a method. Give a name, such as 'gradsam', or a function.")
    name, typed = parse_spec(spec)
    check_choice("method", name, all_methods())
    written = bind(_METHODS[name], typed, config, typed=True) if typed else None
    return (
        written
        if written and not options
        else bind(_METHODS[name], {**(written.options if written else {}), **options}, config)
    )
