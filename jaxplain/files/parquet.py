"""Explanations in Parquet, one row a text, under a schema that does not depend on the methods."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from operator import itemgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxplain.atomic import replacing
from jaxplain.deferred import peek
from jaxplain.errors import JaxplainError, check_format_version, import_extra
from jaxplain.files.escaping import encodable
from jaxplain.files.explanation_json import FORMAT, SCORE_FIELDS, explanation_from_json, format_of
from jaxplain.files.strict_json import damaged, reading
from jaxplain.ragged import bounds_of, joined
from jaxplain.records import ExplanationRecord

_VERSION_KEY = b"jaxplain.format"
_ROWS_PER_GROUP = 512
_LISTS = ("tokens", "offsets", "sequence_ids", "word_ids", "words", "word_offsets", "word_sequence_ids")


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


def _array(arrow: ModuleType, values: Any, kind: Any) -> Any:
    try:
        return arrow.array(values, kind)
    except UnicodeEncodeError:
        return arrow.array(_encodable_throughout(list(values)), kind)


def _lists(arrow: ModuleType, each: Sequence[Any], kind: Any) -> Any:
    """From each text's array or list, of strings, numbers or spans."""
    of_spans = arrow.types.is_list(kind.value_type)
    dtype, shape = object if kind.value_type == arrow.string() else None, (-1, 2) if of_spans else -1
    arrays = [own if isinstance(own, np.ndarray) else np.array(own, dtype).reshape(shape) for own in each]
    values, bounds = joined(arrays)
    if of_spans:
        ends = arrow.array(values.ravel(), kind.value_type.value_type)
        return arrow.ListArray.from_arrays(
            bounds, arrow.ListArray.from_arrays(np.arange(0, len(ends) + 1, 2), ends)
        )
    return arrow.ListArray.from_arrays(bounds, _array(arrow, values, kind.value_type))


def _scores(arrow: ModuleType, each: Sequence[dict[str, Any]], kind: Any) -> Any:
    if not (arrays := [np.asarray(own) for scores in each for own in scores.values()]):
        return arrow.array([[]] * len(each), kind)
    entries = [
        _array(arrow, [method for scores in each for method in scores], arrow.string()),
        arrow.array([len(own) if own.ndim == 2 else None for own in arrays], arrow.int64()),
        _lists(arrow, [own.ravel() for own in arrays], arrow.list_(arrow.float64())),
    ]
    structs = arrow.StructArray.from_arrays(entries, fields=list(kind.value_type))
    return arrow.ListArray.from_arrays(bounds_of(list(map(len, each))), structs)


def _column(arrow: ModuleType, rows: Sequence[dict[str, Any]], name: str, kind: Any) -> Any:
    values = list(map(itemgetter(name.removesuffix("_positions")), rows))
    if name in _LISTS:
        return _lists(arrow, values, kind)
    if name in SCORE_FIELDS:
        return _scores(arrow, values, kind)
    if name == "outputs" and any(values):
        outputs, parts = [vars(own) for each in values for own in each], list(kind.value_type)
        columns = [_column(arrow, outputs, part.name, part.type) for part in parts]
        structs = arrow.StructArray.from_arrays(columns, fields=parts)
        return arrow.ListArray.from_arrays(bounds_of(list(map(len, values))), structs)
    if name in ("target", "target_positions"):
        wants_positions = name == "target_positions"
        values = [own if isinstance(own, tuple | list) == wants_positions else None for own in values]
    elif name == "completeness_error":
        values = [
            [{"method": key, "value": float(own)} for key, own in each.items()] if each else ()
            for each in values
        ]
    elif name == "interactions":
        values = [
            [{"method": key, "values": own.tolist()} for key, own in each.items()] if each else ()
            for each in values
        ]
    return _array(arrow, values, kind)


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
        ThreadPoolExecutor(1, "jaxplain-writer") as background,
    ):
        writing = background.submit(lambda: None)
        while some := [(peek(own), format_of(own)) for own in islice(remaining, _ROWS_PER_GROUP)]:
            group, version = [row for row, _ in some], max(version, *(own for _, own in some))
            columns = [_column(arrow, group, field.name, field.type) for field in schema]
            writing.result()
            writing = background.submit(writer.write_table, arrow.Table.from_arrays(columns, schema=schema))
        writing.result()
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
