"""From tokens to words that are slices of the user's text."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxplain.basics.ragged import bounds_of, counts, spread
from jaxplain.inputs.rows import Span

_JOINER, _STOPS = "\u200d", ".,;:!?…"
# What tokenizers split and readers do not: an English contraction's ending, and the digits of one number.
_GLUED = re.compile(r"['’](?:s|t|d|m|re|ve|ll)\b|[.,](?<=\d.)\d", re.IGNORECASE)
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han, which put no space between words
_IS_UNSPACED = re.compile(f"[{UNSPACED}]")


def _continues_a_character(character: str) -> bool:
    """Accents, variation selectors, skin tones and joiners belong to what comes before."""
    return (
        unicodedata.category(character).startswith("M")
        or character == _JOINER
        or "\U0001f3fb" <= character <= "\U0001f3ff"
    )


def trimmed(text: str, start: int, end: int) -> Span:
    piece = text[start:end]
    start += len(piece) - len(piece.lstrip())
    return start, start + len(piece.strip())


def whole_words(words: str, text: str) -> list[Span]:
    """Each place where they stand, and are no part of longer words."""
    letter = rf"[^\W{UNSPACED}]"
    edge = rf"(?:(?<!{letter})|(?!{letter}))"
    return [found.span() for found in re.finditer(rf"{edge}{re.escape(words)}{edge}(?!(?<=n)['’]t\b)", text)]


def spaced_words(text: str) -> list[Span]:
    """Rationale data sets count words between white space, whatever the tokenizer does."""
    return [match.span() for match in re.finditer(r"\S+", text)]


class Words(NamedTuple):
    """Of several texts, end to end."""

    ids: Int[np.ndarray, " tokens"]  # into `spans`
    spans: Int[np.ndarray, "words 2"]  # each within its own text
    bounds: Int[np.ndarray, " texts+1"]


def _where(
    codes: Int[np.ndarray, " characters"], holds: Callable[[str], bool]
) -> Bool[np.ndarray, " characters"]:
    present = np.flatnonzero(seen := np.bincount(codes))
    table = np.zeros(len(seen), bool)
    table[present] = [holds(chr(code)) for code in present.tolist()]
    return table[codes]


def _inked(
    text: str,
    codes: Int[np.ndarray, " characters"],
    edges: Int[np.ndarray, " texts+1"],
    offsets: Int[np.ndarray, "tokens 2"],
) -> tuple[Bool[np.ndarray, " tokens"], Int[np.ndarray, " inked"], Int[np.ndarray, " inked"]]:
    """Which tokens are more than white space, and where those start and end without it."""
    is_ink = ~_where(codes, str.isspace)
    ink, (first, stop) = np.flatnonzero(is_ink), bounds_of(is_ink)[offsets.T]
    inked = first < stop
    starts, ends = ink[first[inked]], ink[stop[inked] - 1] + 1
    if not text.isascii():
        may_end = np.append(~_where(codes, _continues_a_character), True)
        may_end[1:] &= codes != ord(_JOINER)
        may_end[edges] = True
        ends = np.flatnonzero(may_end)[bounds_of(may_end)[ends]]
    return inked, starts, ends


def _breaks(
    text: str, codes: Int[np.ndarray, " characters"]
) -> tuple[Bool[np.ndarray, " characters"], Bool[np.ndarray, " characters"]]:
    """Where a token always begins a word, and where it never does."""
    always, never = np.append(True, _where(codes[:-1], str.isspace)), np.zeros(len(codes) + 1, bool)
    # SentencePiece alone would leave a sentence's stop in its last word.
    always[1:] |= _where(codes[1:], _STOPS.__contains__) & _where(codes[:-1], str.isalnum)
    if not text.isascii():
        always |= _where(codes, lambda character: bool(_IS_UNSPACED.match(character)))
    for found in _GLUED.finditer(text):
        start, end = found.span()
        never[start + (not text[start - 1 : start].isalnum()) : end] = True
    return always, never


def group_words(
    texts: Sequence[str],
    offsets: Int[np.ndarray, "tokens 2"],
    pieces_of: Int[np.ndarray, " tokens"],
    bounds: Int[np.ndarray, " texts+1"],
) -> Words:
    """Each token's word, and each word's span.

    These are the tokenizer's own words, which the tokens are `pieces_of`, but for `_breaks`. A token of white
    space joins the next word, and no word ends inside what a reader sees as one character.
    """
    edges, text_of = bounds_of(list(map(len, texts))), spread(np.arange(len(texts)), bounds)
    whole = "".join(texts)
    codes = np.frombuffer(whole.encode("utf-32-le"), np.uint32).astype(np.intp)
    inked, starts, ends = _inked(whole, codes, edges, offsets + edges[text_of, None])
    reached = np.maximum.accumulate(np.insert(ends, 0, 0))  # before each inked token, and after the last

    before = bounds_of(inked)[:-1]
    previous_text, previous_word = (np.insert(own[inked], 0, -1)[before] for own in (text_of, pieces_of))
    continues, (always, never) = previous_word == pieces_of, _breaks(whole, codes)
    continues[inked] = continues[inked] & ~always[starts] | never[starts]
    continues &= (previous_text == text_of) & (inked | (offsets[:, 0] == offsets[:, 1]))
    opens = inked & ~continues
    opens[inked] &= starts >= reached[:-1]

    # A text of nothing but white space is one word.
    opened = counts(opens, bounds)
    word_bounds = bounds_of(np.maximum(opened, bounds[1:] > bounds[:-1]))
    ids = bounds_of(opens)[1:] - (inked | continues) + (word_bounds - bounds_of(opened))[text_of]
    ids = np.minimum(ids, word_bounds[text_of + 1] - 1)

    spans = np.stack([spread(edges[:-1], word_bounds), spread(edges[1:], word_bounds)], -1)
    firsts = np.flatnonzero(opens[inked])
    spans[ids[opens], 0], spans[ids[opens], 1] = starts[firsts], reached[np.append(firsts, len(starts))[1:]]
    return Words(ids, spans - spread(edges[:-1], word_bounds)[:, None], word_bounds)


def words_of_one(text: str, offsets: Int[np.ndarray, "tokens 2"], pieces_of: Sequence[int | None]) -> Words:
    known = np.array([-1 if own is None else own for own in pieces_of], int)
    return group_words([text], offsets, known, bounds_of([len(known)]))
