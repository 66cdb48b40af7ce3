"""A report put into words once, for the terminal, HTML, Markdown, LaTeX and plots. Nothing is escaped yet."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jaxplain.results.report import SIGNIFICANCE, Report

UNDEFINED = "n/a"
_KEY = "Means with 95% intervals. The arrow points the better way; the leader is in bold."
_WORDED_ELSEWHERE = ("target_kind", "objectives", "decided_by")
_TARGETS = {
    "predicted": "each text's prediction",
    "gold": "each text's gold class",
    "last": "the last class",
    "only": "the model's only output",
    "chosen": "the chosen target",
}


@dataclass(frozen=True)
class Cell:
    mean: str
    interval: str  # "" if there is none
    count: str  # "" unless the methods differ in it
    leads: bool
    against: str = ""  # how it fares against the method that all are compared to
    verdicts: tuple[
        str, ...
    ] = ()  # that, its standing against random, and its lead, each in words of their own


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
    intervals: dict[str, tuple[list[float], list[float]]]  # by method: the lows and the highs


@dataclass(frozen=True)
class ReportWording:
    title: str
    columns: list[Column]
    rows: list[Row]
    sections: dict[str, list[str]]  # sentences by heading
    curves: list[Curves]
    key: str  # how to read the table


def _is_corrected(report: Report) -> bool:
    """Whether the corrected p decided its tests. In an older report the plain one did."""
    return report.run.get("decided_by") == "p_holm"


def describe_report(report: Report) -> ReportWording:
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
    tests = _tests(report, metrics, "against")
    is_against_random = all(test["method"] == "random" for _, _, test in tests)
    of_floor = [] if is_against_random else _tests(report, metrics, "against_random")
    run = {name: own for name, own in report.run.items() if name not in _WORDED_ELSEWHERE}
    key = _KEY
    if not all(test.get("significant") for test in report.comparisons.values()):
        key += " A lead that is not significant is not bold."
    if tests:
        key += " Better, worse and p come from a paired test against the reference."
        key += " The corrected p decides." if _is_corrected(report) else ""
    sections = {
        "Target": _target(report),
        "Leaders": [_verdict(metric, test) for metric, test in report.comparisons.items()],
        "Against the reference": [_against(*own) for own in tests],
        "Against random": [_against(*own) for own in of_floor],
        "Protocols": [_protocol(metric, protocol) for metric, protocol in report.protocols.items()],
        "Notes": [str(note) for note in report.notes],
        "Run": [_settings(run)] if run else [],
    }
    model = report.run.get("model")
    return ReportWording(
        title=f"Faithfulness on {model}" if model else "Faithfulness",
        columns=columns,
        rows=rows,
        sections={heading: lines for heading, lines in sections.items() if lines},
        curves=[curves for metric in metrics if (curves := _curves(report, metric)).lines],
        key=key,
    )


def _tests(report: Report, metrics: list[str], field: str) -> list[tuple[str, str, dict[str, Any]]]:
    return [
        (method, metric, own[field])
        for metric in metrics
        for method, by_metric in report.results.items()
        if field in (own := by_metric.get(metric, {}))
    ]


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


def _column(report: Report, metric: str) -> Column:
    counts = {by_metric[metric].get("n") for by_metric in report.results.values() if metric in by_metric}
    direction = report.protocols.get(metric, {}).get("higher_is_better")
    shared = counts.pop() if len(counts) == 1 else None
    return Column(metric, None if direction is None else bool(direction), _count(shared))


def _cell(report: Report, method: str, column: Column) -> Cell:
    result, test = report.results[method].get(column.metric, {}), report.comparisons.get(column.metric, {})
    references = {
        row.get(column.metric, {}).get("against", {}).get("method") for row in report.results.values()
    }
    against = "reference" if method in references else ""
    if _defined(p_value := result.get("against", {}).get("p_value")):
        against = ", ".join(filter(None, [_standing(result["against"]), f"p = {p_value:.2g}"]))
        if _is_corrected(report) and (p_holm := result["against"]["p_holm"]) != p_value:
            against += f", corrected {p_holm:.2g}"
    return Cell(
        mean=_number(result.get("mean")),
        interval=_interval(result.get("ci95")),
        count="" if column.count else _count(result.get("n")),
        leads=test.get("leader") == method and bool(test.get("significant")),
        against=against,
        verdicts=tuple(_verdicts(method, result, test, _is_corrected(report))),
    )


def _verdicts(method: str, result: dict[str, Any], leading: dict[str, Any], corrects: bool) -> Iterator[str]:
    if leading.get("leader") == method:
        yield "leads" if leading.get("significant") else f"leads, but not clearly over {leading['runner_up']}"
    tests = {test["method"]: test for field in ("against", "against_random") if (test := result.get(field))}
    for other, test in tests.items():
        if _defined(p_value := test.get("p_holm" if corrects else "p_value")):
            is_corrected = p_value != test["p_value"]
            yield f"{_verb(test)} {other}, {'corrected ' * is_corrected}p = {p_value:.2g}".removeprefix("is ")


def _verb(test: dict[str, Any]) -> str:
    return f"is {standing} than" if (standing := _standing(test)) else "cannot be told from"


def _standing(test: dict[str, Any]) -> str:
    if test.get("significant"):
        return "better"
    if "better" in test:  # which the earliest reports lack
        return "worse" if test["better"] else ""
    return "worse" if _defined(test.get("p_value")) and test["p_value"] < SIGNIFICANCE else ""


def _evidence(test: dict[str, Any]) -> str:
    evidence = [f"difference {_number(test.get('difference'))} {_interval(test.get('ci95'))}".rstrip()]
    if _defined(test.get("p_value")):
        evidence.append(f"p = {test['p_value']:.2g}")
    if _defined(test.get("p_holm")) and test["p_holm"] != test["p_value"]:
        evidence.append(f"corrected p = {test['p_holm']:.2g}")
    return ", ".join(evidence)


def _verdict(metric: str, test: dict[str, Any]) -> str:
    verb = "beats" if test.get("significant") else "is not clearly better than"
    return f"{metric}: {test['leader']} {verb} {test['runner_up']} ({_evidence(test)})."


def _against(method: str, metric: str, test: dict[str, Any]) -> str:
    return f"{metric}: {method} {_verb(test)} {test['method']} ({_evidence(test)})."


def objective_name(objective: str) -> str:
    return "no target" if objective == "none" else objective.replace("_", "-")


def _target(report: Report) -> list[str]:
    if not (kind := report.run.get("target_kind")):
        return []
    target = " rather than ".join(report.run.get("contrast", ())) or _TARGETS.get(kind, kind)
    if kind == "chosen":
        target += f" ({report.run.get('target')})"
    sentences = [f"Methods explain {target}."]
    sentences += [
        f"For {metric}, they explain {_TARGETS[protocol['target_kind']]}."
        for metric, protocol in report.protocols.items()
        if protocol.get("target_kind", kind) != kind
    ]
    if objectives := report.run.get("objectives"):
        each = "; ".join(f"{method}, {objective_name(own)}" for method, own in objectives.items())
        sentences.append(f"Scalars: {each}.")
    return sentences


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


def _floats(values: list[Any]) -> list[float]:
    return [float(value) if _defined(value) else math.nan for value in values]


def _curves(report: Report, metric: str) -> Curves:
    lines, intervals = {}, {}
    for method, by_metric in report.results.items():
        if curve := by_metric.get(metric, {}).get("curve"):
            x, y = _floats(curve["x"]), _floats(curve["y"])
            if any(math.isfinite(a + b) for a, b in zip(x, y, strict=True)):
                lines[method] = x, y
                low, high = map(_floats, curve.get("ci95") or ([], []))
                if len(low) == len(high) == len(x) and math.isfinite(sum([*x, *low, *high])):
                    intervals[method] = low, high
    protocol = report.protocols.get(metric, {})
    labels = str(protocol.get("x_label", "step")), str(protocol.get("y_label", metric))
    return Curves(metric, *labels, lines, intervals)
