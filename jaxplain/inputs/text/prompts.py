"""From a question, its context and a response to a decoder's tokens, by way of the chat template."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress, takewhile
from os.path import commonprefix
from string import Formatter
from typing import Any

import numpy as np
import tokenizers
from jaxtyping import Bool, Float, Int

from jaxplain.basics.errors import JaxplainError, summary
from jaxplain.basics.ragged import bounds_of
from jaxplain.inputs.rows import BETWEEN_MESSAGES, RESPONSE, Item, Span
from jaxplain.inputs.text.chats import BETWEEN_PARTS, ChatTemplate, Piece, Turn, joined
from jaxplain.inputs.text.documents import citable, stretches_of
from jaxplain.inputs.text.encoding import Settings, TextEncoder, Tokenizer, check_text, without_offsets
from jaxplain.inputs.text.sources import deleting, with_sources
from jaxplain.inputs.text.tokens import Encoded, Tokens, length
from jaxplain.inputs.text.words import group_words, words_of_one

USUAL_TEMPLATE = "Context: {pair}\n\nQuery: {text}"
UNANSWERED_CALL = "it ends in a tool call. Add the call's result, or give the call as the text of a response"
_UNREAD_CALLS = (
    "The model's chat template has no place for tool calls, so the model reads the chat without them."
)
_UNREAD_TOOLS = "The model's chat template has no place for tools, so the model reads the chat without them."
_FIELDS = ("text", "pair")  # by sequence id


def texts_of(message: Mapping[str, Any]) -> list[str]:
    content = message.get("content")
    return [content] if isinstance(content, str) else [part["text"] for part in content or ()]


def ends_in_a_call(item: Item) -> bool:
    return bool(item.chat and item.chat[-1].get("tool_calls"))


def read_template(template: str, has_pair: bool) -> list[tuple[str, str | None]]:
    """Each literal stretch, with the field after it."""
    wanted = sorted(_FIELDS[: 1 + has_pair])
    remedy = f"Write {' and '.join(f'{{{name}}}' for name in wanted)} once, and any other brace twice."
    check_text(template, "The template")
    try:
        parsed = list(Formatter().parse(template))
    except ValueError as error:
        raise JaxplainError(f"Cannot read the template ({summary(error)}). {remedy}") from error
    fields = [name + (spec or "") + (form or "") for _, name, spec, form in parsed if name is not None]
    if missing := [name for name in wanted if name not in fields]:
        raise JaxplainError(f"The template has no field {{{missing[0]}}}. {remedy}")
    if sorted(fields) != wanted:
        extra = next(name for name in fields if name not in wanted or fields.count(name) > 1)
        raise JaxplainError(f"There is nothing to fill the template's field {{{extra}}} with. {remedy}")
    return [(literal, name) for literal, name, *_ in parsed]


class PromptEncoder(TextEncoder):
    """Reads every control token as text. The chat template's own are first given names that no text can know."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise without_offsets(type(tokenizer))
        super().__init__(tokenizer, Settings(feeds_token_types=False, splits_markers=True))
        self.has_chat_template, secret = bool(tokenizer.chat_template), secrets.token_hex(16)
        self.fingerprint += str(tokenizer.chat_template)
        self._writes_calls, self._writes_tools = (
            own in str(tokenizer.chat_template) for own in ("tool_calls", "tools")
        )
        controls = {index: own for index, own in tokenizer.added_tokens_decoder.items() if own.special}
        self._aliases = {own.content: f"<{secret}{index}>" for index, own in controls.items()}
        self._backend.add_tokens(
            [
                tokenizers.AddedToken(
                    self._aliases[own.content],
                    lstrip=own.lstrip,
                    rstrip=own.rstrip,
                    normalized=own.normalized,
                )
                for own in controls.values()
            ]
        )
        self._real_ids = {
            self._backend.token_to_id(self._aliases[own.content]): i for i, own in controls.items()
        }
        self._controls = set(controls) - {tokenizer.unk_token_id}
        self.chat = ChatTemplate(tokenizer, self._aliases)

    @cached_property
    def longest_token(self) -> int:
        """In characters, at most."""
        return max(map(len, self._backend.get_vocab()))

    def prompt(self, item: Item) -> Encoded:
        """With its sources. A given response is tokenised with it, as the one text that they are."""
        pieces, opening = self._pieces(item), self._opening(item)
        text = replace(self.traced(pieces, opening), documents=citable(item))
        text = with_sources(
            text, item, item.sources or self._usual_division(text), stretches_of(item, text.documents)
        )
        rewritten = partial(self._rewritten, pieces, opening, text, deleting(item, text))
        asked = joined([piece for piece in pieces if piece.sequence != RESPONSE])
        return replace(
            text, rewritten=rewritten, response=item.response, prompt=asked, notes=self._notes(item)
        )

    def _usual_division(self, text: Encoded) -> str:
        return "word" if text.documents is None else "sentence"

    def longest_side(self, text: Encoded) -> int:
        """The tokens that count against the model's limit."""
        return length(text.tokens)

    def _found(self, text: str, is_response: bool = False) -> Any:
        """With its `ids`, `offsets` and `word_ids`."""
        return self._backend.encode(text, add_special_tokens=False)

    def bare(self, text: str) -> tuple[list[int], list[Span]]:
        found = self._found(text, is_response=True)
        return found.ids, found.offsets

    def _notes(self, item: Item) -> tuple[str, ...]:
        has_calls = any(message.get("tool_calls") for message in item.chat or ())
        notes = [_UNREAD_CALLS] if has_calls and not self._writes_calls else []
        has_tools = (item.chat_options or {}).get("tools")
        return (*notes, _UNREAD_TOOLS) if has_tools and not self._writes_tools else tuple(notes)

    def conversation(self, item: Item) -> Encoded:
        """For a model that judges a chat: all its turns, and no invitation to answer after the assistant's."""
        if item.rendered:
            return self.traced(self._as_rendered(item))
        turns = _turns(item)
        options = {
            "add_generation_prompt": turns[-1].message["role"] != "assistant",
            **(item.chat_options or {}),
        }
        return replace(self.traced(self.chat.pieces(turns, options, item.row)), notes=self._notes(item))

    def traced(self, pieces: Sequence[Piece], opening: Sequence[int] = ()) -> Encoded:
        """A token belongs to the first of the user's pieces that it touches, unless it reaches into the response."""
        found = self._found(joined(pieces))
        spans = np.array(found.offsets, np.int32).reshape(-1, 2)
        edges, owners = bounds_of([len(piece.text) for piece in pieces]), np.full(len(spans), -1)
        users = [number for number, piece in enumerate(pieces) if piece.sequence >= 0]
        firsts = np.searchsorted(np.maximum.accumulate(spans[:, 1]), edges[:-1], "right")
        stops = np.searchsorted(spans[:, 0], edges[1:])
        for number in sorted(users, key=lambda number: (pieces[number].sequence == RESPONSE, -number)):
            owners[firsts[number] : stops[number]] = number
        owned, owners = np.flatnonzero(owners >= 0), owners[owners >= 0]
        within = (spans[owned] - edges[owners, None]).clip(0, np.diff(edges)[owners, None])
        pieces_of = np.array([-1 if own is None else own for own in found.word_ids], int)[owned]
        bounds = bounds_of(np.bincount(owners, minlength=len(pieces)))
        words = group_words([piece.text for piece in pieces], within, pieces_of, bounds)

        ids, places = [*opening, *self._checked(found.ids)], len(opening) + owned
        starts = np.array([piece.start for piece in pieces], int)
        (sequences, word_ids), offsets = (
            np.full((2, len(ids)), -1, np.int32),
            np.zeros((len(ids), 2), np.int32),
        )
        sequences[places], word_ids[places] = [pieces[own].sequence for own in owners], words.ids
        offsets[places] = starts[owners, None] + within
        word_spans = words.spans + np.repeat(starts, np.diff(words.bounds))[:, None]
        return Encoded(_tokens(ids, sequences, word_ids), offsets, word_spans)

    def answered(
        self, prompt: Encoded, ids: Sequence[int], log_probabilities: Float[np.ndarray, " n"]
    ) -> Encoded:
        """A generated response comes as ids, which tokenising its text might not give back."""
        return replace(self._continued(prompt, ids, *self._decoded(ids)), written=log_probabilities)

    def _continued(self, prompt: Encoded, ids: Sequence[int], response: str, offsets: list[Span]) -> Encoded:
        found = self._backend.encode(response, add_special_tokens=False)
        pieces_of = [found.char_to_word(max(end - 1, start)) for start, end in offsets]
        spans = np.array(offsets, np.int32).reshape(-1, 2)
        words = words_of_one(response, spans, pieces_of)
        text = followed_by(prompt, ids, RESPONSE, len(prompt.word_spans) + words.ids, spans)
        return replace(text, word_spans=np.concatenate([prompt.word_spans, words.spans]), response=response)

    def _decoded(self, ids: Sequence[int]) -> tuple[str, list[Span]]:
        """A token ends where the text decoded so far stops agreeing with the whole."""
        known = [[own for own in ids[:end] if own < self.size] for end in range(len(ids) + 1)]
        *_, text = beginnings = self._backend.decode_batch(known)
        ends = np.maximum.accumulate([len(commonprefix([own, text])) for own in beginnings]).tolist()
        return text, list(zip(ends, ends[1:], strict=False))

    def _checked(self, ids: list[int]) -> list[int]:
        if stray := self._controls.intersection(ids):
            raise JaxplainError(
                f"This tokenizer cannot read {self.spell(stray)[0]} as plain text, and in a prompt it would steer "
                "the model. Take it out of the text."
            )
        return [self._real_ids.get(index, index) for index in ids]

    def _rewritten(
        self,
        pieces: list[Piece],
        opening: list[int],
        text: Encoded,
        deleted: Callable[[Int[np.ndarray, " sources"]], list[Bool[np.ndarray, " _"]]],
        removed: Bool[np.ndarray, " N"],
    ) -> Int[np.ndarray, " n"]:
        """The response keeps its tokens, even where the shorter prompt would run into it."""
        kept = dict(enumerate(~own for own in deleted(text.tokens["source_ids"][removed])))
        response = text.tokens["input_ids"][text.tokens["sequence_ids"] == RESPONSE].tolist()
        texts = [
            "".join(compress(piece.text, kept[piece.sequence][piece.start :]))
            if piece.sequence in kept
            else piece.text
            for piece in pieces
        ]
        ids = self._checked(self._found("".join(texts)).ids)
        if response and ids[-len(response) :] != response:
            ids = self._checked(self._found("".join(texts[:-1])).ids) + response
        return np.array(opening + ids, np.int32)

    def _opening(self, item: Item) -> list[int]:
        """The tokenizer's start tokens, which a chat template writes for itself."""
        if self.has_chat_template or item.rendered:
            return []
        return [index for _, index, _ in takewhile(lambda entry: entry[0] < 0, self._frames[1])]

    def check_not_rendered(self, item: Item) -> None:
        if not (item.messages or item.rendered) and self.chat.has_rendered(item.text):
            raise JaxplainError(
                f"Text {item.row} has already been through the chat template. Give its messages instead, or feed "
                "it as it is with --rendered (rendered=True in Python)."
            )

    def _pieces(self, item: Item) -> list[Piece]:
        self.check_not_rendered(item)
        if ends_in_a_call(item):
            raise JaxplainError(f"Text {item.row} has no response, because {UNANSWERED_CALL}.")
        response = [Piece(item.response, RESPONSE)] if item.response else []
        if item.rendered:
            return self._as_rendered(item) + response
        turns, options = self._turns_and_options(item)
        if not (self.has_chat_template or item.messages or options):
            return turns[0].texts[0] + response
        if response and (pieces := self._with_answer(turns, response[0], options, item.row)):
            return pieces
        return self.chat.pieces(turns, {"add_generation_prompt": True, **options}, item.row) + response

    def _turns_and_options(self, item: Item) -> tuple[list[Turn], Mapping[str, Any]]:
        """Documents go where the chat template has a place for them, unless the user's template names one."""
        if not (item.document_fields and item.template is None and self.chat.takes_documents):
            return _turns(item), item.chat_options or {}
        spans = [own.span for own in item.documents or () if own.sequence == 1]
        documents = [
            {**fields, "text": Piece(fields["text"], 1, start)}
            for fields, (start, _) in zip(item.document_fields, spans, strict=True)
        ]
        return _turns(replace(item, pair=None)), {**(item.chat_options or {}), "documents": documents}

    def _with_answer(
        self, turns: list[Turn], response: Piece, options: Mapping[str, Any], row: int
    ) -> list[Piece] | None:
        """Up to the end of the response as the assistant's turn, if the template leaves that as it is."""
        answer = Turn({"role": "assistant", "content": response.text}, [[response]])
        with suppress(JaxplainError):  # the prompt alone says what is wrong with it
            pieces = self.chat.pieces([*turns, answer], options, row)
            own = [number for number, piece in enumerate(pieces) if piece.sequence == RESPONSE]
            if len(own) == 1 and pieces[own[0]].text.strip() == response.text.strip():
                return pieces[: own[0] + 1]
        return None

    def _as_rendered(self, item: Item) -> list[Piece]:
        """Its control tokens are real, and all between them is the user's text."""
        if item.messages or item.template is not None or item.pair is not None or item.chat_options:
            raise JaxplainError(
                "A rendered text is the whole prompt, so it takes no messages, pair, template or chat_options. "
                "Leave out those, or rendered."
            )
        whole, pieces, done = Piece(item.text, 0), [], 0
        for found in self.chat.control.finditer(item.text):
            pieces += [whole.within(done, found.start()), Piece(self._aliases[found[0]])]
            done = found.end()
        return [piece for piece in (*pieces, whole.within(done)) if piece.text]


