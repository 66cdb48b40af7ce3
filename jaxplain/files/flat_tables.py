"""Explanations and reports as flat rows, for CSV and pandas."""

import csv
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxplain.atomic import replacing
from jaxplain.errors import check_choice, import_extra
from jaxplain.files.escaping import encodable, spreadsheet_text
from jaxplain.files.explanation_json import format_of
from jaxplain.records import ExplanationRecord, ReportRecord, Span, source_sequence

_REPORT_FORMAT = 1

_ABOUT_TEXT = ["label", "probability", "target_label", "gold", "answer", "truncated"]
_LONG = ["skipped", "notes", "model", "text", "pair"]
_OF_OUTPUTS = ["output", "output_text", "output_label", "output_probability", "response"]
_REPORT_COLUMNS = ["method", "metric", "mean", "ci95_low", "ci95_high", "n", "higher_is_better", "seconds"]


def _score_columns(unit: str) -> list[str]:
    return ["row", "method", "layer", "position", unit, "score", "sequence", "start", "end"]


def _units(record: ExplanationRecord, unit: str) -> tuple[list[str], list[int], list[Span]]:
    if unit == "source":
        return record.sources, [source_sequence(record.pair)] * len(record.sources), record.source_offsets
    if unit == "word":
        return record.words, record.word_sequence_ids, record.word_offsets
    return record.tokens, record.sequence_ids, record.offsets


def _score_rows(record: ExplanationRecord, unit: str) -> Iterator[tuple[list[Any], list[Any]]]:
    """Each with what it says of its output. Where there are outputs the rows are theirs, and add up to the text's."""
    names, sequences, offsets = _units(record, unit)
    holders: list[Any] = [*record.outputs] or [record]
    for number, holder in enumerate(holders):
        output = [number, holder.text, holder.label, holder.probability] if record.outputs else [None] * 4
        scores = getattr(holder, "scores" if unit == "token" else f"{unit}_scores")
        if not (scores and names):
            yield [record.row, *[None] * (len(_score_columns(unit)) - 1)], output
        for method, values in scores.items():
            for layer, line in enumerate(np.atleast_2d(values).tolist()):
                start = [record.row, method, layer if np.ndim(values) == 2 else None]
                for position, score in enumerate(line):
                    yield (
                        [*start, position, names[position], score, sequences[position], *offsets[position]],
                        output,
                    )


def _about(record: ExplanationRecord, columns: list[str]) -> list[Any]:
    return [" ".join(record.notes) or None if name == "notes" else getattr(record, name) for name in columns]


def _report_rows(report: ReportRecord) -> Iterator[list[Any]]:
    for method, by_metric in report.results.items():
        for metric, result in by_metric.items():
            low, high = result.get("ci95") or (None, None)
            direction = report.protocols.get(metric, {}).get("higher_is_better")
            seconds = report.seconds.get(method)
            yield [method, metric, result.get("mean"), low, high, result.get("n"), direction, seconds]


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_text(encodable(value))
    return None if value != value else value


def _write_csv(columns: Sequence[str], rows: Iterable[list[Any]], path: str | Path) -> None:
    # Without the byte-order mark, Excel garbles everything outside ASCII.
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        # With every text quoted, a spreadsheet that also splits on semicolons cannot find a formula in one.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        csv.writer(file).writerow(columns)
        writer.writerows(map(_csv_cell, row) for row in rows)


def _csv_rows(record: ExplanationRecord) -> Iterator[list[Any]]:
    about, long, response = _about(record, _ABOUT_TEXT), _about(record, _LONG), record.response
    for scores, output in _score_rows(record, "word"):
        yield [*scores, *about, *long, format_of(record), *output, response]
        long, response = [None] * len(_LONG), None  # repeated, they would grow with the square of the length


def write_explanations_csv(records: Iterable[ExplanationRecord], path: str | Path) -> None:
    """The columns of outputs are there only if a record needs them, so the rows wait on disk for the header."""
    with tempfile.TemporaryFile() as waiting:
        versions: Counter[int] = Counter()
        for record in records:
            pickle.dump(list(_csv_rows(record)), waiting)
            versions[format_of(record)] += 1
        waiting.seek(0)
        columns = [
            *_score_columns("word"),
            *_ABOUT_TEXT,
            *_LONG,
            "format",
            *(_OF_OUTPUTS if versions[2] else ()),
        ]
        rows = (row[: len(columns)] for _ in versions.elements() for row in pickle.load(waiting))
        _write_csv(columns, rows, path)


def write_report_csv(report: ReportRecord, path: str | Path) -> None:
    _write_csv([*_REPORT_COLUMNS, "format"], ([*row, _REPORT_FORMAT] for row in _report_rows(report)), path)


def _frame(columns: list[str], rows: Iterable[list[Any]]) -> Any:
    pandas = import_extra("pandas", "data", "to_pandas")
    cells = [[encodable(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    types = dict.fromkeys(["row", "layer", "position", "sequence", "start", "end", "n", "output"], "Int64")
    types |= dict.fromkeys(["score", "probability", "mean", "ci95_low", "ci95_high", "seconds"], "float64")
    frame = pandas.DataFrame(cells, columns=columns)
    return frame.astype({name: kind for name, kind in types.items() if name in columns})


def explanations_frame(records: Iterable[ExplanationRecord], unit: str) -> Any:
    check_choice("unit", unit, ("word", "token", "source"))
    rows = (
        [*scores, *about, *output, record.response]
        for record in records
        for about in [_about(record, _ABOUT_TEXT + _LONG)]
        for scores, output in _score_rows(record, unit)
    )
    frame = _frame([*_score_columns(unit), *_ABOUT_TEXT, *_LONG, *_OF_OUTPUTS], rows)
    return frame if frame[_OF_OUTPUTS].notna().any(axis=None) else frame.drop(columns=_OF_OUTPUTS)


def report_frame(report: ReportRecord) -> Any:
    return _frame(_REPORT_COLUMNS, _report_rows(report))
