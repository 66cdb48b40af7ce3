"""Self-contained HTML: whole pages, and the same views as fragments for notebooks."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from jaxplain.atomic import replacing
from jaxplain.files.escaping import printable
from jaxplain.files.report_wording import describe_report
from jaxplain.records import ExplanationRecord, ReportRecord
from jaxplain.views import heat
from jaxplain.views.chart import lay_out_chart

FORMAT = 1
TEXTS_PER_PAGE = 50
_SHADES = 10


def _visible(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value.replace("\r\n", "\n"), keep="\n\t")
    return value


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return str(escape(_visible(text)))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxplain.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        heat=heat,
        heat_maps=_heat_maps,
        choices=_choices,
        lit=_lit,
        format=FORMAT,
        per_page=TEXTS_PER_PAGE,
        shades=_SHADES,
    )
    return environment


def _piece_html(piece: heat.Piece, score: float, strength: float, tokens: list[str] | None) -> str:
    # Built here, since a template takes several times as long over the million pieces of a large page.
    text = _escaped(piece.text)
    if piece.unread:
        return f'<span class="unread" title="not read by the model">{text}</span>'
    if not piece.members:
        return text
    spelling = " ".join([tokens[index] for index in piece.members]) if tokens else piece.text
    hover = f"{score:+.3g}" if spelling == piece.text else f"{_escaped(spelling)}: {score:+.3g}"
    if piece.special:  # with its own direction, it does not decide that of the text
        return f'<span class="special" dir="ltr" title="{hover}">{text}</span>'
    return f'<span class="{_shade(strength)}{" answer" * piece.in_answer}" title="{hover}">{text}</span>'


def _shade(strength: float) -> str:
    return f"{'n' if strength < 0 else 'p'}{round(abs(strength) * _SHADES)}"


def _lit(record: ExplanationRecord, method: str) -> list[Markup]:
    """The sources or words under the whole prediction, which choosing an output shades anew."""
    return _passages(heat.cut_into_sources(record), heat.coarse_scores(record, record, method), None)


def _choices(record: ExplanationRecord, method: str) -> Iterator[tuple[str, str, str]]:
    """For the whole and then each output: its name, and the shades and scores of what `_lit` draws."""
    pieces = [piece for passage in heat.cut_into_sources(record) for piece in passage if piece.members]
    holders: list[Any] = [("All", record), *((heat.output_name(own), own) for own in record.outputs)]
    for name, holder in holders:
        shaded = list(heat.shade(pieces, heat.coarse_scores(record, holder, method)))
        yield name, " ".join(_shade(own[2]) for own in shaded), " ".join(f"{own[1]:+.3g}" for own in shaded)


def _passages(passages: list[list[heat.Piece]], scores: np.ndarray, tokens: list[str] | None) -> list[Markup]:
    shaded = heat.shade([piece for passage in passages for piece in passage], scores)
    return [Markup("".join([_piece_html(*next(shaded), tokens) for _ in passage])) for passage in passages]


def _heat_maps(record: ExplanationRecord) -> Iterator[tuple[str, dict[str, list[Markup]]]]:
    words, tokens = heat.cut_into_pieces(record, "word"), heat.cut_into_pieces(record, "token")
    for method, scores in record.scores.items():
        by_word = _passages(words, record.word_scores[method], None)
        yield method, {"word": by_word, "token": _passages(tokens, scores, record.tokens)}


def _explanations_context(records: Iterable[ExplanationRecord]) -> dict[str, Any]:
    labels: dict[str, int] = {}
    models: dict[str, None] = {}
    seen = {"texts": 0, "gold": False, "outputs": False}

    def cards() -> Iterator[tuple[ExplanationRecord, int]]:
        for record in records:
            models[record.model] = None
            seen["texts"] += 1
            seen["outputs"] = seen["outputs"] or bool(record.outputs)
            seen["gold"] = seen["gold"] or (record.gold is not None and record.label is not None)
            yield record, -1 if record.label is None else labels.setdefault(record.label, len(labels))

    # The template reads the tallies only after the cards, so the records can stream through it.
    return {"cards": cards(), "labels": labels, "models": models, "seen": seen, "left_out": 0}


def _report_context(report: ReportRecord) -> dict[str, Any]:
    wording = describe_report(report)
    charts = [lay_out_chart(curves, list(report.results)) for curves in wording.curves]
    return {"report": wording, "charts": charts}


def _write_page(view: str, title: str, context: dict[str, Any], path: str | Path) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(_environment().get_template("page.html").generate(context, view=view, title=title))


def write_explanations_page(records: Iterable[ExplanationRecord], path: str | Path) -> None:
    _write_page("explanations.html", "Explanations", _explanations_context(records), path)


def write_report_page(report: ReportRecord, path: str | Path) -> None:
    context = _report_context(report)
    _write_page("report.html", context["report"].title, context, path)


def explanations_fragment(records: Sequence[ExplanationRecord]) -> str:
    """Only the first page of texts, since a notebook stores every output."""
    context = _explanations_context(records[:TEXTS_PER_PAGE])
    left_out = max(len(records) - TEXTS_PER_PAGE, 0)
    return _environment().get_template("explanations.html").render(context, left_out=left_out)


def report_fragment(report: ReportRecord) -> str:
    return _environment().get_template("report.html").render(_report_context(report))
