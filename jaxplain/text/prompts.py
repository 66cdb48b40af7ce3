"""From a question, its context and a response to a decoder's tokens, by way of the chat template."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, takewhile
from os.path import commonprefix
from string import Formatter
from typing import NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Bool, Int

from jaxplain.errors import JaxplainError, summary
from jaxplain.records import RESPONSE, Item, Span, source_sequence
from jaxplain.text.encoding import Encoded, Settings, TextEncoder, Tokenizer, Tokens, without_offsets
from jaxplain.text.sources import Deleter, with_sources
from jaxplain.text.words import trimmed, words_of_one

USUAL_TEMPLATE = "Context: {pair}\n\nQuery: {text}"
BETWEEN_MESSAGES = "\n\n"  # in a chat's `text`
_FIELDS = ("text", "pair")  # by sequence id


class _Piece(NamedTuple):
    """A stretch of the prompt: from a template, or from `start` on in one of the user's texts."""

    text: str
    sequence: int = -1
    start: int = 0


def read_template(template: str, has_pair: bool) -> list[tuple[str, str | None]]:
    """Each literal stretch, with the field after it."""
    wanted = sorted(_FIELDS[: 1 + has_pair])
    remedy = f"Write {' and '.join(f'{{{name}}}' for name in wanted)} once, and any other brace twice."
    try:
        parsed = list(Formatter().parse(template))
    except (ValueError, TypeError) as error:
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
        self._tokenizer, self._secret = tokenizer, secrets.token_hex(16)
        self.fingerprint += str(tokenizer.chat_template)
        self._aliases: dict[str, str] = {}
        controls = {index: own for index, own in tokenizer.added_tokens_decoder.items() if own.special}
        for index, own in controls.items():
            self._aliases[own.content] = f"<{self._secret}{index}>"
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
        self._control = re.compile(
            "|".join(map(re.escape, sorted(self._aliases, key=len, reverse=True))) or "$^"
        )

    def prompt(self, item: Item) -> Encoded:
        """With its sources, and no response yet."""
        pieces = self._pieces(item)
        found = self._backend.encode("".join(piece.text for piece in pieces), add_special_tokens=False)
        starts, ends = np.array(found.offsets, np.int32).reshape(-1, 2).T
        sequences, word_ids = np.full((2, len(starts)), -1, np.int32)
        offsets, spans, begin = np.zeros((len(starts), 2), np.int32), np.zeros((0, 2), int), 0
        pieces_of = np.array(found.word_ids, object)
        for piece in pieces:
            size = len(piece.text)
            own = (ends > begin) & (starts < begin + size) & (sequences < 0) & (piece.sequence >= 0)
            if own.any():
                within = np.stack([starts[own] - begin, ends[own] - begin], -1).clip(0, size)
                words = words_of_one(piece.text, within, pieces_of[own].tolist())
                sequences[own], word_ids[own] = piece.sequence, len(spans) + words.ids
                offsets[own] = piece.start + within
                spans = np.concatenate([spans, piece.start + words.spans])
            begin += size
        text = Encoded(_tokens(self._checked(found.ids), sequences, word_ids), offsets, spans)
        text = with_sources(
            text, item, item.sources or ("sentence" if source_sequence(item.pair) else "word")
        )
        passage = item.pair or "" if source_sequence(item.pair) else item.text
        deleter = Deleter(passage, text.source_spans)
        rewritten = partial(
            self._rewritten, pieces, source_sequence(item.pair), deleter, text.tokens["source_ids"]
        )
        return replace(text, rewritten=rewritten)

    def answered(self, prompt: Encoded, response: str | Sequence[int]) -> Encoded:
        """A generated response comes as ids, which tokenising its text might not give back."""
        if isinstance(response, str):
            ids, offsets = self.bare(response)
            ids = self._checked(ids)
        else:
            ids, (response, offsets) = list(response), self._decoded(response)
        found = self._backend.encode(response, add_special_tokens=False)
        pieces_of = [found.char_to_word(max(end - 1, start)) for start, end in offsets]
        spans = np.array(offsets, np.int32).reshape(-1, 2)
        words = words_of_one(response, spans, pieces_of)
        own = _tokens(ids, np.full(len(ids), RESPONSE), len(prompt.word_spans) + words.ids)
        own["source_ids"] = np.full(len(ids), -1, np.int32)
        without, size = prompt.rewritten, len(prompt.offsets)
        assert without is not None
        return replace(
            prompt,
            tokens={name: np.concatenate([values, own[name]]) for name, values in prompt.tokens.items()},
            offsets=np.concatenate([prompt.offsets, spans]),
            word_spans=np.concatenate([prompt.word_spans, words.spans]),
            response=response,
            rewritten=lambda removed: np.concatenate([without(removed[:size]), own["input_ids"]]),
        )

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
        pieces: list[_Piece],
        sequence: int,
        deleter: Deleter,
        source_ids: Int[np.ndarray, " N"],
        removed: Bool[np.ndarray, " N"],
    ) -> Int[np.ndarray, " n"]:
        kept = ~deleter(np.unique(source_ids[removed]))
        text = "".join(
            "".join(compress(piece.text, kept[piece.start :])) if piece.sequence == sequence else piece.text
            for piece in pieces
        )
        return np.array(self._checked(self.bare(text)[0]), np.int32)

    def _pieces(self, item: Item) -> list[_Piece]:
        messages, turns, start = item.messages or (("user", item.text),), [], 0
        for _, content in messages:
            turns.append([_Piece(content, 0, start)])
            start += len(content) + len(BETWEEN_MESSAGES)
        roles = [role for role, _ in messages]
        has_pair = item.pair is not None and bool(item.template or item.pair.strip())
        if has_pair or item.template is not None:
            if "user" not in roles:
                raise JaxplainError(f"Chat {item.row} has no user's turn to hold the template. Add one.")
            last = max(number for number, role in enumerate(roles) if role == "user")
            fields = {"text": turns[last], "pair": [_Piece(item.pair or "", 1)], None: []}
            parsed = read_template(USUAL_TEMPLATE if item.template is None else item.template, has_pair)
            turns[last] = [piece for literal, name in parsed for piece in (_Piece(literal), *fields[name])]
        if self._tokenizer.chat_template:
            return self._in_chat(roles, turns, item.row)
        if item.messages:
            raise JaxplainError(
                "The tokenizer has no chat template, so it cannot read messages. Give a string."
            )
        opening = takewhile(lambda entry: entry[0] < 0, self._frames[1])
        return [self._literal("".join(self.spell(index for _, index, _ in opening))), *turns[0]]

    def _literal(self, text: str) -> _Piece:
        return _Piece(self._control.sub(lambda found: self._aliases.get(found[0], ""), text))

    def _in_chat(self, roles: list[str], turns: list[list[_Piece]], row: int) -> list[_Piece]:
        """The template's own text is found by rendering it once with stand-ins for the turns."""
        contents = ["".join(piece.text for piece in turn) for turn in turns]
        whole = self._rendered(roles, contents)
        frame = self._rendered(roles, [f"{self._secret}{number}." for number in range(len(turns))])
        first, *others = re.split(rf"{self._secret}(\d+)\.", frame)
        numbers, pieces, done = list(map(int, others[::2])), [self._literal(first)], first
        for number, literal in zip(numbers, others[1::2], strict=True):
            turn = turns[number]
            if not whole.startswith(contents[number] + literal, len(done)):
                turn = _stripped(turn)
            pieces += [*turn, self._literal(literal)]
            done += "".join(piece.text for piece in turn) + literal
        if done != whole or sorted(numbers) != list(range(len(turns))):
            raise JaxplainError(
                f"The chat template drops, repeats or rewrites a message of text {row}, so its tokens cannot be "
                "traced. Give the messages as the model should read them."
            )
        return pieces

    def _rendered(self, roles: list[str], contents: list[str]) -> str:
        messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
        try:
            # transformers renders it in Jinja's sandbox.
            return self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        except Exception as error:  # a template may fail in any way
            raise JaxplainError(
                f"The chat template refuses these messages ({summary(error)}). Check their roles and order."
            ) from error


def _stripped(turn: list[_Piece]) -> list[_Piece]:
    """Without white space at either end, as many templates leave a turn."""
    start, end = trimmed(whole := "".join(piece.text for piece in turn), 0, len(whole))
    pieces = []
    for piece in turn:
        skipped = min(max(start, 0), len(piece.text))
        pieces.append(piece._replace(text=piece.text[skipped : max(end, 0)], start=piece.start + skipped))
        start, end = start - len(piece.text), end - len(piece.text)
    return pieces


def _tokens(ids: Sequence[int], sequences: np.ndarray, word_ids: np.ndarray) -> Tokens:
    """Neither the template nor the response may be removed, so both count as special."""
    special = (sequences < 0) | (sequences == RESPONSE)
    columns = {"input_ids": ids, "token_type_ids": np.zeros(len(ids)), "sequence_ids": sequences}
    columns |= {"word_ids": word_ids, "special_tokens_mask": special}
    return {name: np.array(values, np.int32) for name, values in columns.items()}
