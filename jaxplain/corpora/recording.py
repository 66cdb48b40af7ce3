"""Writing a text's tokens and scores into its record, by token, by word and by source."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxplain.records import ExplanationRecord, Output, passages_of, source_sequence
from jaxplain.text.encoding import Encoded, TextEncoder


def record_tokens(record: ExplanationRecord, text: Encoded, encoder: TextEncoder) -> None:
    word_ids, sequences = text.tokens["word_ids"], text.tokens["sequence_ids"]
    words, firsts = np.unique(word_ids, return_index=True)
    record.truncated, record.response = text.truncated, text.response
    record.tokens = encoder.spell(text.tokens["input_ids"].tolist())
    record.offsets = [(start, end) for start, end in text.offsets.tolist()]
    record.sequence_ids, record.word_ids = sequences.tolist(), word_ids.tolist()
    record.word_offsets, record.word_sequence_ids = text.word_spans, sequences[firsts[words >= 0]].tolist()
    passages = passages_of(record)
    record.words = [
        passages[sequence][start:end]
        for (start, end), sequence in zip(record.word_offsets, record.word_sequence_ids, strict=True)
    ]
    record.source_offsets = list(text.source_spans)
    record.sources = [passages[source_sequence(record.pair)][start:end] for start, end in text.source_spans]


def totals(scores: Float[np.ndarray, "... T"], owners: Int[np.ndarray, " T"], count: int) -> np.ndarray:
    sums = np.zeros((*scores.shape[:-1], count + 1), scores.dtype)  # the last is for tokens with no owner
    np.add.at(sums.T, owners, scores.T)
    return sums[..., :count]


def record_scores(
    holder: ExplanationRecord | Output, text: Encoded, scores: Mapping[str, Float[np.ndarray, "*layers T"]]
) -> None:
    for key, own in scores.items():
        holder.scores[key] = own
        holder.word_scores[key] = totals(own, text.tokens["word_ids"], len(text.word_spans))
        if "source_ids" in text.tokens:
            holder.source_scores[key] = totals(own, text.tokens["source_ids"], len(text.source_spans))


def record_outputs(
    record: ExplanationRecord,
    text: Encoded,
    outputs: Sequence[Output],
    scores: Mapping[str, Float[np.ndarray, "*layers K T"]],
) -> None:
    record.outputs = list(outputs)
    record_scores(record, text, {key: own.sum(-2) for key, own in scores.items()})
    for number, output in enumerate(outputs):
        record_scores(output, text, {key: own[..., number, :] for key, own in scores.items()})
