"""The half of a task that runs on the host: from the items of a corpus to tokens, and from scores to records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from jaxplain.basics.arrays import entry
from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.limits import LARGEST_COUNT
from jaxplain.basics.ragged import counts
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.encoding import TextEncoder, Tokenizer, encoder_for
from jaxplain.inputs.text.readers import Readers
from jaxplain.inputs.text.sources import with_sources
from jaxplain.inputs.text.tokens import Encoded, EncodedTexts, Tokens, length
from jaxplain.inputs.text.windows import Window, fits, windows_of
from jaxplain.methods.scoring.binding import BoundMethod
from jaxplain.methods.scoring.dispatch import NOT_FINITE, NOT_FINITE_NOTE, Scored, score
from jaxplain.methods.scoring.packed import PackedTexts
from jaxplain.models.checkpoints.tokenizer import default_length
from jaxplain.models.config import Config
from jaxplain.models.targets.target import At, Outputs, Target
from jaxplain.models.targets.target_function import LogitFunction
from jaxplain.models.targets.task import Prediction, task_of
from jaxplain.results.columns import Columns, cell
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.logit_cache import LogitCache
from jaxplain.tasks.form import Form
from jaxplain.tasks.recording import item_columns, score_columns, token_columns
from jaxplain.tasks.windows import through_windows

Long = Literal["cut", "window"]


class Asked(NamedTuple):
    """Of a chunk."""

    methods: Mapping[str, BoundMethod]
    function: LogitFunction | None = None  # as the target of all texts
    on_progress: Callable[[float], None] | None = None
    groups: Sequence[Sequence[str]] = ()  # of the methods that run together, where each group is timed
    cache: LogitCache | None = None  # that metrics will read too


@dataclass(frozen=True)
class Usable:
    """Items with their tokens."""

    items: Sequence[Item]
    encoded: Sequence[Encoded]

    @classmethod
    def of(cls, pairs: Sequence[tuple[Item, Encoded]]) -> "Usable":
        return cls([item for item, _ in pairs], [text for _, text in pairs])

    @cached_property
    def texts(self) -> EncodedTexts:
        return EncodedTexts.of(self.encoded)

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[tuple[Item, Encoded]]:
        return zip(self.items, self.encoded, strict=True)


class _Tokenised(list[Item]):
    """A chunk that has been through the tokenizer ahead of its turn."""

    texts: Sequence[Encoded]


class Pipeline(ABC):
    """Tokenises a chunk, scores it, and records it. A chunk stays in flat arrays unless a text needs more."""

    takes: ClassVar[frozenset[str]] = frozenset(
        {"text", "pair", "sources", "rationales", "scores"}
    )  # of an item
    keywords: ClassVar[tuple[str, ...]] = ()  # targets that are written as a word
    needs_context: ClassVar[bool] = False  # as the second text; the first is then the query
    default_method: ClassVar[str] = "gradsam"
    earlier_method: ClassVar[str] = "gradsam"  # the default under which runs of formats 1 and 2 were saved
    earlier_metric: ClassVar[str | None] = None  # where that was not today's
    usual_long: ClassVar[Long] = "cut"  # what happens to a text past the limit
    no_windows: ClassVar[str | None] = None  # why there can be none
    longest_window: ClassVar[int] = LARGEST_COUNT  # in tokens, unless the user chooses
    score_axes: ClassVar[int] = 1  # of a text's scores, without layers
    cpu_chunk: ClassVar[int] = 1024  # texts between two saves of a run that explains

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        max_length: int | None = None,
        long: Long | None = None,
        encoder: TextEncoder | None = None,
    ) -> None:
        if long == "window" and self.no_windows:
            raise JaxplainError(f"{self.no_windows}, so it has no windows. Leave out long.")
        self.engine, self.config, self.task = engine, engine.model.config, task_of(engine.model.config)
        self.max_length = max_length or min(default_length(tokenizer, self.config), self.longest_window)
        self.encoder, self.long = encoder or self._encoder_for(tokenizer), long or self.usual_long
        self._readers = Readers(self.encoder)

    def _encoder_for(self, tokenizer: Tokenizer) -> TextEncoder:
        return encoder_for(tokenizer)

    def on(self, engine: Engine) -> Self:
        """The same with other weights."""
        pipeline = copy(self)
        pipeline.engine, pipeline.config = engine, engine.model.config
        return pipeline

    def usual_method(self, has_pairs: bool, of_function: bool) -> str:
        return self.default_method

    def usual_metrics(self, has_gold: bool) -> list[str]:
        return [self.task.default_metric]

    def caution_without_pairs(self) -> None:  # noqa: B027
        """Warn if the model may need them."""

    @property
    def named_classes(self) -> Config:
        """The configuration by which targets and gold labels are read."""
        return self.config

    @property
    def settings(self) -> dict[str, Any]:
        """What else shapes its results, for reports and saved runs."""
        return {}

    @property
    def cut_warning(self) -> str:
        has_remedy = self.long == "cut" and not self.no_windows
        remedy = " --long window (long='window' in Python) reads all of it." if has_remedy else ""
        return (
            f"A text past {self.max_length} tokens is cut, and its other words are marked as unread.{remedy}"
        )

    def is_function(self, target: Any) -> bool:
        return callable(target)

    def is_one_target(self, target: Any) -> bool:
        """For all texts, and not one for each."""
        if isinstance(target, str | At) or not hasattr(target, "__iter__"):
            return True
        # An index that is itself a list has to be looked into; a stream of classes must stay unread.
        depth = np.ndim(target) if self.task.index_shape else getattr(target, "ndim", 1)
        return depth <= len(self.task.index_shape)

    def form(self) -> Form:
        return Form({"text": "The plot is thin, but the cast is wonderful."})

    @abstractmethod
    def read_index(self, written: Any) -> Any:
        """One text's target as a user gives it, which may be by name."""

    def check(self, item: Item) -> None:  # noqa: B027
        """Refuse an item that would make `encode` refuse its whole chunk."""

    def tokens_needed(self, item: Item) -> int:
        """Before it is cut or put in windows."""
        return length(self._readers([item])[0].tokens)

    def prepared(self, items: Sequence[Item]) -> Sequence[Item]:
        """The same items, with as much of `encode` done as needs no device. Another thread may call this."""
        chunk = _Tokenised(items)
        chunk.texts = self._readers(items)
        return chunk

    def encode(self, items: Sequence[Item]) -> tuple[Usable, dict[int, str]]:
        """The items that have tokens to explain, and by row the reason that each other has none."""
        if not items:
            return Usable.of([]), {}
        whole = Usable(items, items.texts if isinstance(items, _Tokenised) else self._readers(items))
        tokens, skipped = whole.texts.tokens, {}
        sizes = (counts(tokens.columns["sequence_ids"] == own, tokens.bounds).tolist() for own in (0, 1))
        for item, size, in_text, in_pair in zip(items, tokens.lengths.tolist(), *sizes, strict=True):
            if not item.text.strip():
                skipped[item.row] = "the text is empty"
            elif not in_text:
                skipped[item.row] = "the tokenizer keeps none of the text's characters"
            elif self.needs_context and not (in_pair and (item.pair or "").strip()):
                skipped[item.row] = "the context is empty"
            elif size > self.max_length and (item.messages or item.rendered):
                skipped[item.row] = f"the chat has more than {self.max_length:,} tokens. Shorten it"
        if skipped or items[0].sources is not None:
            kept = [(item, text) for item, text in whole if item.row not in skipped]
            whole = Usable.of([(item, with_sources(text, item, item.sources)) for item, text in kept])
        return self._fitting(whole), skipped

    def _fitting(self, usable: Usable) -> Usable:
        if not usable:
            return usable
        if usable.texts.tokens.lengths.max() > self.max_length and not self.config.predicts_next_token:
            usable = Usable(
                usable.items, [own.cut(self.max_length, self.long == "window") for own in usable.texts]
            )
        columns, bounds = usable.texts.tokens.columns, usable.texts.tokens.bounds
        if (unknown := counts(columns["input_ids"] >= self.config.vocabulary_size, bounds)).any():
            first = np.flatnonzero(unknown)[0]
            raise JaxplainError(
                f"Text {usable.items[first].row} has the id {usable.texts[first].tokens['input_ids'].max()}, "
                "which the model lacks. Use the model's own tokenizer."
            )
        if 0 < self.config.token_types <= columns["token_type_ids"].max():
            raise JaxplainError(
                f"{self.config.name} has no token type for a second text. Leave out the pairs."
            )
        return usable

    def outputs(self, indices: Sequence[Any]) -> Any:
        """The target of a chunk, from each item's own."""
        return None if None in indices else self.task.outputs(np.array(indices, np.int32))

    def explained(self, target: Any, scored: Scored) -> list[Outputs]:
        """Each text's outputs, with what the target left to the model filled in."""
        return [entry(target or scored.prediction, number) for number in range(len(scored.logits))]

    def new_cache(self) -> LogitCache:
        return LogitCache(self.engine, self.max_length)

    def scores(self, texts: EncodedTexts, asked: Asked, target: Any, apart: bool = False) -> Scored:
        def of_pieces(pieces: Sequence[Tokens], methods: Mapping[str, BoundMethod], target: Target) -> Scored:
            packed = PackedTexts(self.engine, pieces, asked.on_progress, asked.cache, apart)
            return score(packed, methods, target, asked.groups if methods else ())

        tokens = texts.tokens
        if fits(tokens[tokens.lengths.argmax()], self.max_length):
            return of_pieces(tokens, asked.methods, target)
        windows = [windows_of(text, self.max_length) for text in tokens]
        return through_windows(of_pieces, self.join_windows, tokens, windows, asked.methods, target)

    def join_windows(self, text: Tokens, parts: Sequence[Prediction]) -> tuple[Sequence[int], Prediction]:
        """Which windows of a long text are explained, and its prediction. Positions count in the whole text."""
        raise NotImplementedError

    def training_examples(self, item: Item, text: Encoded, windows: list[Window]) -> list[tuple[Window, Any]]:
        """The stretches of a text to train on, each with its gold index."""
        return []

    def explain(self, items: Sequence[Item], asked: Asked) -> list[Columns]:
        usable, skipped = self.encode(items)
        explained = self._explained(usable, asked) if usable else []
        return explained + self._left_out(items, skipped)

    def _explained(self, usable: Usable, asked: Asked) -> list[Columns]:
        outputs = None if asked.function else self.outputs([item.target for item in usable.items])
        scored = self.scores(usable.texts, asked, asked.function or outputs)
        indices = None if asked.function else self.task.index(outputs or scored.prediction).tolist()
        columns = self._predictions(usable, scored, indices) | self._score_columns(
            usable.texts, scored, asked.methods
        )
        return self._recorded(usable, scored, columns)

    def _predictions(self, usable: Usable, scored: Scored, indices: list[Any] | None) -> Columns:
        """Each text's prediction and explained index. A function has no `indices`."""
        return {}

    def _score_columns(
        self, texts: EncodedTexts, scored: Scored, methods: Mapping[str, BoundMethod]
    ) -> Columns:
        return score_columns(texts, scored.scores)

    def _left_out(self, items: Sequence[Item], reasons: Mapping[int, str]) -> list[Columns]:
        if not (items := [item for item in items if item.row in reasons]):
            return []
        return [item_columns(items, self.named_classes) | {"skipped": [reasons[item.row] for item in items]}]

    def _recorded(self, usable: Usable, scored: Scored, columns: Columns) -> list[Columns]:
        """With all that the methods say of their scores."""
        errors = {key: own.diagnostics.completeness_error for key, own in scored.results.items()}
        if errors := {key: own.tolist() for key, own in errors.items() if own is not None}:
            each = zip(*errors.values(), strict=True)
            columns["completeness_error"] = [dict(zip(errors, own, strict=True)) for own in each]
        if scored.unexplained:
            columns["unexplained"] = scored.unexplained
        return self._with_notes(usable, scored.notes(), columns)

    def _with_notes(self, usable: Usable, notes: list[list[str]], columns: Columns) -> list[Columns]:
        """Whole records, but for the texts whose output is not finite."""
        for own, text in zip(notes, usable.texts.each, strict=False):
            own[:0] = text.notes
        about = item_columns(usable.items, self.named_classes) | {"notes": notes}
        columns = about | token_columns(usable.items, usable.texts, self.encoder) | columns
        if not any(is_spoilt := [NOT_FINITE_NOTE in own for own in notes]):
            return [columns]
        about["skipped"] = [NOT_FINITE] * len(usable)
        chunk = [_only(columns, np.logical_not(is_spoilt)), _only(about, is_spoilt)]
        return [own for own in chunk if own["row"]]


def _only(columns: Columns, chosen: Any) -> Columns:
    return {
        name: [cell(column, number) for number in np.flatnonzero(chosen).tolist()]
        for name, column in columns.items()
    }
