"""Explanations and reports as flat rows, for CSV and pandas. A cell that a row lacks is empty."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxplain.basics.atomic import replacing
from jaxplain.basics.errors import JaxplainError, check_choice, import_extra
from jaxplain.basics.escaping import encodable, spreadsheet_text
from jaxplain.inputs.rows import Span
from jaxplain.results.explanation import Explanation, source_sequences
from jaxplain.results.files import explanation_json, report_json
from jaxplain.results.report import Report

Row = dict[str, Any]
_OF_TEXT = ["label", "probability", "target_label", "gold", "answer", "truncated"]
_LONG = ["skipped", "notes", "model", "text", "pair"]
_OF_OUTPUT = ["output", "output_text", "output_label", "output_probability", "response"]
_MEANING = ["target_kind", "contrast", "objective", "signed", "gold_answers"]
_CITING = ["id", "output_support", "output_cites"]
_OF_RESULT = ["method", "metric", "mean", "ci95_low", "ci95_high", "n", "higher_is_better", "seconds"]
_OF_TEST = ["difference", "p_value", "p_holm", "better"]
_TESTS = ["target_kind", "objective", "against", *_OF_TEST, *(f"random_{name}" for name in _OF_TEST)]


def _of_score(unit: str) -> list[str]:
    return ["row", "method", "layer", "position", unit, "score", "sequence", "start", "end"]


def _units(record: Explanation, unit: str) -> tuple[list[str], list[int], list[Span]]:
    if unit == "source":
        return record.sources, source_sequences(record), record.source_offsets
    if unit == "word":
        return record.words, record.word_sequence_ids, record.word_offsets
    return record.tokens, record.sequence_ids, record.offsets


def _score_rows(record: Explanation, unit: str) -> Iterator[Row]:
    """Where there are outputs the rows are theirs, and add up to the text's."""
    places = [
        {"position": position, unit: name, "sequence": sequence, "start": start, "end": end}
        for position, (name, sequence, (start, end)) in enumerate(zip(*_units(record, unit), strict=True))
    ]
    for place, number in zip(places, record.source_documents if unit == "source" else (), strict=False):
        place["document"] = record.documents[number].id
    about = {name: getattr(record, name) for name in ("row", "id", *_OF_TEXT, "target_kind")}
    about["contrast"] = " rather than ".join(record.contrast) or None
    holders: list[Any] = [*record.outputs] or [record]
    for number, holder in enumerate(holders):
        if record.outputs:
            about["output"] = number
            about |= {
                f"output_{name}": getattr(holder, name)
                for name in ("text", "label", "probability", "support")
            }
            about["output_cites"] = " | ".join(dict.fromkeys(str(own.id) for own in holder.citations)) or None
        scores = getattr(holder, "scores" if unit == "token" else f"{unit}_scores")
        if not (scores and places):
            yield dict(about)
        for method, values in scores.items():
            meaning = {"objective": record.objectives.get(method), "signed": record.signed.get(method)}
            for layer, line in enumerate(np.atleast_2d(values).tolist()):
                shared = (
                    about | meaning | {"method": method, "layer": layer if np.ndim(values) == 2 else None}
                )
                for place, score in zip(places, line, strict=True):
                    yield {**shared, **place, "score": score}


def _long_cells(record: Explanation) -> Row:
    cells = {name: getattr(record, name) for name in (*_LONG, "response")}
    cells["notes"] = " ".join(record.notes) or None
    cells["gold_answers"] = " | ".join(record.gold_answers) if record.gold_answers else None
    return cells


def _report_rows(report: Report) -> Iterator[Row]:
    for method, by_metric in report.results.items():
        for metric, result in by_metric.items():
            row: Row = {"method": method, "metric": metric, "mean": result.get("mean"), "n": result.get("n")}
            row["ci95_low"], row["ci95_high"] = result.get("ci95") or (None, None)
            protocol = report.protocols.get(metric, {})
            row["higher_is_better"] = protocol.get("higher_is_better")
            row["seconds"] = report.seconds.get(method)
            row["target_kind"] = protocol.get("target_kind", report.run.get("target_kind"))
            row["objective"] = report.run.get("objectives", {}).get(method)
            row["against"] = result.get("against", {}).get("method")
            for name in _OF_TEST:
                row[name] = result.get("against", {}).get(name)
                row[f"random_{name}"] = result.get("against_random", {}).get(name)
            yield row


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_text(encodable(value))
    return None if value != value else value


def _write_csv(columns: list[str], rows: Iterable[Row], version: int, path: str | Path) -> None:
    # Without the byte-order mark, Excel garbles everything outside ASCII.
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerow(columns)
        # With every text quoted, a spreadsheet that also splits on semicolons cannot find a formula in one.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for row in rows:
            row["format"] = version
            writer.writerow(map(_csv_cell, map(row.get, columns)))


def _csv_rows(records: Iterable[Explanation]) -> Iterator[Row]:
    """Long cells are on a text's first row alone, or the file would grow with the square of its length."""
    for record in records:
        rows = _score_rows(record, "word")
        yield next(rows) | _long_cells(record)
        yield from rows


def write_explanations_csv(records: Iterable[Explanation], path: str | Path) -> None:
    columns = [*_of_score("word"), *_OF_TEXT, *_LONG, "format", *_OF_OUTPUT, *_MEANING, *_CITING]
    _write_csv(columns, _csv_rows(records), explanation_json.FORMAT, path)


def write_report_csv(report: Report, path: str | Path) -> None:
    _write_csv([*_OF_RESULT, "format", *_TESTS], _report_rows(report), report_json.FORMAT, path)


def _frame(columns: list[str], rows: Iterable[Row]) -> Any:
    pandas = import_extra("pandas", "data", "to_pandas")
    cells = [
        [encodable(cell) if isinstance(cell, str) else cell for cell in map(row.get, columns)] for row in rows
    ]
    types = dict.fromkeys(["row", "layer", "position", "sequence", "start", "end", "n", "output"], "Int64")
    floats = ["score", "probability", "mean", "ci95_low", "ci95_high", "seconds", "value"]
    types |= dict.fromkeys(floats, "float64")
    frame = pandas.DataFrame(cells, columns=columns)
    return frame.astype({name: kind for name, kind in types.items() if name in columns})


def explanations_frame(records: Iterable[Explanation], unit: str) -> Any:
    check_choice("unit", unit, ("word", "token", "source"))
    rows = (row | long for own in records for long in [_long_cells(own)] for row in _score_rows(own, unit))
    columns = [*_of_score(unit), *_OF_TEXT, *_LONG, *_OF_OUTPUT, *_MEANING, *_CITING]
    return _frame([*columns, "document"] if unit == "source" else columns, rows)


def report_frame(report: Report, per_text: bool) -> Any:
    if not per_text:
        return _frame([*_OF_RESULT, *_TESTS], _report_rows(report))
    if not report.values:
        raise JaxplainError(
            "This report has no value for each text. Evaluate a metric that has, such as aopc."
        )
    rows = (
        {"method": method, "metric": metric, "row": row, "value": value}
        for method, by_metric in report.values.items()
        for metric, values in by_metric.items()
        for row, value in enumerate(values)
    )
    return _frame(["method", "metric", "row", "value"], rows)
