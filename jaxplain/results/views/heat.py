"""What a heat map shows, whatever draws it: slices of the user's text, and their shares of the scores."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from tokenizers import decoders

from jaxplain.inputs.rows import Span
from jaxplain.results.explanation import Explanation, Output, passages_of, source_sequences

# Each colour has one meaning in every view. The first two are Okabe and Ito's, which readers with any common
# colour blindness can tell apart.
POSITIVE, NEGATIVE = "#d55e00", "#0072b2"  # for the target, and against it
UNSIGNED = "#9467bd"  # matters, for or against
LINE_COLOURS = ["#009e73", "#cc79a7", "#b0a000", "#8c564b", "#17becf"]  # only to tell things apart
NEUTRAL = "#888888"
FULLEST = 0.8  # the opacity of the strongest piece
_KEPT_UNREAD = 60  # characters at each end of a shortened stretch


@dataclass
class Piece:
    text: str
    members: list[int] = field(default_factory=list)  # its words or tokens; none for the gaps between them
    special: bool = False
    unread: bool = False  # cut off, or outside the window that was explained
    in_answer: bool = False


def over_layers(scores: np.ndarray) -> np.ndarray:
    scores = np.asarray(scores, float)
    return scores.sum(axis=0) if scores.ndim == 2 else scores


def largest(scores: np.ndarray) -> float:
    """The size that gets the full colour; 1 if all scores are zero."""
    return float(np.abs(scores[np.isfinite(scores)]).max(initial=0)) or 1.0


class Shaded(NamedTuple):
    piece: Piece
    share: float  # of the sum of all pieces' sizes
    strength: float  # from -1 to 1


def shares(scores: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    among = scores if among is None else among
    return scores / (np.abs(among[np.isfinite(among)]).sum() or 1)


def share_text(share: float, signed: bool) -> str:
    if not np.isfinite(share):
        return "n/a"
    size = f"{abs(share):.0%}" if abs(share) >= 0.0095 or not share else f"{abs(share):.1%}"
    sign = "-" if share < 0 else "+"
    if share and abs(share) < 0.0005:
        return "<0.1%"
    return sign + size if signed and share else size


def colour_of(strength: float, signed: bool) -> str:
    return UNSIGNED if not signed else POSITIVE if strength > 0 else NEGATIVE


def on_white(strength: float, signed: bool) -> tuple[int, ...]:
    full = bytes.fromhex(colour_of(strength, signed)[1:])
    return tuple(int(255 + (channel - 255) * FULLEST * abs(strength)) for channel in full)


def shade(pieces: list[Piece], scores: np.ndarray, scale: float | None = None) -> Iterator[Shaded]:
    """By default the `scale` is the largest piece's size, special tokens aside."""
    values = over_layers(scores).tolist()
    totals = np.array([sum([values[index] for index in piece.members]) for piece in pieces], float)
    ordinary = totals[[not piece.special for piece in pieces]]
    scale = scale or largest(ordinary)
    strengths = np.where(np.isfinite(totals), totals.clip(-scale, scale) / scale, 0)
    return map(Shaded, pieces, shares(totals, ordinary).tolist(), strengths.tolist())


def shade_passages(
    passages: list[list[Piece]], scores: np.ndarray, scale: float | None = None
) -> list[list[Shaded]]:
    """On one scale."""
    shaded = shade([piece for passage in passages for piece in passage], scores, scale)
    return [list(islice(shaded, len(passage))) for passage in passages]


def shortened(pieces: list[Piece]) -> list[Piece]:
    """For a view that cannot scroll: a long unread stretch keeps its ends, and says what it leaves out."""
    kept: list[Piece] = []
    for is_unread, stretch in groupby(pieces, lambda piece: piece.unread):
        if not is_unread:
            kept += stretch
            continue
        text = "".join(piece.text for piece in stretch)
        if (left_out := len(text) - 2 * _KEPT_UNREAD) > _KEPT_UNREAD:
            text = f"{text[:_KEPT_UNREAD]} [... {left_out:,} characters without scores ...] {text[-_KEPT_UNREAD:]}"
        kept.append(Piece(text, unread=True))
    return kept


