"""From texts to a padded batch, for the pure functions."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxplain.errors import JaxplainError, check_count, warn
from jaxplain.limits import MOST_TOKENS
from jaxplain.records import RESPONSE, Item
from jaxplain.text.encoding import Encoded, Tokenizer, check_text, encoder_for, length, stack
from jaxplain.text.items import checked_texts, is_chat, one_with_many
from jaxplain.text.prompts import PromptEncoder
from jaxplain.text.sides import SideEncoder
from jaxplain.text.sources import with_sources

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
) -> dict[str, Int[np.ndarray, "B T"]]:
    """A padded batch with `special_tokens_mask`, `word_ids` and `sequence_ids`, and with `sources` their ids.

    A text past `max_length`, or else the tokenizer's limit, is cut with a warning. `pad_to` fixes the width.
    With `responses`, each text is a prompt or a chat as for `Explainer`, and one that is too long is refused.
    """
    if template is not None and responses is None:
        raise JaxplainError("A template makes a prompt, which needs a response. Give responses too.")
    if max_length is not None:
        check_count("max_length", max_length, most=_UNSET_LENGTH)
    if pad_to is not None:
        check_count("pad_to", pad_to, most=MOST_TOKENS)
    texts, pairs = one_with_many(texts, pairs)
    items = _items(texts, template, pair=pairs, response=responses, sources=sources)
    # A tokenizer's own limit may fall short of the model's, which load_tokenizer notes.
    longest = max(getattr(tokenizer, "_model_limit", 0), tokenizer.model_max_length)
    limit = int(min(max_length or tokenizer.model_max_length, longest))
    encoded = (_cut if responses is None else _answered)(tokenizer, items, limit)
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


def _items(texts: Any, template: str | None, **columns: Any) -> list[Item]:
    texts = [texts] if isinstance(texts, str) or is_chat(texts) else list(texts)
    if not texts:
        raise JaxplainError("There are no texts to encode. Give at least one.")
    rows = [{"text": text, "template": template} for text in texts]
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
    return [Item(row, **checked_texts(own, row, "response" in own)) for row, own in enumerate(rows)]


_side_encoder = lru_cache(4)(SideEncoder)


def _cut(tokenizer: Tokenizer, items: list[Item], limit: int) -> list[Encoded]:
    embedder = getattr(tokenizer, "_embedder", None)
    encoder = _side_encoder(tokenizer, embedder) if embedder else encoder_for(tokenizer)
    whole = encoder([item.text for item in items], [item.pair for item in items])
    encoded = [
        with_sources(text, item, item.sources).cut(limit) for text, item in zip(whole, items, strict=True)
    ]
    if cut := sum(text.truncated for text in encoded):
        warn(f"{cut} of {len(encoded)} texts had more than {limit} tokens and were cut.")
    return encoded


def _answered(tokenizer: Tokenizer, items: list[Item], limit: int) -> list[Encoded]:
    encoder, encoded = PromptEncoder(tokenizer), []
    for item in items:
        prompt = encoder.prompt(item)
        encoded.append(text := encoder.answered(prompt, item.response or ""))
        if not 0 < length(prompt.tokens) < length(text.tokens):
            raise JaxplainError(f"Text {item.row} has an empty prompt or response. Leave it out.")
        if length(text.tokens) > limit:
            raise JaxplainError(
                f"Text {item.row} has {length(text.tokens):,} tokens with its response, and the limit is "
                f"{limit:,}. Shorten its context."
            )
    return encoded
