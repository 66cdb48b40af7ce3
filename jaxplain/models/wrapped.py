"""A user's own function from a batch to logits, in the place of a Transformer, and the taps inside it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, NoReturn, get_args

import jax
import jax.numpy as jnp
from flax import nnx
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Float, PyTree

from jaxplain.basics.arrays import ratio
from jaxplain.basics.errors import JaxplainError, Unsupported, check_choice
from jaxplain.models.config import Config
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.taps import Taps
from jaxplain.models.transformer import Transformer

TapKind = Literal["embeddings", "hidden", "attention"]
TapSite = tuple[TapKind, int]  # the number counts a kind's taps as the model reaches them
Listener = Callable[[TapSite, Array], Array]
EMBEDDINGS: TapSite = ("embeddings", 0)
TOKEN_AXES = {"embeddings": (0,), "hidden": (0,), "attention": (1, 2)}  # of one text's value
_PLACES = {
    "embeddings": "on the word embeddings",
    "hidden": "on each block's input and on the last block's output",
    "attention": "on each block's attention probabilities",
}
_listener: ContextVar[Callable[[TapKind, Array], Array] | None] = ContextVar("listener", default=None)


def tap(kind: TapKind, x: Array) -> Array:
    """Mark a value inside your own model, and go on with the result. Outside jaxplain's calls, that is `x`.

    "embeddings" are the word embeddings [B, T, D]. "hidden" is each block's input and the last one's output,
    [B, T, D]. "attention" is each block's probabilities, [B, H, T, T].
    """
    check_choice("kind of tap", kind, get_args(TapKind))
    return x if (listener := _listener.get()) is None else listener(kind, x)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    counts, trace = Counter[str](), get_opaque_trace_state()

    def hear(kind: TapKind, x: Array) -> Array:
        if get_opaque_trace_state() != trace:
            raise JaxplainError(
                f"The tap {kind!r} lies inside the model's own jit, vmap, scan or remat, where its value cannot be "
                "reached. Wrap a version of the model without that transformation."
            )
        counts[kind] += 1
        return listener((kind, counts[kind] - 1), x)

    token = _listener.set(hear)
    try:
        yield
    finally:
        _listener.reset(token)


class MissingTap(Unsupported):
    """A method reads a value that the model does not mark."""


class _ClosedUp(NamedTuple):
    """A row's text as the model gets it: from the first place on, with no gap where a token was deleted."""

    sources: Array  # for each of the model's places, the row's
    is_filled: Array
    places: Array  # for each of the row's places, the model's
    is_real: Array

    @classmethod
    def of(cls, row: Row, width: int) -> "_ClosedUp":
        sources = jnp.take(jnp.argsort(~row.real, stable=True), jnp.arange(width), mode="clip")
        return cls(sources, jnp.arange(width) < row.real.sum(), jnp.cumsum(row.real) - 1, row.real)

    def to_model(self, x: Array, axes: tuple[int, ...] = (0,), padding: Any = 0) -> Array:
        return _moved(x, axes, self.sources, self.is_filled, padding)

    def to_row(self, x: Array, axes: tuple[int, ...] = (0,)) -> Array:
        return _moved(x, axes, self.places, self.is_real, 0)


def _moved(x: Array, axes: tuple[int, ...], sources: Array, is_filled: Array, padding: Any) -> Array:
    for axis in axes:
        others = [own for own in range(x.ndim) if own != axis]
        x = jnp.where(jnp.expand_dims(is_filled, others), jnp.take(x, sources, axis, mode="clip"), padding)
    return x


