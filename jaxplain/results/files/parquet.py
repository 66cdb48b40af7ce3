"""Explanations in Parquet, one row a text, under a schema that does not depend on the methods."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from operator import is_
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxplain.basics.atomic import replacing
from jaxplain.basics.errors import JaxplainError, check_format_version, import_extra
from jaxplain.basics.escaping import encodable
from jaxplain.basics.ragged import Ragged, Substrings, bounds_of, ranges
from jaxplain.basics.strict_json import damaged, reading
from jaxplain.inputs.rows import Id
from jaxplain.results.columns import ByMethod, Chunk, Columns, chunks_of
from jaxplain.results.explanation import Explanation
from jaxplain.results.files.explanation_json import FORMAT, SCORE_FIELDS, explanation_from_json

_VERSION_KEY = b"jaxplain.format"
_ROWS_PER_GROUP = 1024
_DEFAULTS: dict[str, Any] = vars(Explanation(row=0, model="", text=""))
_BY_METHOD = ("completeness_error", "objectives", "signed")


def import_arrow() -> tuple[ModuleType, ModuleType]:
    return import_extra("pyarrow", "data", "Parquet"), import_extra("pyarrow.parquet", "data", "Parquet")


def _schema(arrow: ModuleType) -> Any:
    text, whole, real, many = arrow.string(), arrow.int64(), arrow.float64(), arrow.list_
    scores = many(arrow.struct({"method": text, "layers": whole, "values": many(real)}))
    output = {"text": text, "span": many(whole), "label": text, "probability": real}
    named = {"id": text, "id_is_number": arrow.bool_()}
    citation = arrow.struct(named | {"text": text, "span": many(whole), "score": real})
    cited = {"support": real, "citations": many(citation)}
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
        "outputs": many(arrow.struct(output | dict.fromkeys(SCORE_FIELDS, scores) | cited)),
        "sources": many(text),
        "source_offsets": many(many(whole)),
        "source_scores": scores,
        "interactions": many(arrow.struct({"method": text, "values": many(many(real))})),
        "target_kind": text,
        "contrast": many(text),
        "objectives": many(arrow.struct({"method": text, "value": text})),
        "signed": many(arrow.struct({"method": text, "value": arrow.bool_()})),
        "gold_answers": many(text),
        "unexplained": many(many(whole)),
        **named,
        "documents": many(arrow.struct(named | {"title": text, "sequence": whole, "span": many(whole)})),
        "source_documents": many(whole),
    }
    return arrow.schema(columns)


def _array(arrow: ModuleType, values: Any, kind: Any) -> Any:
    try:
        return arrow.array(values, kind)
    except UnicodeEncodeError:
        return arrow.array(_encodable_throughout(list(values)), kind)


def _lists(arrow: ModuleType, column: Ragged, kind: Any) -> Any:
    """Of numbers or spans."""
    if arrow.types.is_list(kind.value_type):
        spans = Ragged(column.values.T.ravel(), np.arange(0, column.values.size + 1, 2))
        return arrow.ListArray.from_arrays(column.bounds, _lists(arrow, spans, kind.value_type))
    return arrow.ListArray.from_arrays(column.bounds, arrow.array(column.values, kind.value_type))


def _strings(arrow: ModuleType, column: Substrings) -> Any:
    content = np.frombuffer(column.whole.encode() + b" ", np.uint8)
    starts, ends = np.flatnonzero(content & 0xC0 != 0x80)[column.spans.values]  # from characters to bytes
    buffers = bounds_of(ends - starts).astype(np.int32), content[ranges(starts, ends - starts)]
    strings = arrow.StringArray.from_buffers(len(starts), *map(arrow.py_buffer, buffers))
    return arrow.ListArray.from_arrays(column.spans.bounds, strings)


def _scores(arrow: ModuleType, column: Sequence[dict[str, Any]], kind: Any) -> Any:
    values_kind = kind.value_type.field("values").type
    if isinstance(column, ByMethod) and {own.values.ndim for own in column.scores.values()} == {1}:
        methods, counts = list(column.scores) * len(column), [len(column.scores)] * len(column)
        layers: list[int | None] = [None] * len(methods)
        values = arrow.concat_arrays([_lists(arrow, own, values_kind) for own in column.scores.values()])
        values = values.take(np.arange(len(methods)).reshape(-1, len(column)).T.ravel())
    else:
        each = list(column)
        methods, counts = [method for scores in each for method in scores], list(map(len, each))
        arrays = [np.asarray(own) for scores in each for own in scores.values()]
        layers = [len(own) if own.ndim == 2 else None for own in arrays]
        values = _array(arrow, [own.ravel() for own in arrays], values_kind)
    entries = _array(arrow, methods, arrow.string()), arrow.array(layers, arrow.int64()), values
    return arrow.ListArray.from_arrays(
        bounds_of(counts), arrow.StructArray.from_arrays(entries, fields=list(kind.value_type))
    )


def _column(arrow: ModuleType, columns: Columns, name: str, kind: Any) -> Any:
    field, size = name.removesuffix("_positions").removesuffix("_is_number"), len(columns["text"])
    values: Any = columns.get(field, [_DEFAULTS.get(field)])
    if isinstance(values, Ragged):
        return _lists(arrow, values, kind)
    if isinstance(values, Substrings):
        return _strings(arrow, values)
    if name in SCORE_FIELDS:
        array = _scores(arrow, values, kind)
    elif name == "outputs" and any(values):
        outputs = [own if isinstance(own, dict) else vars(own) for each in values for own in each]
        parts: Columns = {part: [own[part] for own in outputs] for part in outputs[0]}
        arrays = [_column(arrow, parts, part.name, part.type) for part in kind.value_type]
        structs = arrow.StructArray.from_arrays(arrays, fields=list(kind.value_type))
        array = arrow.ListArray.from_arrays(bounds_of(list(map(len, values))), structs)
    else:
        is_shared = all(
            map(is_, values, repeat(values[0]))
        )  # as a run's records share their method's meaning
        array = _array(arrow, _cells(name, values[:1] if is_shared else values), kind)
    return array if len(array) == size else array.take(np.zeros(size, np.int32))


def _id_cells(name: Id | None) -> dict[str, Any]:
    """A column has one type, and an id has either of two."""
    return {"id": None if name is None else str(name), "id_is_number": isinstance(name, int)}


def _cells(name: str, values: Sequence[Any]) -> Sequence[Any]:
    if name in ("target", "target_positions"):
        return [own if isinstance(own, (tuple, list)) == (name != "target") else None for own in values]
    if name in ("id", "id_is_number"):
        return [_id_cells(own)[name] for own in values]
    if name in ("documents", "citations"):
        fields = ([own if isinstance(own, dict) else vars(own) for own in each] for each in values)
        return [[own | _id_cells(own["id"]) for own in each] for each in fields]
    if name in _BY_METHOD:
        return [
            [{"method": key, "value": np.asarray(own).item()} for key, own in each.items()] for each in values
        ]
    if name == "interactions":
        return [[{"method": key, "values": own.tolist()} for key, own in each.items()] for each in values]
    return values


def _from_row(row: dict[str, Any], version: int, where: str) -> Explanation:
    try:
        if row["target_positions"] is not None:
            row["target"] = row["target_positions"]
        for holder in (row, *row.get("outputs", ())):
            for name in holder.keys() & SCORE_FIELDS:
                holder[name] = {
                    own["method"]: _unflatten(own["values"], own["layers"]) for own in holder[name]
                }
        cited = [own for output in row.get("outputs", ()) for own in output.get("citations", ())]
        for holder in (row, *row.get("documents", ()), *cited):
            if holder.get("id_is_number"):
                holder["id"] = int(holder["id"])
        for name in row.keys() & _BY_METHOD:
            row[name] = {entry["method"]: entry["value"] for entry in row[name]}
        row["interactions"] = {entry["method"]: entry["values"] for entry in row.get("interactions", ())}
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise damaged(where, f"a column is missing or changed: {error}") from error
    return explanation_from_json(row | {"format": version}, where)


def _unflatten(values: list[float], layers: int | None) -> np.ndarray:
    return np.array(values) if layers is None else np.reshape(values, (layers, len(values) // layers))


def _encodable_throughout(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encodable_throughout(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encodable_throughout(item) for item in value]
    return encodable(value) if isinstance(value, str) else value


def _groups(arrow: ModuleType, chunks: Iterable[Chunk], schema: Any) -> Iterator[Any]:
    """Tables that are large enough to be groups of rows."""
    waiting = []
    for chunk in chunks:
        parts = [[_column(arrow, columns, own.name, own.type) for own in schema] for columns in chunk]
        table = arrow.concat_tables(arrow.Table.from_arrays(own, schema=schema) for own in parts)
        waiting.append(table.sort_by("row") if len(chunk) > 1 else table)
        if sum(map(len, waiting)) >= _ROWS_PER_GROUP:
            yield arrow.concat_tables(waiting)
            waiting = []
    if waiting:
        yield arrow.concat_tables(waiting)


def write_parquet(records: Iterable[Explanation], path: str | Path) -> None:
    arrow, parquet = import_arrow()
    schema = _schema(arrow).with_metadata({_VERSION_KEY: str(FORMAT)})
    with (
        replacing(path) as scratch,
        # The buffer spares the writing thread a wait for Python's lock at every page.
        arrow.output_stream(scratch.open("wb"), compression=None, buffer_size=1 << 20) as file,
        parquet.ParquetWriter(file, schema) as writer,
        ThreadPoolExecutor(1, "jaxplain-writer") as background,
    ):
        writing = background.submit(lambda: None)
        for table in _groups(arrow, chunks_of(records), schema):
            writing.result()
            writing = background.submit(writer.write_table, table)
        writing.result()


def read_parquet(path: str | Path) -> Iterator[Explanation]:
    arrow, parquet = import_arrow()
    with reading(path), Path(path).open("rb") as file:
        try:
            table = parquet.ParquetFile(file)
            version = (table.metadata.metadata or {}).get(_VERSION_KEY, b"")
            check_format_version(int(version) if version.isdigit() else None, FORMAT, path)
            for group in table.iter_batches(_ROWS_PER_GROUP):
                yield from (_from_row(row, int(version), str(path)) for row in group.to_pylist())
        except JaxplainError:
            raise
        except (arrow.ArrowException, OSError, ValueError) as error:
            raise damaged(path, str(error)) from error
