"""How a prediction differs between two versions of a text, beside what the scores foretold of a removal."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxplain.results.explanation import Explanation, Output
from jaxplain.results.views import captions, heat, kinds


class Removed(NamedTuple):
    unit: str  # "word" or "source"
    number: int


class Changed(NamedTuple):
    """One row of the table."""

    name: str
    before: str
    after: str
    change: str
    foretold: list[str]  # by each method


class Change(NamedTuple):
    heading: str
    number: str  # what is compared
    methods: list[str]
    rows: list[Changed]


def _by_name(record: Explanation, last: Sequence[Output] = ()) -> dict[str, Explanation | Output]:
    """Whatever has a probability of its own. A name that comes again gets its count, those in `last` at the end."""
    if not record.outputs and record.probability is not None:
        return {captions.predicted_name(record): record}
    seen, named = Counter[str](), dict[str, Explanation | Output]()
    for output in sorted(record.outputs, key=lambda own: own.span in [each.span for each in last]):
        seen[name := captions.output_title(output)] += 1
        named[name if seen[name] == 1 else f"{name} ({seen[name]})"] = output
    return named


def _holding(record: Explanation, removed: Removed | None) -> list[Output]:
    """The entities that the removed word is part of. They must not pass for their namesakes, which stay."""
    if removed is None or removed.unit != "word" or record.response is not None:
        return []
    start, end = record.word_offsets[removed.number]
    return [own for own in record.outputs if own.span and own.span[0] < end and start < own.span[1]]


def _foretold(record: Explanation, holder: Explanation | Output, method: str, removed: Removed) -> str:
    scores = heat.over_layers(
        (holder.word_scores if removed.unit == "word" else holder.source_scores)[method]
    )
    share, signed = heat.shares(scores)[removed.number], captions.is_signed(record, method)
    rank = 1 + int((abs(scores) > abs(scores[removed.number])).sum())
    size = f"rank {rank} of {len(scores)}, with {heat.share_text(share, False)}"
    if not (signed and np.isfinite(share) and share):
        return size
    falls = (share > 0) != (record.objectives.get(method) == "loss")
    return f"{'a fall' if falls else 'a rise'}; {size}"


def _row(name: str, before: float | None, after: float | None, foretold: list[str]) -> Changed:
    if before is None or after is None:
        shown = ["not predicted" if own is None else captions.number_text(own) for own in (before, after)]
        return Changed(name, shown[0], shown[1], "new" if before is None else "gone", foretold)
    change = f"{'-' if after < before else '+'}{captions.number_text(abs(after - before))}"
    if (
        0 < before < 0.01 and 0 < after < 0.01
    ):  # as a whole statement's is, whose difference would say nothing
        change = f"{after / before:.3g} times"
    return Changed(name, captions.number_text(before), captions.number_text(after), change, foretold)


def change_between(
    explained: Explanation, before: Explanation, after: Explanation, removed: Removed | None = None
) -> Change:
    """`before` and `after` are predictions, with an output for each class. `explained` has the scores of `before`."""
    touched = _holding(explained, removed)
    old, new, scored = _by_name(before, touched), _by_name(after), _by_name(explained, touched)
    kind, names = kinds.kind_of(before), list(old | new)
    if kind is kinds.CLASSES and before.outputs:
        scored = {explained.target_label: explained} if explained.target_label else scored
        names = list(dict.fromkeys([*scored, before.label or "", after.label or ""]))
    methods, rows = list(explained.word_scores) if removed else [], []
    for name in names:
        foretold = [
            _foretold(explained, scored[name], own, removed) if removed and name in scored else ""
            for own in methods
        ]
        was, now = (own[name].probability if name in own else None for own in (old, new))
        rows.append(_row(name, was, now, foretold))
    heading = "From the pinned text to this one"
    if removed:
        heading = (
            f"Without “{(explained.words if removed.unit == 'word' else explained.sources)[removed.number]}”"
        )
    return Change(heading, kind.number, methods, rows)
