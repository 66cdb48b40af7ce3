"""Explanations and reports as flat rows, for CSV and pandas."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxplain.atomic import replacing
from jaxplain.errors import check_choice, import_extra
from jaxplain.files.escaping import encodable, spreadsheet_text
from jaxplain.records import ExplanationRecord, ReportRecord

FORMAT = 1

_ABOUT_TEXT = ["label", "probability", "target_label", "gold", "answer", "truncated"]
_LONG = ["skipped", "notes", "model", "text", "pair"]
_REPORT_COLUMNS = ["method", "metric", "mean", "ci95_low", "ci95_high", "n", "higher_is_better", "seconds"]


def _score_columns(unit: str) -> list[str]:
    return ["row", "method", "layer", "position", unit, "score", "sequence", "start", "end"]


def _score_rows(record: ExplanationRecord, unit: str) -> Iterator[list[Any]]:
    if unit == "word":
        names, sequences, offsets = record.words, record.word_sequence_ids, record.word_offsets
    else:
        names, sequences, offsets = record.tokens, record.sequence_ids, record.offsets
    scores = record.word_scores if unit == "word" else record.scores
    if not (scores and names):
        yield [record.row, *[None] * (len(_score_columns(unit)) - 1)]
    for method, values in scores.items():
        for layer, line in enumerate(np.atleast_2d(values).tolist()):
            start = [record.row, method, layer if np.ndim(values) == 2 else None]
            for position, score in enumerate(line):
                yield [*start, position, names[position], score, sequences[position], *offsets[position]]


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
        csv.writer(file).writerow([*columns, "format"])
        writer.writerows([*map(_csv_cell, row), FORMAT] for row in rows)


def write_explanations_csv(records: Iterable[ExplanationRecord], path: str | Path) -> None:
    def rows() -> Iterator[list[Any]]:
        for record in records:
            about, long = _about(record, _ABOUT_TEXT), _about(record, _LONG)
            for scores in _score_rows(record, "word"):
                yield [*scores, *about, *long]
                long = [None] * len(_LONG)  # repeated, they would grow with the square of a text's length

    _write_csv([*_score_columns("word"), *_ABOUT_TEXT, *_LONG], rows(), path)


def write_report_csv(report: ReportRecord, path: str | Path) -> None:
    _write_csv(_REPORT_COLUMNS, _report_rows(report), path)


def _frame(columns: list[str], rows: Iterable[list[Any]]) -> Any:
    pandas = import_extra("pandas", "data", "to_pandas")
    cells = [[encodable(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    types = dict.fromkeys(["row", "layer", "position", "sequence", "start", "end", "n"], "Int64")
    types |= dict.fromkeys(["score", "probability", "mean", "ci95_low", "ci95_high", "seconds"], "float64")
    frame = pandas.DataFrame(cells, columns=columns)
    return frame.astype({name: kind for name, kind in types.items() if name in columns})


def explanations_frame(records: Iterable[ExplanationRecord], unit: str) -> Any:
    check_choice("unit", unit, ("word", "token"))
    rows = (
        [*scores, *about]
        for record in records
        for about in [_about(record, _ABOUT_TEXT + _LONG)]
        for scores in _score_rows(record, unit)
    )
    return _frame([*_score_columns(unit), *_ABOUT_TEXT, *_LONG], rows)


def report_frame(report: ReportRecord) -> Any:
    return _frame(_REPORT_COLUMNS, _report_rows(report))
