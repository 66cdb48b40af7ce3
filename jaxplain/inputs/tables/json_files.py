"""JSON and JSON Lines."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.limits import MOST_JSON_CHARACTERS, MOST_JSON_KEYS, MOST_JSON_VALUES
from jaxplain.inputs.tables import clues
from jaxplain.inputs.tables.chats import is_chat
from jaxplain.inputs.tables.logs import flattened
from jaxplain.inputs.tables.source import Source
from jaxplain.inputs.tables.table import BrokenRecord, Number, Options, Row, RowError, Table, fault, quote

Records = Callable[[], Iterable[tuple[int, Any]]]
BLANK_LINE = object()


def read_json(source: Source, kind: str, options: Options) -> Table:
    if _holds_a_record_a_line(source, kind):
        table = _tabulate(source.name, lambda: json_lines(source, options.keeps_malformed), "line", options)
        table.notes = ["JSON Lines", source.encoding]
        return table
    document = _load(source)
    try:
        is_squad = _is_squad(document)
        records = list(_squad_questions(document)) if is_squad else _unwrap(source, document, options)
    except (KeyError, TypeError) as error:
        raise JaxplainError(
            f"{source.name} is not valid SQuAD JSON. "
            "Give each article 'paragraphs', and each paragraph a 'context' and 'qas' with a 'question'."
        ) from error
    table = _tabulate(
        source.name, lambda: enumerate(records, 1), "question" if is_squad else "record", options
    )
    table.notes = ["SQuAD JSON" if is_squad else "JSON", source.encoding]
    if isinstance(document, dict):
        table.notes += [f"rows from {quote(key)}" for key, value in document.items() if value is records]
    return table


def json_lines(source: Source, keeps_malformed: bool = False) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(source.lines(), 1):
        try:
            yield number, _decode(line) if line.strip() else BLANK_LINE
        except (json.JSONDecodeError, RowError) as error:
            reason = _invalid(error, error.pos + 1) if isinstance(error, json.JSONDecodeError) else str(error)
            if not keeps_malformed:
                raise fault(source.name, "line", number, reason) from None
            yield number, BrokenRecord(reason)


def _holds_a_record_a_line(source: Source, kind: str) -> bool:
    """Either extension is found on either kind of file, so the first lines decide."""
    lines = source.lines(MOST_JSON_CHARACTERS) if kind == "json" else source.lines()
    top = [line.strip() for line in islice(filter(str.strip, lines), 2)]
    if len(top) < 2:
        return not top
    try:
        _decode(top[0])
    except (json.JSONDecodeError, RowError):
        return kind == "jsonl" and top[0] != "{" and not top[0].startswith("[")
    return True


def _load(source: Source) -> Any:
    lines, size = [], 0
    for line in source.lines(MOST_JSON_CHARACTERS):
        lines.append(line)
        if (size := size + len(line)) > MOST_JSON_CHARACTERS:
            raise JaxplainError(
                f"{source.name} is over the limit of {MOST_JSON_CHARACTERS:,} characters. Save it as JSONL."
            )
    try:
        return _decode("".join(lines))
    except json.JSONDecodeError as error:
        raise fault(source.name, "line", error.lineno, _invalid(error, error.colno)) from None
    except RowError as error:
        raise JaxplainError(f"{source.name}: {error}") from None


def _invalid(error: json.JSONDecodeError, column: int) -> str:
    return (
        f"not valid JSON ({error.msg.removesuffix(' at')} at character {column}). "
        "Mend it, or set --input-format if the file is not JSON."
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if record.setdefault(key, value) != value:
            raise RowError(f"an object has the key {quote(key)} twice. Remove one.")
    return record


# Numbers stay as they are written, and NaN is what Python writes for a missing value.
_DECODER = json.JSONDecoder(
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda name: None if name == "NaN" else name,
    object_pairs_hook=_without_repeats,
)


def _decode(text: str) -> Any:
    if len(text) > MOST_JSON_VALUES and sum(map(text.count, ",[{")) > MOST_JSON_VALUES:
        raise RowError(f"it is over the limit of {MOST_JSON_VALUES:,} commas and brackets. Save it as JSONL.")
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise RowError("JSON is nested deeper than Python can read. Flatten it.") from None


def _is_squad(document: Any) -> bool:
    articles = document.get("data") if isinstance(document, dict) else None
    return isinstance(articles, list) and any(isinstance(a, dict) and "paragraphs" in a for a in articles[:1])


def _squad_questions(document: Any) -> Iterator[dict[str, Any]]:
    for article in document["data"]:
        for paragraph in article["paragraphs"]:
            for entry in paragraph["qas"]:
                question = {"question": entry["question"], "context": paragraph["context"]}
                yield question | {"answers": [] if entry.get("is_impossible") else entry.get("answers")}


def _unwrap(source: Source, document: Any, options: Options) -> list[Any]:
    """The records of a list, of an object around a list, or of an object of columns."""
    if not isinstance(document, dict):
        is_one_chat = is_chat(document) and options.wants_response and options.text_column is None
        return document if isinstance(document, list) and not is_one_chat else [document]
    if _is_one_record(flattened(document) if options.wants_response else document, options):
        return [document]
    values = list(document.values())
    lists = [key for key, value in document.items() if isinstance(value, list)]
    tables = [key for key in lists if document[key] and isinstance(document[key][0], dict)]
    texts = {clues.fold(options.text_column or "text"), "annotationid", *clues.TEXT_NAMES, *dict(clues.PAIRS)}
    if source.suffix in (".jsonl", ".ndjson"):  # its one line is more likely a record than a wrapper
        texts |= clues.LOOSE_TEXT_NAMES
    if any(isinstance(value, str) and clues.fold(key) in texts for key, value in document.items()):
        return [document]
    if len(tables) == 1 and (len(lists) < len(values) or len(lists) == 1):
        return document[tables[0]]
    if lists and len(lists) == len(values) > len(tables) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if not all(key.isdecimal() for value in values for key in value):
            return values  # records by their ids
        indices = dict.fromkeys(key for value in values for key in value)  # as pandas writes by default
        return [{key: column.get(index) for key, column in document.items()} for index in indices]
    if lists:
        raise JaxplainError(
            f"Cannot tell where the rows of {source.name} are. Save it as one list of objects."
        )
    return [document]


def _is_one_record(document: dict[str, Any], options: Options) -> bool:
    """Whether its lists are a chat's messages or a sentence's words, and not rows."""
    if options.text_column is not None and options.text_column not in document:
        return False
    return any(
        (is_chat(value) and clues.fold(key) in clues.CHAT_NAMES | clues.QUESTION_NAMES)
        or (clues.fold(key) in clues.WORD_NAMES and isinstance(value, list) and {*map(type, value)} <= {str})
        for key, value in document.items()
    )


def _fields(record: Any) -> Any:
    """A bare string is a text, and a bare list of messages is a chat."""
    return record if isinstance(record, dict) else {"messages" if is_chat(record) else "text": record}


def _tabulate(name: str, given: Records, unit: str, options: Options) -> Table:
    """A column for every key that any record has."""

    def records() -> Iterator[tuple[int, Any]]:
        for number, record in given():
            if isinstance(record, (list, bool)) and not is_chat(record):
                record = BrokenRecord('neither an object nor a string. Write it as {"text": ...}.')
            record = flattened(record) if options.wants_response else record
            if isinstance(record, BrokenRecord) and not options.keeps_malformed:
                raise fault(name, unit, number, record.reason)
            yield number, record

    keys: dict[str, None] = {}
    broken = None
    for number, record in records():
        if isinstance(record, BrokenRecord):
            broken = broken or fault(name, unit, number, record.reason)
        elif record is not BLANK_LINE and record is not None:
            keys |= dict.fromkeys(_fields(record))
        if len(keys) > MOST_JSON_KEYS:
            reason = f"past the limit of {MOST_JSON_KEYS:,} different keys. Give every record the same keys."
            raise fault(name, unit, number, reason)
    if broken and not keys:
        raise broken

    def rows() -> Iterator[Row]:
        for number, record in records():
            if isinstance(record, BrokenRecord):
                yield number, [record] * len(keys)
            else:
                yield number, () if record is BLANK_LINE else list(map(_fields(record).get, keys))

    return Table(names=list(keys), rows=rows, unit=unit)
