"""Heat maps and reports in a terminal. Users' text goes in as `Text`, which rich never reads as markup."""

import io

import numpy as np
from rich import box
from rich.color import Color
from rich.console import Console
from rich.style import Style
from rich.table import Table
from rich.text import Text

from jaxplain.basics.escaping import printable
from jaxplain.results.explanation import Explanation, Output
from jaxplain.results.files.report_wording import Cell, Column, ReportWording, describe_report
from jaxplain.results.report import Report
from jaxplain.results.views import captions, heat
from jaxplain.results.views.summaries import WordTally

_TOP_WORDS, _TOP_SOURCES = 5, 3
_LONGEST_SOURCE = 200  # characters shown
_FAINTEST = 0.1  # weaker words keep the terminal's own colours
_FEW_COLOURS = {heat.POSITIVE: "yellow", heat.NEGATIVE: "cyan", heat.UNSIGNED: "magenta"}


def _print(console: Console, text: Text, indent: int = 0) -> None:
    for line in text.wrap(console, max(console.width - indent, 1)):
        line.rstrip()
        console.print(Text(" " * indent) + line, soft_wrap=True)


def _plain(console: Console, text: str, style: str = "") -> Text:
    """Also spells out what the console's encoding lacks, which would otherwise end the program."""
    encoded = printable(text).encode(console.encoding, "backslashreplace")
    return Text(encoded.decode(console.encoding), style)


def _heat_style(console: Console, strength: float, signed: bool) -> Style:
    if abs(strength) < _FAINTEST:
        return Style.null()
    if console.color_system in ("standard", "windows"):
        return Style(color=_FEW_COLOURS[heat.colour_of(strength, signed)], reverse=abs(strength) > 0.5)
    # Both colours are set, so the word is legible on a light or a dark terminal.
    return Style(color="#000000", bgcolor=Color.from_rgb(*heat.on_white(strength, signed)))


def _heat_map(console: Console, record: Explanation, scores: np.ndarray, signed: bool = True) -> Text:
    passages = [heat.shortened(own) for own in heat.cut_into_pieces(record, "word")]
    lines = []
    for passage in heat.shade_passages(passages, scores):
        line = Text()
        for piece, _, strength in passage:
            style = _heat_style(console, strength, signed)
            style += Style(dim=piece.unread or None, underline=piece.in_answer or None)
            parts = piece.text.replace("\r\n", "\n").replace("\t", "    ").split("\n")
            line.append("\n".join(_plain(console, part).plain for part in parts), style)
        lines.append(line)
    return Text("\n").join(lines)


def _legend(console: Console, legend: captions.Legend) -> Text:
    parts = [
        (_plain(console, words).plain, _heat_style(console, 0.6 * sign, legend.signed))
        for words, sign in legend.parts
    ]
    return Text.assemble(*parts)


def _top_words(record: Explanation, scores: np.ndarray, signed: bool) -> str:
    shares = heat.shares(heat.over_layers(scores))
    strongest = [index for index in np.argsort(-np.abs(shares), kind="stable")[:_TOP_WORDS] if shares[index]]
    listed = "  ".join(
        f"{record.words[index]} {heat.share_text(shares[index], signed)}" for index in strongest
    )
    return f"top: {listed}" if listed else "no word has a score other than 0"


def _top_sources(record: Explanation, scores: np.ndarray, signed: bool) -> list[str]:
    shares = heat.shares(heat.over_layers(scores))
    return [
        f"{heat.share_text(shares[index], signed):>5}  [{index}] {_shortened(record.sources[index])}"
        for index in np.argsort(-shares, kind="stable")[:_TOP_SOURCES]
    ]


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_SOURCE else f"{text[:_LONGEST_SOURCE]}..."


def _print_scores(
    console: Console, record: Explanation, holder: Explanation | Output, method: str, indent: int
) -> None:
    signed = captions.is_signed(record, method)
    if _shows_heat(console, record):
        _print(console, _heat_map(console, record, holder.word_scores[method], signed), indent)
    if record.sources:
        lines = _top_sources(record, holder.source_scores[method], signed)
    else:
        lines = [_top_words(record, holder.word_scores[method], signed)]
    for line in lines:
        _print(console, _plain(console, line, "" if record.sources else "dim"), indent)


def _shows_heat(console: Console, record: Explanation) -> bool:
    """A response's context is too long to print for each statement."""
    return console.color_system is not None and not console.no_color and record.response is None


def _print_cited(console: Console, record: Explanation) -> None:
    """The question, each statement with the numbers of its citations, and then the sources under those."""
    questions = [own["content"] for own in record.messages if own["role"] == "user"] or [record.text]
    _print(console, _row_name(console, record) + _plain(console, f"  {_shortened(questions[-1])}", "not dim"))
    numbers: dict[tuple[str, str], int] = {}
    for output in record.outputs:
        cited = [(str(own.id), own.text) for own in output.citations]
        marks = "".join(f"[{numbers.setdefault(own, len(numbers) + 1)}]" for own in dict.fromkeys(cited))
        line = _plain(console, " ".join(output.text.split()), "bold" if cited else "")
        line += _plain(console, f" {marks or captions.NO_SOURCE}", "not bold cyan" if cited else "yellow")
        _print(console, line + Text(f"  support {output.support:.2f}", "not bold dim"), indent=2)
    for (name, text), number in numbers.items():
        _print(console, _plain(console, f"[{number}] {name}: {_shortened(text)}"), indent=4)


