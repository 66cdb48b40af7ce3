"""Explanations as JSON objects, and JSONL files of them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from jaxplain.basics.atomic import replacing
from jaxplain.basics.errors import check_format_version
from jaxplain.basics.strict_json import damaged, parse_object, plain, reading, to_json
from jaxplain.results.columns import FIELDS, explanation_of
from jaxplain.results.explanation import Explanation, Output, passages_of, source_sequences

FORMAT = 3
_OPTIONAL = FIELDS[FIELDS.index("messages") :]  # written only where they hold something
SCORE_FIELDS = ("scores", "word_scores", "source_scores")


def _output_fields(output: Output) -> dict[str, Any]:
    left_out = ("support", "citations") if output.support is None else ()
    return {name: own for name, own in vars(output).items() if name not in left_out}


def explanation_to_json(record: Explanation) -> dict[str, Any]:
    values = {name: getattr(record, name) for name in FIELDS} | {
        "outputs": list(map(_output_fields, record.outputs))
    }
    written = {name: own for name, own in values.items() if name not in _OPTIONAL or own or own in ("", 0)}
    # A number that is not finite becomes its word, which float() reads back.
    return {"format": FORMAT} | plain(written, str)


def explanation_from_json(data: dict[str, Any], where: str = "this explanation") -> Explanation:
    """Undo `explanation_to_json`. Scores come back as float64, which holds every value exactly."""
    check_format_version(data.get("format"), FORMAT, where)
    if missing := [name for name in FIELDS if name not in data and name not in _OPTIONAL]:
        raise damaged(where, f"it has no {missing[0]!r}")
    try:
        record = explanation_of(data)
        _check_lengths(record)
    except (msgspec.ValidationError, ValueError, OverflowError) as error:
        raise damaged(where, str(error)) from error
    if data["format"] < 3 and (predicted := _class_of_one_logit(record, data)):
        record.label, record.target_label = predicted, record.label
    return record


def _class_of_one_logit(record: Explanation, data: dict[str, Any]) -> str | None:
    """Before version 3, such a classifier's label was the name of its logit."""
    if record.target_kind is not None:
        return data.get("predicted_class") and str(data["predicted_class"])
    # The first release did not say whether its model had one logit, but gold labels show it.
    is_named = not (record.label or "0").lstrip("-").isdecimal()
    if record.gold in ("0", "1") and record.probability is not None and is_named:
        return str(int(record.probability > 0.5))
    return None


def _holders(record: Explanation) -> list[Explanation | Output]:
    return [record, *record.outputs]


def _check_lengths(record: Explanation) -> None:
    by_token = (record.offsets, record.sequence_ids, record.word_ids)
    by_word = (record.word_offsets, record.word_sequence_ids)
    for unit, count, columns, field in (
        ("tokens", len(record.tokens), by_token, "scores"),
        ("words", len(record.words), by_word, "word_scores"),
        ("sources", len(record.sources), (record.source_offsets,), "source_scores"),
    ):
        if any(len(column) != count for column in columns):
            raise ValueError(f"its offsets and ids do not match its {count} {unit}")
        for holder in _holders(record):
            for method, values in getattr(holder, field).items():
                if values.ndim not in (1, 2) or values.shape[-1] != count:
                    raise ValueError(f"the scores of {method!r} do not match its {count} {unit}")
            if count and getattr(holder, field).keys() != record.scores.keys():
                raise ValueError(f"its token scores and {unit[:-1]} scores name different methods")
    for method, matrix in record.interactions.items():
        if matrix.shape != (record.word_sequence_ids.count(0), record.word_sequence_ids.count(1)):
            raise ValueError(f"the interactions of {method!r} do not match its words")
    if len(record.source_documents) != len(record.sources) * bool(record.documents) or not all(
        0 <= own < len(record.documents) for own in record.source_documents
    ):
        raise ValueError("its sources do not match its documents")
    if len(record.contrast) not in (0, 2):
        raise ValueError("its contrast does not name two classes")
    sequences = passages_of(record)
    if any(sequence not in (-1, *sequences) for sequence in record.sequence_ids) or any(
        sequence not in sequences for sequence in (*record.word_sequence_ids, *source_sequences(record))
    ):
        raise ValueError("its sequence ids point at a text that it lacks")


def write_jsonl(records: Iterable[Explanation], path: str | Path) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        for record in records:
            file.write(to_json(explanation_to_json(record)) + "\n")


def read_jsonl(path: str | Path) -> Iterator[Explanation]:
    with reading(path), Path(path).open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                where = f"{path}:{number}"
                yield explanation_from_json(parse_object(line, where), where)
