"""A report put into words once, for the terminal, HTML, Markdown, LaTeX and plots. Nothing is escaped yet."""

import math
from dataclasses import dataclass
from typing import Any

from jaxplain.records import ReportRecord

UNDEFINED = "n/a"


@dataclass(frozen=True)
class Cell:
    mean: str
    interval: str  # "" if there is none
    count: str  # "" unless the methods differ in it
    leads: bool


@dataclass(frozen=True)
class Column:
    metric: str
    higher_is_better: bool | None
    count: str  # "" if the methods differ in it

    @property
    def heading(self) -> str:
        return self.metric + {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]


@dataclass(frozen=True)
class Row:
    method: str
    cells: list[Cell]
    seconds: str


@dataclass(frozen=True)
class Curves:
    metric: str
    x_label: str
    y_label: str
    lines: dict[str, tuple[list[float], list[float]]]  # by method; NaN where a point is undefined


@dataclass(frozen=True)
class ReportWording:
    title: str
    columns: list[Column]
    rows: list[Row]
    sections: dict[str, list[str]]  # sentences by heading
    curves: list[Curves]
    key = "Means with 95% intervals. The arrow points the better way; the leader is in bold."


def describe_report(report: ReportRecord) -> ReportWording:
    metrics = list(dict.fromkeys(metric for by_metric in report.results.values() for metric in by_metric))
    columns = [_column(report, metric) for metric in metrics]
    rows = [
        Row(
            method,
            [_cell(report, method, column) for column in columns],
            _seconds(report.seconds.get(method)),
        )
        for method in report.results
    ]
    sections = {
        "Leaders": [_verdict(metric, test) for metric, test in report.comparisons.items()],
        "Protocols": [_protocol(metric, protocol) for metric, protocol in report.protocols.items()],
        "Notes": [str(note) for note in report.notes],
        "Run": [_settings(report.run)] if report.run else [],
    }
    model = report.run.get("model")
    return ReportWording(
        title=f"Faithfulness on {model}" if model else "Faithfulness",
        columns=columns,
        rows=rows,
        sections={heading: lines for heading, lines in sections.items() if lines},
        curves=[curves for metric in metrics if (curves := _curves(report, metric)).lines],
    )


def _defined(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _number(value: Any) -> str:
    if not _defined(value):
        return UNDEFINED
    return f"{value:.3f}" if value == 0 or abs(value) >= 0.0005 else f"{value:.1e}"


def _interval(bounds: list[float | None] | None) -> str:
    low, high = bounds or (None, None)
    return f"[{_number(low)}, {_number(high)}]" if _defined(low) or _defined(high) else ""


def _seconds(value: float | None) -> str:
    return UNDEFINED if value is None or not _defined(value) else f"{value:,.2f}"


def _count(count: int | None) -> str:
    return "" if count is None else f"n = {count:,}"


def _column(report: ReportRecord, metric: str) -> Column:
    counts = {by_metric[metric].get("n") for by_metric in report.results.values() if metric in by_metric}
    direction = report.protocols.get(metric, {}).get("higher_is_better")
    shared = counts.pop() if len(counts) == 1 else None
    return Column(metric, None if direction is None else bool(direction), _count(shared))


def _cell(report: ReportRecord, method: str, column: Column) -> Cell:
    result = report.results[method].get(column.metric, {})
    return Cell(
        mean=_number(result.get("mean")),
        interval=_interval(result.get("ci95")),
        count="" if column.count else _count(result.get("n")),
        leads=report.comparisons.get(column.metric, {}).get("leader") == method,
    )


def _verdict(metric: str, test: dict[str, Any]) -> str:
    evidence = [f"difference {_number(test.get('difference'))} {_interval(test.get('ci95'))}".rstrip()]
    if _defined(test.get("p_value")):
        evidence.append(f"p = {test['p_value']:.2g}")
    verb = "beats" if test.get("significant") else "is not clearly better than"
    return f"{metric}: {test['leader']} {verb} {test['runner_up']} ({', '.join(evidence)})."


def _protocol(metric: str, protocol: dict[str, Any]) -> str:
    description, higher = protocol.get("description", ""), protocol.get("higher_is_better")
    parts = [f"{metric}:", description]
    if higher is not None and "is better" not in description:
        parts.append("Higher is better." if higher else "Lower is better.")
    if protocol.get("options"):
        parts.append(f"Options: {_settings(protocol['options'])}.")
    return " ".join(part for part in parts if part)


def _settings(settings: dict[str, Any]) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, dict):
            return f"({_settings(value)})"
        return f"[{', '.join(map(spell, value))}]" if isinstance(value, list | tuple) else str(value)

    return ", ".join(f"{name}={spell(value)}" for name, value in settings.items())


def _curves(report: ReportRecord, metric: str) -> Curves:
    lines = {}
    for method, by_metric in report.results.items():
        if curve := by_metric.get(metric, {}).get("curve"):
            x, y = ([float(value) if _defined(value) else math.nan for value in curve[axis]] for axis in "xy")
            if any(math.isfinite(a + b) for a, b in zip(x, y, strict=True)):
                lines[method] = x, y
    protocol = report.protocols.get(metric, {})
    return Curves(metric, str(protocol.get("x_label", "step")), str(protocol.get("y_label", metric)), lines)
