"""Explanations in Parquet, one row a text, under a schema that does not depend on the methods."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxplain.atomic import replacing
from jaxplain.errors import JaxplainError, check_format_version, import_extra
from jaxplain.files.escaping import encodable
from jaxplain.files.explanation_json import FIELDS, FORMAT, SCORE_FIELDS, explanation_from_json, format_of
from jaxplain.files.strict_json import damaged, reading
from jaxplain.records import ExplanationRecord, Output

_VERSION_KEY = b"jaxplain.format"
_ROWS_PER_GROUP = 512


def import_arrow() -> tuple[ModuleType, ModuleType]:
    return import_extra("pyarrow", "data", "Parquet"), import_extra("pyarrow.parquet", "data", "Parquet")


def _schema(arrow: ModuleType) -> Any:
    text, whole, real, many = arrow.string(), arrow.int64(), arrow.float64(), arrow.list_
    scores = many(arrow.struct({"method": text, "layers": whole, "values": many(real)}))
    output = {"text": text, "span": many(whole), "label": text, "probability": real}
    columns = {
        "row": whole,
        "model": text,
        "text": text,
        "pair": text,
        "label": text,
        "probability": real,
        "target": whole,
        "target_positions": many(whole),
        "target_label": text,
        "gold": text,
        "answer": text,
        "answer_offsets": many(whole),
        "truncated": arrow.bool_(),
        "tokens": many(text),
        "offsets": many(many(whole)),
        "sequence_ids": many(whole),
        "word_ids": many(whole),
        "scores": scores,
        "words": many(text),
        "word_offsets": many(many(whole)),
        "word_sequence_ids": many(whole),
        "word_scores": scores,
        "completeness_error": many(arrow.struct({"method": text, "value": real})),
        "notes": many(text),
        "skipped": text,
        "messages": many(arrow.struct({"role": text, "content": text})),
        "response": text,
        "outputs": many(arrow.struct(output | dict.fromkeys(SCORE_FIELDS, scores))),
        "sources": many(text),
        "source_offsets": many(many(whole)),
        "source_scores": scores,
        "interactions": many(arrow.struct({"method": text, "values": many(many(real))})),
    }
    return arrow.schema(columns)


def _flat_scores(holder: ExplanationRecord | Output) -> dict[str, Any]:
    def flat(method: str, values: np.ndarray) -> dict[str, Any]:
        layers = len(values) if np.ndim(values) == 2 else None
        return {"method": method, "layers": layers, "values": np.asarray(values, float).ravel()}

    return {name: [flat(*own) for own in getattr(holder, name).items()] for name in SCORE_FIELDS}


def _to_row(record: ExplanationRecord) -> dict[str, Any]:
    row = {name: getattr(record, name) for name in FIELDS}
    if isinstance(record.target, tuple | list):
        row.update(target=None, target_positions=record.target)
    row |= _flat_scores(record) | {"outputs": [vars(own) | _flat_scores(own) for own in record.outputs]}
    row["completeness_error"] = [
        {"method": method, "value": float(value)} for method, value in record.completeness_error.items()
    ]
    row["interactions"] = [
        {"method": key, "values": own.tolist()} for key, own in record.interactions.items()
    ]
    return row


def _from_row(row: dict[str, Any], where: str) -> ExplanationRecord:
    try:
        if row["target_positions"] is not None:
            row["target"] = row["target_positions"]
        for holder in (row, *row.get("outputs", ())):
            for name in holder.keys() & SCORE_FIELDS:
                holder[name] = {
                    own["method"]: _unflatten(own["values"], own["layers"]) for own in holder[name]
                }
        row["completeness_error"] = {entry["method"]: entry["value"] for entry in row["completeness_error"]}
        row["interactions"] = {entry["method"]: entry["values"] for entry in row.get("interactions", ())}
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise damaged(where, f"a column is missing or changed: {error}") from error
    return explanation_from_json(row | {"format": FORMAT}, where)


def _unflatten(values: list[float], layers: int | None) -> np.ndarray:
    return np.array(values) if layers is None else np.reshape(values, (layers, len(values) // layers))


def _encodable_throughout(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encodable_throughout(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encodable_throughout(item) for item in value]
    return encodable(value) if isinstance(value, str) else value


def write_parquet(records: Iterable[ExplanationRecord], path: str | Path) -> None:
    arrow, parquet = import_arrow()
    schema, remaining, version = _schema(arrow), iter(records), 1
    with (
        replacing(path) as scratch,
        scratch.open("wb") as file,
        # A stored copy of the schema would hide the version, which is known only at the end.
        parquet.ParquetWriter(file, schema, store_schema=False) as writer,
    ):
        while some := [(_to_row(own), format_of(own)) for own in islice(remaining, _ROWS_PER_GROUP)]:
            group, version = [row for row, _ in some], max(version, *(own for _, own in some))
            try:
                table = arrow.Table.from_pylist(group, schema)
            except UnicodeEncodeError:
                table = arrow.Table.from_pylist(_encodable_throughout(group), schema)
            writer.write_table(table)
        writer.add_key_value_metadata({_VERSION_KEY: str(version)})


def read_parquet(path: str | Path) -> Iterator[ExplanationRecord]:
    arrow, parquet = import_arrow()
    with reading(path), Path(path).open("rb") as file:
        try:
            table = parquet.ParquetFile(file)
            version = (table.metadata.metadata or {}).get(_VERSION_KEY, b"")
            check_format_version(int(version) if version.isdigit() else None, FORMAT, path)
            for group in table.iter_batches(_ROWS_PER_GROUP):
                yield from (_from_row(row, str(path)) for row in group.to_pylist())
        except JaxplainError:
            raise
        except (arrow.ArrowException, OSError, ValueError) as error:
            raise damaged(path, str(error)) from error
