"""Self-contained HTML: whole pages, and the same views as fragments for notebooks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import jinja2

from jaxplain.basics.atomic import replacing
from jaxplain.results.explanation import Explanation
from jaxplain.results.files.report_wording import describe_report
from jaxplain.results.report import Report
from jaxplain.results.views import captions, card, heat, kinds, summaries
from jaxplain.results.views.changes import Change
from jaxplain.results.views.chart import lay_out_chart

FORMAT = 1
TEXTS_PER_PAGE = 50
_MOST_CLASSES = 12  # in a confusion matrix; beyond that, the commonest mistakes are listed
_FEWEST_FOR_WORDS = 5  # texts, below which a word table says nothing


@cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxplain.results.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=card.visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        heat=heat,
        captions=captions,
        card=card,
        kinds=kinds,
        smoothing=summaries.SMOOTHING,
        most_classes=_MOST_CLASSES,
        fewest_for_words=_FEWEST_FOR_WORDS,
        format=FORMAT,
        per_page=TEXTS_PER_PAGE,
    )
    return templates


@dataclass
class _Overview:
    """The template reads it only after the cards, so that the records can stream through."""

    texts: int = 0
    judged: int = 0
    right: int = 0
    models: dict[str, None] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)
    entity_types: set[str] = field(default_factory=set)
    has_probabilities: bool = False
    has_support: bool = False
    signed: dict[str, bool] = field(default_factory=dict)
    confusion: Counter[tuple[str, str]] = field(default_factory=Counter)  # by gold and predicted class

    def add(self, record: Explanation) -> Explanation:
        self.texts += 1
        self.models[record.model] = None
        for method in record.scores:
            self.signed[method] = self.signed.get(method) or captions.is_signed(record, method)
        self.entity_types.update(card.entity_types(record))
        self.has_probabilities |= record.probability is not None and record.response is None
        self.has_support |= card.least_support(record) is not None
        if (label := record.label) is not None:
            self.labels.add(label)
            if record.gold is not None:
                self.confusion[record.gold, label] += 1
        if captions.is_judged(record):
            self.judged += 1
            self.right += not captions.is_wrong(record)
        return record

    @property
    def mistakes(self) -> list[tuple[str, str]]:
        return [(gold, label) for (gold, label), _ in self.confusion.most_common() if gold != label]

    @property
    def classes(self) -> list[str]:
        return sorted({name for pair in self.confusion for name in pair})


def _explanations_context(records: Iterable[Explanation]) -> dict[str, Any]:
    overview, remaining = _Overview(), iter(records)
    first, kind = [], kinds.OTHER
    for record in islice(remaining, TEXTS_PER_PAGE):
        first.append(record)
        if (kind := kinds.kind_of(record)) is not kinds.OTHER:
            break
    return {
        "view": "explanations.html",
        "title": kind.title,
        "kind": kind,
        "records": map(overview.add, chain(first, remaining)),
        "overview": overview,
    }


def _report_context(report: Report) -> dict[str, Any]:
    wording = describe_report(report)
    charts = [lay_out_chart(curves, list(report.results)) for curves in wording.curves]
    return {"view": "report.html", "title": wording.title, "report": wording, "charts": charts}


def explanations_page(records: Iterable[Explanation], is_served: bool = False) -> Iterator[str]:
    """In pieces. A page that `is_served` leads from each text to the editor."""
    context = _explanations_context(records)
    return environment().get_template("page.html").generate(context, is_served=is_served, is_whole=True)


def versions_page(records: Sequence[Explanation], change: Change | None) -> str:
    """One text, or two versions of it, with the `change` that led to it."""
    context = _explanations_context(records) | {"view": "versions.html", "records": records, "change": change}
    return environment().get_template("page.html").render(context)


def _write(pieces: Iterable[str], path: str | Path) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(pieces)


def write_explanations_page(records: Iterable[Explanation], path: str | Path) -> None:
    _write(explanations_page(records), path)


def write_report_page(report: Report, path: str | Path) -> None:
    _write(environment().get_template("page.html").generate(_report_context(report)), path)


def explanations_fragment(records: Sequence[Explanation]) -> str:
    """Only the first page of texts, since a notebook stores every output."""
    context = _explanations_context(records[:TEXTS_PER_PAGE])
    left_out = max(len(records) - TEXTS_PER_PAGE, 0)
    return environment().get_template("explanations.html").render(context, left_out=left_out)


def report_fragment(report: Report) -> str:
    return environment().get_template("report.html").render(_report_context(report))
