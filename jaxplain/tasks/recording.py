"""The columns of a chunk's records: what was asked, the tokens and words, and their scores."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxplain.basics.ragged import Ragged, Substrings, bounds_of, spread
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.encoding import TextEncoder
from jaxplain.inputs.text.tokens import Encoded, EncodedTexts
from jaxplain.models.config import Config
from jaxplain.models.targets.labels import class_names
from jaxplain.results.columns import ByMethod, Columns
from jaxplain.results.explanation import Output


def item_columns(items: Sequence[Item], config: Config) -> Columns:
    names = class_names(config)
    columns: Columns = {
        "row": [item.row for item in items],
        "model": [config.name] * len(items),
        "text": [item.text for item in items],
        "pair": [item.pair for item in items],
        "response": [item.response for item in items],
        "gold": [None if item.gold is None else names[item.gold] for item in items],
    }
    if any(item.id is not None for item in items):
        columns["id"] = [item.id for item in items]
    if any(item.messages for item in items):
        columns["messages"] = [
            [{"role": role, "content": content} for role, content in item.messages or ()] for item in items
        ]
    if any(item.answers is not None for item in items):
        columns["gold_answers"] = list(map(_gold_answers, items))
    return columns


def _gold_answers(item: Item) -> list[str]:
    if item.answers is None:
        return []
    return list(dict.fromkeys((item.pair or "")[slice(*own)] for own in item.answers)) or [""]


def _owners(texts: EncodedTexts, name: str, bounds: Int[np.ndarray, " texts+1"]) -> Int[np.ndarray, " T"]:
    """Each token's word or source, numbered through the whole chunk; or -1."""
    owners = texts.tokens.columns[name]
    return np.where(owners >= 0, owners + spread(bounds[:-1], texts.tokens.bounds), -1)


def token_columns(items: Sequence[Item], texts: EncodedTexts, encoder: TextEncoder) -> Columns:
    texts = texts.with_every_word()
    tokens = {name: Ragged(own, texts.tokens.bounds) for name, own in texts.tokens.columns.items()}
    words, responses = texts.word_spans, [own.response for own in texts.each] or [None] * len(items)
    sequences = _word_sequences(texts)
    passages = [
        own or "" for item, last in zip(items, responses, strict=True) for own in (item.text, item.pair, last)
    ]
    beginnings = bounds_of(list(map(len, passages)))[:-1].reshape(len(items), -1).astype(np.int32)
    shifts = beginnings[spread(np.arange(len(items)), words.bounds), sequences]
    columns: Columns = {
        "tokens": encoder.spell_all(tokens["input_ids"]),
        "offsets": texts.offsets,
        "sequence_ids": tokens["sequence_ids"],
        "word_ids": tokens["word_ids"],
        "words": Substrings("".join(passages), Ragged(words.values + shifts, words.bounds)),
        "word_offsets": words,
        "word_sequence_ids": Ragged(sequences, words.bounds),
    }
    if texts.each:
        columns |= {"response": responses, "truncated": [own.truncated for own in texts]}
        columns["source_offsets"] = [own.source_spans for own in texts]
        columns["sources"] = list(map(_sources, items, texts))
    if any(own.documents for own in texts.each):
        columns["documents"] = [own.documents or () for own in texts]
        columns["source_documents"] = [
            [own.document for own in text.source_stretches if text.documents] for text in texts
        ]
    return columns


def _sources(item: Item, text: Encoded) -> list[str]:
    each = zip(text.source_stretches, text.source_spans, strict=True)
    return [item.passage(stretch.sequence)[start:end] for stretch, (start, end) in each]


def _word_sequences(texts: EncodedTexts) -> Int[np.ndarray, " W"]:
    if texts.each:  # a word that was cut off has no token to tell
        return np.concatenate([own.word_sequences for own in texts])
    words = _owners(texts, "word_ids", texts.word_spans.bounds)
    sequences = np.zeros(texts.word_spans.bounds[-1] + 1, np.int32)  # the last is for tokens in no word
    sequences[words] = texts.tokens.columns["sequence_ids"]
    return sequences[:-1]


def totals(scores: Float[np.ndarray, "... T"], owners: Int[np.ndarray, " T"], count: int) -> np.ndarray:
    sums = np.zeros((*scores.shape[:-1], count + 1), scores.dtype)  # the last is for tokens with no owner
    np.add.at(sums.T, owners, scores.T)
    return sums[..., :count]


def score_columns(
    texts: EncodedTexts, scores: Mapping[str, Sequence[Float[np.ndarray, "*layers T"]]]
) -> Columns:
    """By token, by word and by source."""
    texts, by_token = texts.with_every_word(), {key: Ragged.of(own) for key, own in scores.items()}
    units = {"word": texts.word_spans.bounds}
    if "source_ids" in texts.tokens.columns:
        units["source"] = bounds_of([len(text.source_spans) for text in texts])
    columns: Columns = {"scores": ByMethod(by_token, len(texts))}
    for unit, bounds in units.items():
        owners = _owners(texts, f"{unit}_ids", bounds)
        sums = {key: Ragged(totals(own.values, owners, bounds[-1]), bounds) for key, own in by_token.items()}
        columns[f"{unit}_scores"] = ByMethod(sums, len(texts))
    return columns


def output_columns(
    texts: EncodedTexts,
    outputs: Sequence[Sequence[Output]],
    scores: Mapping[str, Sequence[Float[np.ndarray, "*layers K T"]]],
) -> Columns:
    """Each output gets its own scores, and each text their sum."""
    for number, own in enumerate(outputs):
        found = score_columns(
            EncodedTexts.of([texts[number]]), {key: [each[number]] for key, each in scores.items()}
        )
        for name, (by_method,) in found.items():
            for place, output in enumerate(own):
                setattr(output, name, {key: each[..., place, :] for key, each in by_method.items()})
    sums = {key: [own.sum(-2) for own in each] for key, each in scores.items()}
    return score_columns(texts, sums) | {"outputs": outputs}
