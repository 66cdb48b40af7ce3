"""Rendering messages by a chat template, and finding the user's own text in the result."""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from os.path import commonprefix
from typing import Any, NamedTuple

from jaxplain.basics.errors import JaxplainError, summary
from jaxplain.inputs.text.encoding import Tokenizer

BETWEEN_PARTS = "\n"  # of a message, for a template that takes only strings
# A template may look for a tag, and may trim, cut or escape a text at the other characters that end a stretch.
_TAG = r"</?\w+>"
_STRETCH = re.compile(rf'{_TAG}|(?P<plain>[^\s"\\](?:(?!{_TAG})[^"\\\n\r\t])*)')


class Piece(NamedTuple):
    """A stretch of a prompt: from a template, or from `start` on in one of the user's texts."""

    text: str
    sequence: int = -1
    start: int = 0

    def within(self, start: int, end: int | None = None) -> "Piece":
        return Piece(self.text[start:end], self.sequence, self.start + start)


class Turn(NamedTuple):
    """A message, and the pieces of each text in it: one for a string, and one for each of its parts."""

    message: Mapping[str, Any]
    texts: list[list[Piece]]

    def with_content(self, written: Callable[[list[Piece]], str], as_string: bool) -> dict[str, Any]:
        # Data sets and clients fill the keys that a message lacks with None.
        message = {key: value for key, value in self.message.items() if value is not None or key == "content"}
        content, texts = message.get("content"), list(map(written, self.texts))
        if as_string or isinstance(content, str):
            return message | {"content": BETWEEN_PARTS.join(texts)}
        if content:
            message["content"] = [{**part, "text": text} for part, text in zip(content, texts, strict=True)]
        return message


class _Mark(NamedTuple):
    """Where a stretch of the user's text begins, with what stands before it in that text."""

    turn: int  # or past the last, a document
    stretch: Piece
    lead: Piece


