"""The parts of one text's card on a page: its heat maps, what choosing an output does, and its filters' facts."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup, escape

from jaxplain.basics.escaping import printable
from jaxplain.results.explanation import Explanation, Output, passages_of
from jaxplain.results.views import captions, heat, kinds, summaries

SHADES = 10
_STRONGEST = 3  # words that are named under a map
_MOST_CELLS = 10_000
_DIRECTIONS = {"L": "ltr", "R": "rtl", "AL": "rtl"}


class Passage(NamedTuple):
    html: Markup
    sequence: int  # 0 the text, 1 its pair, 2 the response


class Quote(NamedTuple):
    source: int
    name: str
    text: str


class Choice(NamedTuple):
    """The whole prediction or one of its outputs, with how it draws each unit of the coarse map."""

    output: Output | None
    notes: list[str]
    shades: str
    shares: str
    marked: list[int]  # the words that it consists of
    quotes: list[Quote]
    rests_on_nothing: bool


def visible(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value.replace("\r\n", "\n"), keep="\n\t")
    return value


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return str(escape(visible(text)))


def shade_class(strength: float, signed: bool) -> str:
    return f"{'u' if not signed else 'n' if strength < 0 else 'p'}{round(abs(strength) * SHADES)}"


def _letters(text: str) -> list[str]:
    return [own for letter in text if (own := _DIRECTIONS.get(unicodedata.bidirectional(letter)))]


def direction(text: str) -> str:
    """That of most of its letters. A browser goes by the first, and so may move a full stop to the other side."""
    return "ltr" if text.isascii() else (Counter(_letters(text)).most_common(1) or [("ltr", 0)])[0][0]


def _misread_lines(text: str) -> dict[int, str]:
    """By its start, the direction of each line whose first letter has the other."""
    lines = () if text.isascii() else re.finditer(".+", text)
    return {
        line.start(): direction(line[0])
        for line in lines
        if _letters(line[0])[:1] not in ([], [direction(line[0])])
    }


def _with_directions(text: str, start: int, lines: dict[int, str]) -> str:
    inside = [place - start for place in lines if start <= place < start + len(text)]
    parts = [_escaped(text[first:end]) for first, end in zip([0, *inside], [*inside, None], strict=True)]
    marks = ["", *(f'<i class="{lines[start + place]}"></i>' for place in inside)]
    return "".join(mark + part for mark, part in zip(marks, parts, strict=True))


def _piece_html(shaded: heat.Shaded, text: str, signed: bool) -> str:
    # Built here, since a template takes several times as long over the million pieces of a large page.
    piece, share, strength = shaded
    if piece.unread:
        return f'<span class="unread">{text}</span>'
    if not piece.members:
        return text
    title = heat.share_text(share, signed)
    if piece.special:  # with its own direction, it does not decide that of the text
        return f'<span class="special" dir="ltr" title="{title}">{text}</span>'
    classes = shade_class(strength, signed) + " answer" * piece.in_answer
    return f'<span class="{classes}" title="{title}" data-n="{piece.members[0]}">{text}</span>'


def _passage_html(passage: list[heat.Shaded], signed: bool) -> Markup:
    lines = _misread_lines("".join([own.piece.text for own in passage if not own.piece.special]))
    parts, start = [], 0
    for own in passage:
        text, special = own.piece.text, own.piece.special
        html = _with_directions(text, start, lines) if lines and not special else _escaped(text)
        parts.append(_piece_html(own, html, signed))
        start += 0 if special else len(text)
    return Markup("".join(parts))


def _passages(
    passages: dict[int, list[heat.Piece]], scores: np.ndarray, signed: bool, scale: float | None = None
) -> list[Passage]:
    shaded = heat.shade_passages(list(passages.values()), scores, scale)
    return [Passage(_passage_html(own, signed), number) for number, own in zip(passages, shaded, strict=True)]


def heat_maps(record: Explanation) -> Iterator[tuple[str, dict[str, list[Passage]]]]:
    words, tokens = heat.pieces_by_sequence(record, "word"), heat.pieces_by_sequence(record, "token")
    for method, scores in record.scores.items():
        signed = captions.is_signed(record, method)
        by_word = _passages(words, record.word_scores[method], signed)
        yield method, {"word": by_word, "token": _passages(tokens, scores, signed)}


def strongest(record: Explanation, method: str) -> list[tuple[str, str]]:
    """Some words with their shares, for a reader who cannot see or point at the map."""
    shares, signed = (
        heat.shares(heat.over_layers(record.word_scores[method])),
        captions.is_signed(record, method),
    )
    places = [own for own in np.argsort(-abs(shares), stable=True)[:_STRONGEST] if abs(shares[own]) > 0]
    return [(record.words[own], heat.share_text(shares[own], signed)) for own in places]


def _common_scale(record: Explanation, method: str) -> float:
    """On a scale of its own, an output that rests on next to nothing would look like any other."""
    holders: list[Any] = [record, *record.outputs]
    return heat.largest(np.concatenate([heat.coarse_scores(record, own, method) for own in holders]))


def coarse_map(record: Explanation, method: str) -> list[Passage]:
    """The sources or words under the whole prediction, which choosing an output shades anew."""
    scores, signed = heat.coarse_scores(record, record, method), captions.is_signed(record, method)
    return _passages(heat.sources_by_sequence(record), scores, signed, _common_scale(record, method))


def _quote(record: Explanation, source: int) -> Quote:
    document = record.documents[record.source_documents[source]] if record.documents else None
    name = f"[{document.id}] {document.title or ''}".strip() if document else "Strongest source"
    return Quote(source, name, record.sources[source])


def _quotes(record: Explanation, output: Output, scores: np.ndarray) -> list[Quote]:
    if output.support is None:
        return [_quote(record, int(scores.argmax()))] if record.sources and scores.max() > 0 else []
    places = {}
    for source, number in enumerate(record.source_documents):
        document, (start, _) = record.documents[number], record.source_offsets[source]
        places[document.id, start - document.span[0], record.sources[source]] = source
    cited = ((own.id, own.span[0], own.text) for own in output.citations)
    return [_quote(record, places[own]) for own in cited if own in places]


def _own_words(record: Explanation, output: Output) -> list[int]:
    if record.sources or output.span is None:
        return []
    (start, end), sequence = output.span, 0 if record.response is None else 2
    words = enumerate(zip(record.word_offsets, record.word_sequence_ids, strict=True))
    return [number for number, ((a, b), own) in words if own == sequence and a < end and start < b]


def choices(record: Explanation, method: str) -> Iterator[Choice]:
    passages = heat.sources_by_sequence(record).values()
    pieces = [piece for passage in passages for piece in passage if piece.members and not piece.unread]
    signed, scale = captions.is_signed(record, method), _common_scale(record, method)
    sizes = heat.shares(
        np.array([abs(heat.coarse_scores(record, own, method)).sum() for own in record.outputs])
    )
    for output, size in [(None, 1), *zip(record.outputs, sizes, strict=True)]:
        scores = heat.coarse_scores(record, output or record, method)
        shaded = list(heat.shade(pieces, scores, scale))
        is_unsupported = output is not None and output.support is not None and not output.citations
        notes = captions.output_notes(output) if output else []
        if output and record.response is not None and len(record.outputs) > 1:
            notes.append(f"{heat.share_text(size, False)} of all scores")
        yield Choice(
            output,
            notes,
            " ".join(shade_class(0 if is_unsupported else own.strength, signed) for own in shaded),
            " ".join(heat.share_text(own.share, signed) for own in shaded),
            _own_words(record, output) if output else [],
            _quotes(record, output, scores) if output else [],
            is_unsupported,
        )


def has_alignment(record: Explanation) -> bool:
    """Whether a response was explained word by word, in a matrix that a page can hold."""
    by_word = record.response is not None and not any(" " in own.text.strip() for own in record.outputs)
    return (
        by_word and len(record.outputs) > 1 and 0 < len(record.outputs) * len(record.sources) <= _MOST_CELLS
    )


def entity_types(record: Explanation) -> list[str]:
    has_entities = kinds.kind_of(record) is kinds.ENTITIES
    return [own.label for own in record.outputs if has_entities and own.label is not None]


def least_support(record: Explanation) -> float | None:
    return min((own.support for own in record.outputs if own.support is not None), default=None)


def facts(record: Explanation) -> dict[str, Any]:
    """What the page's script filters, sorts and counts by."""
    strengths = [
        [
            printable(method),
            [round(own, 3) if math.isfinite(own) else None for own in summaries.strengths(record, method)],
        ]
        for method in record.word_scores
    ]
    return {
        "label": visible(record.label),
        "gold": visible(record.gold),
        "wrong": captions.is_wrong(record),
        "probability": record.probability if math.isfinite(record.probability or 0) else None,
        "support": least_support(record),
        "types": list(map(visible, entity_types(record))),
        "group": visible(summaries.group_of(record)),
        "text": "\n".join(passages_of(record).values()),
        "words": list(map(visible, summaries.counted_words(record))),
        "strengths": strengths,
    }