def unread(record: Explanation, unit: str = "word") -> set[int]:
    """The words or tokens that were cut off, or that lie wholly outside the explained window."""
    count = len(record.tokens) if record.unexplained else 0
    tokens = {place for start, stop in record.unexplained for place in range(max(start, 0), min(stop, count))}
    if unit != "word" or not (tokens or record.truncated):
        return tokens
    inside = {word for place, word in enumerate(record.word_ids) if place not in tokens}
    return set(range(len(record.words))) - inside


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


def _spelled(token: str, is_byte_level: bool) -> str:
    """A token of a template, without the marks by which its vocabulary writes spaces and line breaks."""
    text = decoders.ByteLevel().decode([token]) if is_byte_level else token.replace("▁", " ")
    return text.replace("\n", "↵")


def cut_into_pieces(record: Explanation, unit: str) -> list[list[Piece]]:
    return list(pieces_by_sequence(record, unit).values())


def pieces_by_sequence(record: Explanation, unit: str) -> dict[int, list[Piece]]:
    """The text, its pair and its response, as pieces that join up to them exactly, special tokens aside."""
    offsets = record.word_offsets if unit == "word" else record.offsets
    sequences = record.word_sequence_ids if unit == "word" else record.sequence_ids
    answer_start, answer_end = record.answer_offsets or (0, 0)
    specials = [index for index, sequence in enumerate(sequences) if sequence < 0]
    unexplained = unread(record, unit)
    is_byte_level = bool(specials) and any(own.startswith(("Ġ", "Ċ")) for own in record.tokens)

    def specials_before(limit: int) -> Iterator[Piece]:
        while specials and specials[0] < limit:
            index = specials.pop(0)
            yield Piece(_spelled(record.tokens[index], is_byte_level), [index], special=True)

    passages, texts = {}, passages_of(record)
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
            is_unread = unexplained.issuperset(group)
            is_cut_off = record.truncated and unit != "word" and not done and bool(text[:start].strip())
            if start > done:
                pieces.append(Piece(text[done:start], unread=is_unread or is_cut_off))
            in_answer = sequence == 1 and start < answer_end and end > answer_start
            pieces.append(Piece(text[start:end], group, unread=is_unread, in_answer=in_answer))
            done = end
        if rest := text[done:]:
            pieces.append(Piece(rest, unread=record.truncated and not rest.isspace()))
        later = [index for index, owner in enumerate(sequences) if owner in order[place + 1 :]]
        pieces += specials_before(later[0] if later else len(sequences))
        passages[sequence] = pieces
    return passages


def cut_into_sources(record: Explanation) -> list[list[Piece]]:
    return list(sources_by_sequence(record).values())


def sources_by_sequence(record: Explanation) -> dict[int, list[Piece]]:
    """As `pieces_by_sequence`, with the sources as members; or without any, the words."""
    if not record.sources:
        return pieces_by_sequence(record, "word")
    sequences, passages = source_sequences(record), {}
    for sequence in sorted(set(sequences)):
        text, pieces, done = passages_of(record)[sequence], [], 0
        inside = [
            (span, number)
            for number, span in enumerate(record.source_offsets)
            if sequences[number] == sequence
        ]
        for (start, end), number in sorted(inside):
            pieces += [Piece(text[done:start]), Piece(text[start:end], [number])]
            done = end
        passages[sequence] = [*pieces, Piece(text[done:])]
    return passages


def coarse_scores(record: Explanation, holder: Explanation | Output, method: str) -> np.ndarray:
    """Of the sources, or without any the words."""
    return over_layers((holder.source_scores if record.sources else holder.word_scores)[method])


def alignment(record: Explanation, method: str) -> tuple[list[str], np.ndarray]:
    """The sources or words that its outputs may rest on, and for each a row of its share in each output."""
    names, scores = (
        record.sources or record.words,
        [coarse_scores(record, own, method) for own in record.outputs],
    )
    return names, np.stack([shares(own) for own in scores], -1)
