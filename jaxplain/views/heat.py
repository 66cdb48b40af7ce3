"""What a heat map shows, whatever draws it: slices of the user's text, their scores, and a caption."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from jaxplain.records import ExplanationRecord, Output, Span, passages_of, source_sequence

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
POSITIVE, NEGATIVE = "#d55e00", "#0072b2"
LINE_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
NEUTRAL = "#888888"


@dataclass
class Piece:
    text: str
    members: list[int] = field(default_factory=list)  # its words or tokens; none for the gaps between them
    special: bool = False
    unread: bool = False  # cut off before the model saw it
    in_answer: bool = False


def over_layers(scores: np.ndarray) -> np.ndarray:
    scores = np.asarray(scores, float)
    return scores.sum(axis=0) if scores.ndim == 2 else scores


def largest(scores: np.ndarray) -> float:
    """The size that gets the full colour; 1 if all scores are zero."""
    return float(np.abs(scores[np.isfinite(scores)]).max(initial=0)) or 1.0


def shade(pieces: list[Piece], scores: np.ndarray) -> Iterator[tuple[Piece, float, float]]:
    """Each piece with its score, and its strength from -1 to 1. Special tokens do not set the scale."""
    values = over_layers(scores).tolist()
    totals = np.array([sum([values[index] for index in piece.members]) for piece in pieces], float)
    scale = largest(totals[[not piece.special for piece in pieces]])
    strengths = np.where(np.isfinite(totals), totals.clip(-scale, scale) / scale, 0)
    return zip(pieces, totals.tolist(), strengths.tolist(), strict=True)


def _groups(members: list[int], offsets: list[Span]) -> list[tuple[int, int, list[int]]]:
    """Join tokens that share characters. One with an empty span joins the next, or else the last."""
    groups: list[tuple[int, int, list[int]]] = []
    waiting: list[int] = []
    for index in members:
        start, end = offsets[index]
        waiting.append(index)
        if start >= end:
            continue
        if groups and start < groups[-1][1]:
            first, last, earlier = groups.pop()
            start, end, waiting = first, max(last, end), earlier + waiting
        groups.append((start, end, waiting))
        waiting = []
    if waiting and groups:
        groups[-1][2].extend(waiting)
    elif waiting:
        groups.append((0, 0, waiting))
    return groups


def cut_into_pieces(record: ExplanationRecord, unit: str) -> list[list[Piece]]:
    """The text, its pair and its response, as pieces that join up to them exactly, special tokens aside."""
    offsets = record.word_offsets if unit == "word" else record.offsets
    sequences = record.word_sequence_ids if unit == "word" else record.sequence_ids
    answer_start, answer_end = record.answer_offsets or (0, 0)
    specials = [index for index, sequence in enumerate(sequences) if sequence < 0]

    def specials_before(limit: int) -> Iterator[Piece]:
        while specials and specials[0] < limit:
            index = specials.pop(0)
            yield Piece(record.tokens[index], [index], special=True)

    passages, texts = [], passages_of(record)
    order = list(
        dict.fromkeys([*(own for own in sequences if own >= 0), *texts])
    )  # a template may put the pair first
    for place, sequence in enumerate(order):
        text = texts[sequence]
        pieces: list[Piece] = []
        done = 0
        members = [index for index, owner in enumerate(sequences) if owner == sequence]
        for start, end, group in _groups(members, offsets):
            pieces += specials_before(group[0])
            if start > done:
                pieces.append(Piece(text[done:start]))
            in_answer = sequence == 1 and start < answer_end and end > answer_start
            pieces.append(Piece(text[start:end], group, in_answer=in_answer))
            done = end
        if rest := text[done:]:
            pieces.append(Piece(rest, unread=record.truncated and not rest.isspace()))
        later = [index for index, owner in enumerate(sequences) if owner in order[place + 1 :]]
        pieces += specials_before(later[0] if later else len(sequences))
        passages.append(pieces)
    return passages


def cut_into_sources(record: ExplanationRecord) -> list[list[Piece]]:
    """As `cut_into_pieces`, with the sources as members; or without any, the words."""
    if not record.sources:
        return cut_into_pieces(record, "word")
    text, pieces, done = passages_of(record)[source_sequence(record.pair)], [], 0
    for (start, end), number in sorted((span, number) for number, span in enumerate(record.source_offsets)):
        pieces += [Piece(text[done:start]), Piece(text[start:end], [number])]
        done = end
    return [[*pieces, Piece(text[done:])]]


def coarse_scores(record: ExplanationRecord, holder: ExplanationRecord | Output, method: str) -> np.ndarray:
    """Of the sources, or without any the words."""
    return over_layers((holder.source_scores if record.sources else holder.word_scores)[method])


def output_name(output: Output) -> str:
    name = output.text if output.label in (None, output.text) else f"{output.text}: {output.label}"
    return name if output.probability is None else f"{name} ({output.probability:.3g})"


def top_pairs(record: ExplanationRecord, method: str, count: int = 5) -> str:
    matrix = record.interactions[method]
    rows, columns = np.unravel_index(np.argsort(-abs(matrix), None, stable=True)[:count], matrix.shape)
    pairs = zip(rows, columns + len(matrix), matrix[rows, columns], strict=True)
    return "top pairs: " + "  ".join(
        f"{record.words[a]} ~ {record.words[b]} {own:+.3g}" for a, b, own in pairs
    )


def is_wrong(record: ExplanationRecord) -> bool:
    if record.gold is None or record.label is None:
        return False
    if record.gold in ("0", "1") and not record.label.isdecimal() and record.probability is not None:
        return record.gold != str(int(record.probability > 0.5))  # one logit, whose label is always its name
    return record.gold != record.label


def prediction(record: ExplanationRecord) -> str:
    """The response; or the label or the answer, with its probability; "" if there is neither."""
    if record.response is not None:
        return record.response.strip()
    if record.answer is None:
        name = record.label or ""
    else:
        name = f'answer "{record.answer}"' if record.answer else "no answer"
    if record.probability is None:
        return name
    return f"{name} ({record.probability:.3f})" if name else f"{record.probability:.3f}"


def details(record: ExplanationRecord) -> list[str]:
    found = []
    if record.gold is not None:
        found.append(f"{'wrong, ' if is_wrong(record) else ''}gold: {record.gold}")
    if record.target_label not in (None, record.label):
        found.append(f"explaining: {record.target_label}")
    return found


def cautions(record: ExplanationRecord) -> list[str]:
    found = [f"Skipped: {record.skipped}"] if record.skipped is not None else []
    if record.truncated:
        found.append(
            f"Truncated: the model read only {len(record.tokens)} tokens, and the rest has no scores."
        )
    return found + [note for note in record.notes if not note.endswith(f" because {record.skipped}.")]


def method_remarks(record: ExplanationRecord, method: str) -> str:
    remarks = []
    if np.ndim(record.scores[method]) == 2:
        remarks.append(f"sum of {len(record.scores[method])} layers")
    if method in record.completeness_error:
        remarks.append(f"completeness error {record.completeness_error[method]:.2g}")
    if not np.isfinite(record.scores[method]).all():
        remarks.append("some scores are not finite")
    return ", ".join(remarks)