def _row_name(console: Console, record: Explanation) -> Text:
    return _plain(console, f"#{record.row}" if record.id is None else f"#{record.row} {record.id}", "dim")


def _print_prediction(console: Console, record: Explanation) -> None:
    heading = [
        _plain(console, f"#{record.row}", "dim"),
        _plain(console, " ".join(captions.prediction(record).split("\n")), "bold"),
    ]
    heading += [_plain(console, detail) for detail in captions.details(record)]
    _print(console, Text("  ").join(part for part in heading if part))
    if record.response is not None or record.skipped:
        shown = [record.text, *([record.pair] if record.skipped and record.pair else [])]
        for text in filter(str.strip, shown):
            _print(console, _plain(console, _shortened(text), "dim"), indent=2)
    elif not (_shows_heat(console, record) and record.word_scores) and (record.text.strip() or record.pair):
        _print(console, _heat_map(console, record, np.zeros(len(record.words))), indent=2)


def print_explanation(console: Console, record: Explanation) -> None:
    """The prediction, then for each method and output a word heat map, and the top words or sources.

    A whole response that has a context stands with its citations, and its scores follow only to compare methods.
    """
    cites = record.target_kind == "predicted" and any(own.support is not None for own in record.outputs)
    (_print_cited if cites else _print_prediction)(console, record)
    for method in () if cites and len(record.word_scores) == 1 else record.word_scores:
        remarks = captions.method_remarks(record, method)
        name = _plain(console, method, "bold") + _plain(console, remarks and f" ({remarks})", "not bold")
        _print(console, Text("  ").join([name, _legend(console, captions.legend(record, method))]), indent=2)
        if not record.outputs:
            _print_scores(console, record, record, method, indent=4)
        if method in record.interactions:
            _print(console, _plain(console, captions.top_pairs(record, method), "dim"), indent=4)
        for output in record.outputs:
            _print(console, _plain(console, captions.output_name(output), "bold"), indent=4)
            _print_scores(console, record, output, method, indent=6)
    for caution in captions.cautions(record):
        _print(console, _plain(console, caution, "italic"), indent=2)
    console.print()


def _table(console: Console, wording: ReportWording, shown: list[int], with_seconds: bool) -> Table:
    def heading(column: Column) -> Text:
        name = column.heading
        if console.options.ascii_only:
            name = name.replace(" ↑", " ^").replace(" ↓", " v")
        return Text("\n").join(_plain(console, part) for part in (name, column.count) if part)

    def cell(value: Cell) -> Text:
        detail = "".join(f" {part}" for part in (value.interval, value.count) if part)
        detail += value.against and f"\n{value.against}"
        return Text.assemble((value.mean, "bold" if value.leads else ""), (detail, "dim"))

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("method", overflow="fold")
    for index in shown:
        table.add_column(heading(wording.columns[index]), justify="right", overflow="fold")
    if with_seconds:
        table.add_column("seconds", justify="right", overflow="fold")
    for row in wording.rows:
        cells = [cell(row.cells[index]) for index in shown]
        table.add_row(_plain(console, row.method), *cells, *([row.seconds] if with_seconds else []))
    return table


def _tables(console: Console, wording: ReportWording) -> list[Table]:
    """As many tables as it takes for no number to be broken across lines."""
    unbounded = console.options.update(max_width=100_000)
    groups: list[list[int]] = [[]]
    for index in range(len(wording.columns)):
        wider = _table(console, wording, [*groups[-1], index], with_seconds=len(groups) == 1)
        if groups[-1] and console.measure(wider, options=unbounded).maximum > console.width:
            groups.append([])
        groups[-1].append(index)
    return [_table(console, wording, group, with_seconds=group is groups[0]) for group in groups]


def print_report(console: Console, report: Report) -> None:
    """The table with intervals and times, then the leader tests, protocols and notes."""
    wording = describe_report(report)
    _print(console, _plain(console, wording.title, "bold"))
    for table in _tables(console, wording):
        console.print()
        console.print(table)
    console.print()
    _print(console, Text(wording.key, "dim"))
    for heading, sentences in wording.sections.items():
        console.print()
        _print(console, Text(heading, "bold"))
        for sentence in sentences:
            _print(console, _plain(console, sentence), indent=2)


def report_text(report: Report) -> str:
    text = io.StringIO()
    print_report(Console(file=text, width=120, color_system=None, force_jupyter=False), report)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def print_top_words(console: Console, tally: WordTally, count: int) -> None:
    """A table for each method."""
    for method in tally.signed:
        meaning = "for each class" if tally.signed[method] else captions.UNSIGNED_LEGEND
        table = Table("class", "word", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.add_column("texts", justify="right")
        table.add_column("weight", justify="right")
        for row in tally.top(method, count):
            table.add_row(
                _plain(console, row.label), _plain(console, row.word), f"{row.texts:,}", f"{row.weight:.2f}"
            )
        for column in table.columns:
            column.overflow = "fold"
        _print(console, _plain(console, f"{method}: words {meaning}", "bold"))
        console.print(table)
        console.print()
    if not tally.signed:
        _print(console, Text("There are no scores to rank words by."))
