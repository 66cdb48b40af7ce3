"""From what a user wrote to methods that are bound to their checked options."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import jax

from jaxplain.basics.arrays import is_traced
from jaxplain.basics.errors import JaxplainError, check_choice, check_count
from jaxplain.basics.limits import LARGEST_COUNT, LARGEST_SEED
from jaxplain.basics.options import Describable, checked, from_text, keyed, parse_spec
from jaxplain.methods.head_masks.mask import head_mask_array
from jaxplain.methods.head_masks.weights import head_weights_array
from jaxplain.methods.scoring.registry import BatchMethod, Method, PassMethod, SearchMethod, all_methods
from jaxplain.models.checkpoints.loading import load_lm_head
from jaxplain.models.config import Config
from jaxplain.models.heads import LMHead
from jaxplain.models.targets.task import task_of

MethodSpecs = str | Iterable[str] | Mapping[str, Any]
Base = Any  # a method, as a string or a function; a formula receives it as a BoundMethod
_ARRAY_OPTIONS = ("key", "head_mask", "head_weights", "lm_head", "base")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BoundMethod(Describable):
    """A method with its options. As a pytree, only the array options are traced."""

    method: Method = field(metadata={"static": True})
    static: tuple[tuple[str, Any], ...] = field(metadata={"static": True})
    arrays: dict[str, Any]

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.static) | self.arrays

    @property
    def base(self) -> "BoundMethod | None":
        """The method that this one calls."""
        return base if isinstance(base := self.arrays.get("base"), BoundMethod) else None

    @property
    def innermost(self) -> "BoundMethod":
        return self.base.innermost if self.base else self

    @property
    def packs(self) -> bool:
        own = isinstance(self.method, PassMethod) and self.method.packs(self.options)
        return own and (self.base is None or self.base.packs)

    @property
    def makes_matrix(self) -> bool:
        return self.method.splits_similarity and self.options.get("matrix", False)

    @property
    def variants(self) -> int:
        """How many changed copies of a row it can run side by side."""
        method, options = self.innermost.method, self.innermost.options
        if self.innermost.makes_matrix:
            return LARGEST_COUNT  # one for each token
        name = isinstance(method, PassMethod) and method.variants_option
        # Without a number, it takes as many as the text needs.
        return options.get(name, method.options[name].default) or LARGEST_COUNT if name else 1

    @property
    def takes_one_pass(self) -> bool:
        return isinstance(self.method, PassMethod) and self.variants == 1 and self.base is None

    def described(self) -> list[Any]:
        code = self.method.formula if isinstance(self.method, BatchMethod) else None
        return [self.method.name, code, sorted(self.options.items())]

    def precision(self, config: Config) -> Config:
        """The configuration that its passes run under."""
        if isinstance(self.method, PassMethod) and self.method.full_precision:
            return config.at_full_precision()
        return self.base.precision(config) if self.base else config

    def completed(self, seed: int, find_lm_head: Callable[[], LMHead]) -> "BoundMethod":
        """With `key` and `lm_head` filled in wherever they are wanted and were not given."""
        arrays = dict(self.arrays)
        if self.base:
            arrays["base"] = self.base.completed(seed, find_lm_head)
        for name, make in (("key", partial(jax.random.key, seed)), ("lm_head", find_lm_head)):
            if name in self.method.options and name not in self.options:
                arrays[name] = make()
        return replace(self, arrays=arrays)


def bind(method: Method, options: Mapping[str, Any], config: Config, typed: bool = False) -> BoundMethod:
    if isinstance(method, BatchMethod):
        options = {name: from_text(value) if typed else value for name, value in options.items()}
        try:
            inspect.signature(method.formula).bind(None, None, None, **options)
        except TypeError as error:
            raise JaxplainError(f"Cannot call {method.name}(params, batch, target, ...): {error}.") from error
        return BoundMethod(method, (), dict(options))
    if "base" in method.options and options.get("base") is None:
        options = {**options, "base": method.options["base"].default}
    static = {name: value for name, value in options.items() if name not in _ARRAY_OPTIONS}
    if traced := [name for name, value in static.items() if is_traced(value)]:
        raise JaxplainError(f"The option {traced[0]} must be static. Bind it with functools.partial.")
    arrays = {}
    for name in set(options) - set(static):
        check_choice(f"option of {method.name}:", name, method.options)
        if options[name] is not None:
            arrays[name] = _array_option(name, options[name], config)
    static = checked(method.name, method.options, static, typed)
    if static.get("explain", "both") not in ("both", *task_of(config).output_names):
        raise JaxplainError(
            f"The option explain is for question answering, unlike {config.name}. Leave it out."
        )
    return BoundMethod(method, tuple(sorted(static.items())), arrays)


def _array_option(name: str, value: Any, config: Config) -> Any:
    if name == "base":
        # A comma would end the outer option, so a base's own options are joined by semicolons.
        spec = value.replace(";", ",") if isinstance(value, str) else value
        base = value if isinstance(value, BoundMethod) else read_method(spec, {}, config)
        if "explain" in base.options:
            raise JaxplainError(
                "A base explains what the outer method does. Give the option explain to that one."
            )
        if isinstance(base.method, SearchMethod):
            raise JaxplainError(f"{base.method.name} is a search of its own. Choose another base.")
        return base
    if name == "head_mask":
        return head_mask_array(value, config)
    if name == "head_weights":
        return head_weights_array(value, config)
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


def read_methods(specs: MethodSpecs, config: Config) -> dict[str, BoundMethod]:
    """From strings, or from `{name: (method, options)}`, where a method is a string or a function."""
    return {key: read_method(*spec, config) for key, spec in keyed(specs, "method").items()}


def read_method(spec: Any, options: Mapping[str, Any], config: Config) -> BoundMethod:
    if isinstance(spec, partial) and not spec.args:
        return read_method(spec.func, {**spec.keywords, **options}, config)
    if callable(spec):
        # functools.wraps copies attributes, so a user's wrapper around one of ours has a `method` too.
        ours = getattr(spec, "method", None)
        if isinstance(ours, Method) and not hasattr(spec, "__wrapped__"):
            return bind(ours, options, config)
        return bind(BatchMethod(getattr(spec, "__name__", "method"), spec), options, config)
    if not isinstance(spec, str):
        raise JaxplainError(f"{spec!r} is not a method. Give a name, such as 'gradsam', or a function.")
    name, typed = parse_spec(spec)
    check_choice("method", name, all_methods())
    method = all_methods()[name]
    if typed:
        options = {**bind(method, typed, config, typed=True).options, **options}
    return bind(method, options, config)