def _turns(item: Item) -> list[Turn]:
    """The last of the user's holds the template, with the pair."""
    plain = [{"role": role, "content": content} for role, content in item.messages or [("user", item.text)]]
    turns, start = [], 0
    for message, whole in zip(item.chat or plain, plain, strict=True):
        texts = texts_of(message)
        starts = start + bounds_of([len(text) + len(BETWEEN_PARTS) for text in texts])
        turns.append(
            Turn(message, [[Piece(text, 0, int(at))] for text, at in zip(texts, starts, strict=False)])
        )
        start += len(whole["content"]) + len(BETWEEN_MESSAGES)
    has_pair = item.pair is not None and bool(item.template or item.pair.strip())
    if not has_pair and item.template is None:
        return turns
    if not (users := [number for number, turn in enumerate(turns) if turn.message["role"] == "user"]):
        raise JaxplainError(f"Chat {item.row} has no user's turn to hold the template. Add one.")
    message, parts = turns[users[-1]]
    question = [Piece(plain[users[-1]]["content"], 0, parts[0][0].start)] if parts else []
    fields = {"text": question, "pair": [Piece(item.pair or "", 1)], None: []}
    parsed = read_template(USUAL_TEMPLATE if item.template is None else item.template, has_pair)
    filled = [piece for literal, name in parsed for piece in (Piece(literal), *fields[name])]
    content = "" if isinstance(message.get("content"), str | None) else [{"type": "text"}]
    turns[users[-1]] = Turn({**message, "content": content}, [filled])
    return turns