def joined(pieces: Sequence[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


class ChatTemplate:
    """The template's own control tokens come out under their `aliases`, and the same in users' strings as text."""

    def __init__(self, tokenizer: Tokenizer, aliases: Mapping[str, str]) -> None:
        self._tokenizer, self._aliases, self._secret = tokenizer, aliases, secrets.token_hex(16)
        self._controls = sorted(aliases, key=len, reverse=True)
        self.control = re.compile("|".join(map(re.escape, self._controls)) or "(?!)")

    def pieces(self, turns: Sequence[Turn], options: Mapping[str, Any], row: int) -> list[Piece]:
        """Messages go in as they are, unless the template cannot read a content that is no string."""
        if not self._tokenizer.chat_template:
            raise JaxplainError(
                "The tokenizer has no chat template, so it cannot read messages. Give a string."
            )
        if all(isinstance(turn.message.get("content"), str) for turn in turns):
            return self._traced(turns, options, row, as_strings=True)
        found, refusals = [], []
        for as_strings in (False, True):
            try:
                found.append(self._traced(turns, options, row, as_strings))
            except JaxplainError as error:
                refusals.append(error)
        if not found:
            raise refusals[-1]
        # Such a template may print the content as Python would.
        return min(found, key=lambda pieces: len(re.findall("None|'type': ", joined(pieces))))

    def _traced(
        self, turns: Sequence[Turn], options: Mapping[str, Any], row: int, as_strings: bool
    ) -> list[Piece]:
        """It is rendered as given, and again with a number before each stretch of the user's texts."""
        marks: list[_Mark] = []

        def marked(turn: int, text: list[Piece]) -> str:
            written = []
            for piece in text:
                own = list(_marks(turn, piece))
                written.append(own[0].lead.text if own else piece.text)
                for mark in own:
                    written.append(f"{self._secret}m{len(marks)}.{mark.stretch.text}")
                    marks.append(mark)
            return "".join(written)

        plain = _with_documents(options, lambda _, text: joined(text))
        whole = self._rendered([turn.with_content(joined, as_strings) for turn in turns], plain)
        options = _with_documents(options, lambda number, text: marked(len(turns) + number, text))
        messages = [
            turn.with_content(lambda text, number=number: marked(number, text), as_strings)  # type: ignore[misc]
            for number, turn in enumerate(turns)
        ]
        numbered = self._rendered(self._hidden(messages), self._hidden(options))
        stretches, numbers = (found := re.split(rf"{self._secret}m(\d+)\.", numbered))[::2], found[1::2]
        kept = [marks[int(number)] for number in numbers]
        # Many templates leave out what the assistant thought, or said beside a call.
        optional = {number for number, turn in enumerate(turns) if turn.message["role"] == "assistant"}
        dropped = {own.turn for own in marks} - optional
        dropped -= {own.turn for own in kept}
        if dropped or len(set(numbers)) < len(numbers) or self._shown("".join(stretches)) != whole:
            raise JaxplainError(
                f"The chat template drops, repeats or rewrites a message or document of text {row}, so its "
                "tokens cannot be traced. Give the messages as the model should read them."
            )
        aliased = (self.control.sub(lambda found: self._aliases[found[0]], own) for own in stretches)
        return _pieces(kept, list(map(self._shown, aliased)))

    def _hidden(self, value: Any) -> Any:
        """With a stand-in for every control token in its strings."""
        if isinstance(value, str):
            return self.control.sub(lambda found: f"{self._secret}c{self._controls.index(found[0])}.", value)
        if isinstance(value, Mapping):
            return {self._hidden(key): self._hidden(own) for key, own in value.items()}
        return [self._hidden(own) for own in value] if isinstance(value, list | tuple) else value

    def _shown(self, text: str) -> str:
        return re.sub(rf"{self._secret}c(\d+)\.", lambda found: self._controls[int(found[1])], text)

    def _rendered(self, messages: list[dict[str, Any]], options: Mapping[str, Any]) -> str:
        try:
            # transformers renders it in Jinja's sandbox.
            return self._tokenizer.apply_chat_template(messages, tokenize=False, **options)
        except Exception as error:  # a template may fail in any way
            raise JaxplainError(
                f"The chat template refuses these messages ({summary(error)}). Check their roles and order, "
                "and any chat_options."
            ) from error

    @cached_property
    def _around_a_turn(self) -> tuple[str, str, str] | None:
        """What opens the user's turn, what closes it, and what then invites the answer."""
        message = [{"role": "user", "content": self._secret}]
        try:
            before, _, closing = self._rendered(message, {}).partition(self._secret)
            inviting = self._rendered(message, {"add_generation_prompt": True}).partition(self._secret)[2]
        except JaxplainError:
            return None
        opening = before[max((found.start() for found in self.control.finditer(before)), default=0) :].strip()
        return (opening, closing.strip(), inviting.strip()) if opening else None

    @cached_property
    def takes_documents(self) -> bool:
        documents = [{"title": "", "text": self._secret, "doc_id": 0}]
        try:
            return self._secret in self._rendered(
                [{"role": "user", "content": "a"}], {"documents": documents}
            )
        except JaxplainError:
            return False

    def has_rendered(self, text: str) -> bool:
        if not (self._tokenizer.chat_template and self._around_a_turn):
            return False
        opening, closing, inviting = self._around_a_turn
        if not inviting:
            return text.lstrip().startswith(opening)
        after = text.partition(opening)[2]
        return inviting in after or bool(closing) and after.rstrip().endswith(closing)


def _with_documents(
    options: Mapping[str, Any], written: Callable[[int, list[Piece]], str]
) -> Mapping[str, Any]:
    """Where their texts are pieces of the pair, with those written out."""
    documents = options.get("documents")
    if not (isinstance(documents, list) and documents and isinstance(documents[0], Mapping)):
        return options
    if not isinstance(documents[0].get("text"), Piece):
        return options
    each = [{**own, "text": written(number, [own["text"]])} for number, own in enumerate(documents)]
    return {**options, "documents": each}


def _marks(turn: int, piece: Piece) -> Iterator[_Mark]:
    if piece.sequence < 0 or not piece.text.strip():
        return
    starts = [found.start() for found in _STRETCH.finditer(piece.text) if found["plain"]]
    starts = starts or [len(piece.text) - len(piece.text.lstrip())]
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        yield _Mark(turn, piece.within(start, end), piece.within(0 if start == starts[0] else start, start))


def _pieces(marks: Sequence[_Mark], stretches: list[str]) -> list[Piece]:
    """The user's text reaches from each mark, both ways, as far as the rendered text agrees with it."""
    pieces, rest = [], stretches[0]
    for mark, stretch in zip(marks, stretches[1:], strict=True):
        before = len(commonprefix([mark.lead.text[::-1], rest[::-1]]))
        after = len(commonprefix([mark.stretch.text, stretch]))
        pieces += [Piece(rest[: len(rest) - before]), mark.lead.within(len(mark.lead.text) - before)]
        pieces.append(mark.stretch.within(0, after))
        rest = stretch[after:]
    return _without_seams([*pieces, Piece(rest)])


def _without_seams(pieces: Sequence[Piece]) -> list[Piece]:
    runs: list[list[Piece]] = []
    for piece in (own for own in pieces if own.text):
        last = runs[-1][-1] if runs else None
        if last and (last.sequence, last.start + len(last.text)) == (piece.sequence, piece.start):
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return [run[0]._replace(text=joined(run)) for run in runs]