class Wrapped(Transformer):
    """Each part of a Transformer's pass runs the whole function, and the compiler drops what goes unread."""

    def __init__(
        self,
        config: Config,
        apply: Callable[[PyTree, dict[str, Array]], Array],
        variables: PyTree,
        tapped: Mapping[TapSite, int],
        pad_to: int | None,
    ) -> None:
        self.config, self.pad_to, self.head = config, pad_to, None  # type: ignore[assignment]
        self.apply = nnx.static(apply)
        self.variables = nnx.data(variables)
        self.tapped = tuple(tapped.items())  # each site with its width, or its number of heads

    def has(self, site: TapSite) -> bool:
        return site in dict(self.tapped)

    def lacks(self, kind: TapKind) -> NoReturn:
        raise MissingTap(
            f"This needs the tap {kind!r}, which {self.config.name} lacks. Put x = jaxplain.tap({kind!r}, x) "
            f"{_PLACES[kind]}, outside any jit of the model's own."
        )

    @property
    def embedding_output(self) -> TapSite:
        return ("hidden", 0) if self.has(("hidden", 0)) else EMBEDDINGS

    def run(
        self, row: Row, inputs: Mapping[TapSite, Array], probes: Mapping[TapSite, Array]
    ) -> tuple[Float[Array, "T_or_1 C"], dict[TapSite, Array]]:
        """The logits and each tap's value, with `inputs` in the place of some, and `probes` added to them."""
        text, seen = _ClosedUp.of(row, self.pad_to or min(row.width, self.config.max_length)), {}
        if row.inputs_embeds is not None:
            inputs = {EMBEDDINGS: self.word_embeddings(row), **inputs}
        if row.key_weights is not None and not self.has(("attention", 0)):
            self.lacks("attention")

        def listener(site: TapSite, batched: Array) -> Array:
            x, axes = batched[0], TOKEN_AXES[site[0]]
            if site in inputs:
                x = text.to_model(inputs[site], axes, padding=x)
            if site[0] == "attention" and row.key_weights is not None:
                x *= text.to_model(row.key_weights, padding=1)
                x = ratio(x, x.sum(-1, keepdims=True))
            seen[site] = text.to_row(x, axes).astype(self.config.float_type)
            x = x + text.to_model(probes[site], axes) if site in probes else x
            return x.astype(batched.dtype)[None]

        pad = dict(self.config.special_ids).get("pad", 0)
        batch = {
            "input_ids": text.to_model(row.require("input_ids"), padding=pad),
            "attention_mask": text.to_model(row.key_mask),
            "token_type_ids": text.to_model(row.token_type_ids),
        }
        with listening(listener), jax.default_matmul_precision("highest"):
            logits = self.apply(
                self.variables, {name: own.astype(jnp.int32)[None] for name, own in batch.items()}
            )
        logits = text.to_row(logits[0]) if self.config.reads_every_token else logits
        return jnp.where(row.is_sound, logits.astype(self.config.float_type), jnp.nan), seen

    def words(self, _: Any) -> NoReturn:  # type: ignore[override]
        raise JaxplainError(
            "A wrapped model's embedding of a token is unknown. Leave inputs_embeds out of the batch."
        )

    def word_embeddings(self, row: Row) -> Float[Array, "T D"]:
        if not self.has(EMBEDDINGS):
            self.lacks("embeddings")
        return (
            self.run(row, {}, {})[1][EMBEDDINGS]
            if row.inputs_embeds is None
            else super().word_embeddings(row)
        )

    def embed(self, words: Float[Array, "T D"], row: Row, rules: Rules) -> Float[Array, "T D"]:
        return self.run(row, {EMBEDDINGS: words}, {})[1][self.embedding_output]

    def from_hidden(
        self, x: Float[Array, "T D"], row: Row, rules: Rules, taps: Taps, prune: bool = True, first: int = 0
    ) -> Float[Array, "T_or_1 C"]:
        return self.run(row, {self.embedding_output: x}, {})[0]

    def from_row(
        self, row: Row, taps: Taps | None = None, rules: Rules | None = None
    ) -> Float[Array, "T_or_1 C"]:
        if taps and taps.drops(1):
            raise JaxplainError("A wrapped model's dropout is its own. Leave out dropout_key.")
        return self.run(row, {}, {})[0]