def followed_by(
    text: Encoded, ids: Sequence[int], sequence: int = -1, words: Any = -1, spans: Any = 0
) -> Encoded:
    """By tokens that no deletion changes. Where the text has a `decoder_mask`, they are the decoder's."""
    count, without, size = len(ids), text.rewritten, length(text.tokens)
    assert without is not None
    own = _tokens(ids, np.full(count, sequence), np.broadcast_to(words, count))
    own |= {"source_ids": np.full(count, -1, np.int32), "decoder_mask": np.ones(count, np.int32)}
    return replace(
        text,
        tokens={name: np.concatenate([values, own[name]]) for name, values in text.tokens.items()},
        offsets=np.concatenate([text.offsets, np.broadcast_to(np.int32(spans), (count, 2))]),
        rewritten=lambda removed: np.concatenate([without(removed[:size]), own["input_ids"]]),
    )


def _tokens(ids: Sequence[int], sequences: np.ndarray, word_ids: np.ndarray) -> Tokens:
    """Neither the template nor the response may be removed, so both count as special."""
    special = (sequences < 0) | (sequences == RESPONSE)
    columns = {"input_ids": ids, "token_type_ids": np.zeros(len(ids)), "sequence_ids": sequences}
    columns |= {"word_ids": word_ids, "special_tokens_mask": special}
    return {name: np.array(values, np.int32) for name, values in columns.items()}
