"""From texts to a padded batch, for the pure functions."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxplain.basics.errors import JaxplainError, check_count, warn
from jaxplain.basics.limits import MOST_TOKENS
from jaxplain.inputs.rows import RESPONSE, Item
from jaxplain.inputs.text.encoding import Tokenizer, check_text, encoder_for
from jaxplain.inputs.text.items import check_texts, is_chat, one_with_many
from jaxplain.inputs.text.prompts import PromptEncoder
from jaxplain.inputs.text.readers import Readers
from jaxplain.inputs.text.sides import SideEncoder
from jaxplain.inputs.text.sources import with_sources
from jaxplain.inputs.text.tokens import Encoded, length, stack
from jaxplain.inputs.text.two_stacks import two_stack_encoder

_UNSET_LENGTH = int(1e30)  # the `model_max_length` of a tokenizer that has none


def encode(
    tokenizer: Tokenizer,
    texts: str | Iterable[Any],
    pairs: str | Iterable[str] | None = None,
    max_length: int | None = None,
    pad_to: int | None = None,
    *,
    sources: str | Iterable[Any] | None = None,
    responses: str | Iterable[str] | None = None,
    template: str | None = None,
    chat_options: Mapping[str, Any] | None = None,
    rendered: bool = False,
) -> dict[str, Int[np.ndarray, "B T"]]:
    """A padded batch with `special_tokens_mask`, `word_ids` and `sequence_ids`, and with `sources` their ids.

    A text past `max_length`, or else the tokenizer's limit, is cut with a warning. `pad_to` fixes the width.
    A text may be a chat, and with `responses` it is a prompt as for `Explainer`. Neither is ever cut.
    """
    writes = responses is not None or getattr(tokenizer, "_decoder_start", None) is not None
    if template is not None and not writes:
        raise JaxplainError("A template makes a prompt, which needs a response. Give responses too.")
    if max_length is not None:
        check_count("max_length", max_length, most=_UNSET_LENGTH)
    if pad_to is not None:
        check_count("pad_to", pad_to, most=MOST_TOKENS)
    texts, pairs = one_with_many(texts, pairs)
    shared = {"template": template, "chat_options": chat_options, "rendered": bool(rendered)}
    items = _items(texts, shared, pair=pairs, response=responses, sources=sources)
    limit = int(max_length or tokenizer.model_max_length)
    encoded = (_answered if writes else _cut)(tokenizer, items, limit)
    lengths = [length(text.tokens) for text in encoded]
    if 0 in lengths:
        raise JaxplainError(f"Text {lengths.index(0)} has no tokens. Leave it out.")
    if pad_to and max(lengths) > pad_to:
        raise JaxplainError(
            f"A text has {max(lengths)} tokens, more than pad_to. Pass max_length={pad_to} too."
        )
    pad_id = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    batch = stack([text.tokens for text in encoded], pad_to or max(lengths), pad_id or 0)
    if responses is not None:
        # Its shape tells a traced function how many logits to make.
        positions = np.where(batch["sequence_ids"] == RESPONSE, np.indices(batch["input_ids"].shape)[1], -1)
        most = (positions >= 0).sum(-1).max()
        batch["response_positions"] = np.sort(positions)[:, -most:].astype(np.int32)
    return batch


def _items(texts: Any, shared: dict[str, Any], **columns: Any) -> list[Item]:
    texts = [texts] if isinstance(texts, str) or is_chat(texts) else list(texts)
    if not texts:
        raise JaxplainError("There are no texts to encode. Give at least one.")
    rows = [{"text": text, **shared} for text in texts]
    for name, column in columns.items():
        if column is None:
            continue
        column = (
            [column] * (len(rows) if name == "sources" else 1) if isinstance(column, str) else list(column)
        )
        if len(column) != len(rows):
            plural = name.removesuffix("s")
            raise JaxplainError(f"There are {len(rows)} texts and {len(column)} {plural}s. Give one a text.")
        for row, value in zip(rows, column, strict=True):
            row[name] = check_text(value, f"A {name}") if value is None else value
    return [
        check_texts(Item(row, **own), takes_chats=True, writes="response" in own)
        for row, own in enumerate(rows)
    ]


_side_encoder = lru_cache(4)(SideEncoder)


def _cut(tokenizer: Tokenizer, items: list[Item], limit: int) -> list[Encoded]:
    embedder = getattr(tokenizer, "_embedder", None)
    encoder = _side_encoder(tokenizer, embedder) if embedder else encoder_for(tokenizer)
    whole = Readers(encoder)(items)
    for item, text in zip(items, whole, strict=True):
        if item.messages or item.rendered:
            _check_length(item, length(text.tokens), limit)
    encoded = [
        with_sources(text, item, item.sources).cut(limit) for text, item in zip(whole, items, strict=True)
    ]
    if cut := sum(text.truncated for text in encoded):
        warn(f"{cut} of {len(encoded)} texts had more than {limit} tokens and were cut.")
    return encoded


def _answered(tokenizer: Tokenizer, items: list[Item], limit: int) -> list[Encoded]:
    start, encoded = getattr(tokenizer, "_decoder_start", None), []
    encoder = PromptEncoder(tokenizer) if start is None else two_stack_encoder(tokenizer, start)
    for item in items:
        encoded.append(text := encoder.prompt(item))
        if (
            not (item.response is not None)
            <= (text.tokens["sequence_ids"] == RESPONSE).sum()
            < length(text.tokens)
        ):
            raise JaxplainError(f"Text {item.row} has an empty prompt or response. Leave it out.")
        _check_length(item, encoder.longest_side(text), limit)
    return encoded


def _check_length(item: Item, tokens: int, limit: int) -> None:
    if tokens > limit:
        raise JaxplainError(
            f"Text {item.row} has {tokens:,} tokens with its response, and the limit is "
            f"{limit:,}. Shorten its context."
        )
