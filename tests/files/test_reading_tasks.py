"""Each task's own files, read with no options: chats, RAG tables, CoNLL, word lists and passages."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.limits import MOST_TEXT_CHARACTERS
from jaxplain.cli.inputs import read_text
from jaxplain.inputs.rows import Example
from jaxplain.inputs.tables.examples import read_examples

QUESTION, REPLY = "Who signed it?", "Bo signed it."
PASSAGES = ["Ann wrote it.\nIt's long.", 'Bo said "yes", and signed.']
CONTEXT = "\n\n".join(PASSAGES)
USER, ASSISTANT = {"role": "user", "content": QUESTION}, {"role": "assistant", "content": REPLY}
CALL = {
    "role": "assistant",
    "content": None,
    "tool_calls": [{"id": "7", "function": {"name": "find", "arguments": {"year": 1961, "least": 0.5}}}],
}
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "name": "ann", "weight": 0, "content": [{"type": "text", "text": QUESTION}]},
    CALL,
    {"role": "tool", "tool_call_id": "7", "content": "Bo"},
]
FORMS = ("jsonl", "json", "csv", "parquet")


@pytest.fixture
def read(tmp_path):
    def read(records, form="jsonl", spell=str, **options):
        path = tmp_path / f"data.{form}"
        if isinstance(records, str):
            path.write_text(records, encoding="utf-8")
        elif form == "parquet":
            pq.write_table(pa.Table.from_pylist(records), path)
        elif form == "csv":
            cells = [
                [spell(own) if isinstance(own, list) else own for own in row.values()] for row in records
            ]
            with path.open("w", newline="", encoding="utf-8") as stream:
                csv.writer(stream).writerows([records[0], *cells])
        else:
            path.write_text("\n".join(map(json.dumps, records if form == "jsonl" else [records])))
        return read_examples(path, **options)

    return read


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("form", ["jsonl", "json", "csv"])
@pytest.mark.parametrize(
    "record",
    [
        {"messages": [*CHAT, ASSISTANT]},
        {"messages": [*CHAT, {"role": "assistant", "content": [{"type": "text", "text": REPLY}]}]},
        {"id": "r1", "messages": CHAT, "answer": REPLY},
        {"messages": CHAT, "response": REPLY},
        {"prompt": QUESTION, "messages": [*CHAT, ASSISTANT], "response": REPLY},
        {"prompt": CHAT, "completion": [ASSISTANT]},
    ],
)
def test_a_chat_comes_as_written_and_its_last_turn_is_the_response(read, record, form, rows):
    expected = Example(text=CHAT, response=REPLY, id=record.get("id"))
    assert list(read([record] * rows, form, wants_response=True)) == [expected] * rows


@pytest.mark.parametrize(
    ("records", "form"),
    [
        ([[USER, ASSISTANT]] * 2, "jsonl"),
        ([[USER, ASSISTANT]], "json"),
        ([USER, ASSISTANT], "json"),
        ({"model": "m", "messages": [USER, ASSISTANT]}, "json"),
        ([{"messages": [USER, ASSISTANT]}], "parquet"),
        (
            [{"conversations": [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": REPLY}]}],
            "json",
        ),
    ],
)
def test_other_layouts_of_chats(read, records, form):
    assert next(iter(read(records, form, wants_response=True))) == Example(text=[USER], response=REPLY)


def test_chats_with_and_without_a_response(read):
    records = [{"messages": own} for own in ([USER, ASSISTANT], [USER], [USER, CALL], [])]
    examples = read(records, wants_response=True)
    assert [(own.text, own.response) for own in examples] == [
        ([USER], REPLY),
        ([USER], None),
        ([USER, CALL], None),
        ("", None),
    ]
    assert "1 response from the assistant's last turn" in examples.description
    assert list(read(records[:3], wants_response=True, response_column="none")) == [Example(text=[USER])] * 3


@pytest.mark.parametrize("record", [{"messages": [USER, ASSISTANT]}, {"messages": [USER], "response": REPLY}])
def test_a_model_that_does_not_write_reads_the_whole_chat(read, record):
    assert list(read([record])) == [Example(text=[USER, ASSISTANT])]


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ({"messages": [USER, {"content": "Hi"}]}, "without a 'role'"),
        ({"messages": [ASSISTANT]}, "only the assistant's turn"),
        ({"messages": [USER, ASSISTANT], "answer": "Ann did."}, "'answer' holds another"),
        ({"messages": [{"role": "user", "content": "\ud83d"}]}, "lone surrogate"),
        (
            {"messages": [{"role": "user", "content": "a" * (MOST_TEXT_CHARACTERS // 2)}] * 2},
            "over the limit",
        ),
    ],
)
def test_a_bad_chat_is_refused_by_line(read, late, message):
    with pytest.raises(JaxplainError, match=f"line 251: .*{message}"):
        read([*[{"messages": [USER]}] * 250, late], wants_response=True)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("question", ["question", "query", "prompt", "user_input", "input", "Instruction"])
@pytest.mark.parametrize(
    ("name", "context"),
    [("context", CONTEXT), ("context", PASSAGES), ("contexts", PASSAGES), ("retrieved_contexts", PASSAGES)],
)
def test_rag_tables(read, question, name, context, form):
    records = [{question: QUESTION, name: context, "response": REPLY, "reference": "It was Bo who did."}] * 2
    for options in ({}, {"text_column": question}):
        examples = read(records, form, wants_response=True, **options)
        documents = [{"text": own} for own in PASSAGES] if context == PASSAGES else None
        assert (
            list(examples) == [Example(text=QUESTION, pair=CONTEXT, response=REPLY, documents=documents)] * 2
        )
        assert "unused text in 'reference'" in examples.description


@pytest.mark.parametrize(
    "logged",
    [
        lambda request: request | {"choices": [{"index": 0, "message": ASSISTANT}]},
        lambda request: request | {"response": ASSISTANT},
        lambda request: {"request": request, "response": {"id": "x", "choices": [{"message": ASSISTANT}]}},
        lambda request: {
            "request": json.dumps(request),
            "response": json.dumps({"choices": [{"message": ASSISTANT}]}),
        },
        lambda request: {"body": request, "response": {"body": {"choices": [{"message": ASSISTANT}]}}},
    ],
)
@pytest.mark.parametrize("chunks_beside", [False, True])
def test_a_logged_request_keeps_its_id_tools_and_documents(read, logged, chunks_beside):
    chunks = [
        {"chunk_id": 7, "content": "Bo."},
        {"page_content": "Ann.", "metadata": {"id": "k", "title": "A"}},
    ]
    request = {"model": "m", "messages": [USER], "tools": [{"name": "find", "most": 3}], "chunks": chunks}
    beside = {"chunks": request.pop("chunks")} if chunks_beside else {}
    (found,) = read([{"request_id": 12} | beside | logged(request)], wants_response=True)
    assert (found.id, found.text, found.response, found.tools) == (12, [USER], REPLY, request["tools"])
    assert found.documents == [{"id": 7, "text": "Bo."}, {"id": "k", "title": "A", "text": "Ann."}]


def test_a_failed_request_is_not_answered_in_its_place(read):
    with pytest.raises(JaxplainError, match="line 1: 'response' does not hold"):
        read([{"messages": [USER], "response": {"error": "timeout"}}] * 2, wants_response=True)
    records = [{"messages": [USER], "response": own} for own in (ASSISTANT, None)]
    assert [own.response for own in read(records, wants_response=True)] == [REPLY, ""]


def test_logs_as_langchain_pandas_and_agents_write_them(read):
    completion = json.dumps({"choices": [{"message": ASSISTANT}]})
    record = {
        "query": QUESTION,
        "source_documents": PASSAGES[:2],
        "chunk_ids": "[1 20]",
        "result": completion,
    }
    found, _ = read([record] * 2, "csv", wants_response=True)
    assert (found.response, [own["id"] for own in found.documents]) == (REPLY, [1, 20])
    (found,) = read([{"messages": [USER, CALL, {"role": "tool", "content": {"é": 1}}]}], wants_response=True)
    assert found.text[-1]["content"] == '{"é": 1}'


@pytest.mark.parametrize("spell", [str, json.dumps, lambda own: str(np.array(own, object))])
def test_a_list_in_a_cell_as_python_json_and_numpy_write_it(read, spell):
    records = [{"query": QUESTION, "found": own} for own in (PASSAGES, [], PASSAGES[:1])]
    examples = read(records, "csv", spell, text_column="query", pair_column="found")
    assert [own.pair for own in examples] == [CONTEXT, "", PASSAGES[0]]


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        (
            [{"title": "Mill", "text": "It closed."}, {"page_content": "In 1961."}],
            "Mill It closed.\n\nIn 1961.",
        ),
        (["磨坊关闭了", "下雨"], "磨坊关闭了\n\n下雨"),
        ("[1] It closed. [2]", "[1] It closed. [2]"),
        ('["So," he said] and left', '["So," he said] and left'),
        ('[{"year": 1961}]', '[{"year": 1961}]'),
    ],
)
def test_what_a_context_may_be(read, context, expected):
    assert [own.pair for own in read([{"question": QUESTION, "context": context}] * 2)] == [expected] * 2


@pytest.mark.parametrize(
    ("name", "context", "message"),
    [
        ("contexts", "['Ann wrote it.', 'Bo si", "damaged or cut off"),
        ("context", [["Mill", ["It closed."]]], "holds a list or an object"),
        ("context", {"year": "1961"}, "holds a list or an object"),
    ],
)
def test_a_context_that_makes_no_text_is_refused_and_not_dropped(read, name, context, message):
    with pytest.raises(JaxplainError, match=f"line 1: '{name}' .*{message}"):
        read([{"question": QUESTION, name: context}] * 2)


def test_an_answer_is_the_response_unless_it_is_a_span_or_there_is_another(read):
    def response(**more):
        records = [{"question": QUESTION, "context": REPLY, **more}] * 2
        return next(iter(read(records, "csv", wants_response=True))).response

    assert response(answer="Bo.", ground_truth="It was Bo.") == "Bo."
    assert response(answer="It was Bo.", response="Bo.") == "Bo."
    assert response(answer=[{"text": "Bo", "answer_start": 0}]) is None


LONG = "Ann wrote the report in May, Bo signed it in June, and nobody has read it since. " * 3


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({"title": "The mill", "body": LONG}, {}),
        ({"prompt": QUESTION, "response": LONG}, {}),
        ({"question": QUESTION, "text": LONG}, {}),
        ({"text": QUESTION, "context": LONG}, {}),
        ({"body": QUESTION, "found": PASSAGES}, {}),
        ({"body": QUESTION, "meta": {"story": LONG}}, {}),
        ({"chosen": [USER, ASSISTANT], "rejected": [USER]}, {}),
        ({"prompt": QUESTION, "story": LONG}, {"wants_response": True}),
        ({"prompt": QUESTION, "system": "Be brief, and name names."}, {"wants_response": True}),
        ({"question": QUESTION, "choices": ["Ann", "Bo"]}, {"wants_response": True}),
        ({"messages": [USER], "context": LONG}, {}),
    ],
)
def test_no_column_is_guessed_while_another_of_text_goes_unused(read, record, options):
    with pytest.raises(JaxplainError, match="--text-column") as caught:
        read([record] * 2, **options)
    assert all(repr(name) in str(caught.value) for name in record)
    first, second = record
    assert f"unused text in '{second}'" in (
        read([record] * 2, text_column=first, pair_column="none", **options).description
    )


def test_a_prompt_beside_its_answer_needs_no_guess(read):
    records = [{"id": "a b c", "prompt": QUESTION, "answer": LONG, "reference": REPLY}] * 2
    assert next(iter(read(records, wants_response=True))) == Example(text=QUESTION, response=LONG, id="a b c")
    assert next(iter(read(records, wants_response=True, response_column="none"))).response is None


def test_a_passage_keeps_its_title(read):
    records = [{"_id": "d1", "title": own, "text": "It closed.", "metadata": {}} for own in ("The mill", "")]
    assert [own.text for own in read(records)] == ["The mill It closed.", "It closed."]
    assert [own.text for own in read(records, text_column="text")] == ["It closed."] * 2


SENTENCES = [
    [
        ("Ada", "NNP", "B-PER"),
        ("left", "VBD", "O"),
        ('"', "``", "O"),
        ("Turin", "NNP", "B-LOC"),
        (",", ",", "O"),
    ],
    [("#", "#", "O"), ("#Bo", "NNP", "S-PER"), ("works", "VBZ", "O"), (".", ".", "O")],
]
TEXTS = ['Ada left " Turin ,', "# #Bo works ."]


@pytest.mark.parametrize("form", ["txt", "tsv", "conll", "iob2"])
@pytest.mark.parametrize(
    ("top", "line"),
    [
        ("", "{word} {tag}"),
        ("", "{word}\t{tag}\r"),
        ("", "{word}   {pos}"),
        ("", "{tag}\t{word}"),
        ("word\ttag\n", "{word}\t{tag}"),
        ("-DOCSTART- -X- O\n\n", "{word} {pos} {tag}"),
        ("# sent_id = 1\n", "{number}\t{word}\t{tag}\t-\t-"),
        ("", "{number}\t{word}\t_\t_\t{pos}\t_\t0\troot\t_\t_"),
    ],
)
def test_conll_columns_give_sentences(read, top, line, form):
    blocks = [
        "\n".join(
            line.format(number=number, word=word, pos=pos, tag=tag)
            for number, (word, pos, tag) in enumerate(sentence, 1)
        )
        for sentence in SENTENCES
    ]
    assert [own.text for own in read(top + "\n\n".join(blocks), form)] == TEXTS


def test_conllu_without_texts_is_written_out(read):
    words = [("1-2", "Don't", "_"), ("1", "Do", "_"), ("2", "n't", "_"), ("3", "go", "SpaceAfter=No")]
    words += [("3.1", "go", "_"), ("4", ".", "_")]
    content = "".join("\t".join([number, word, *"_" * 7, last]) + "\n" for number, word, last in words)
    assert list(read(content, "conllu")) == [Example(text="Don't go.")]


def test_mistakes_in_conll(read):
    with pytest.raises(JaxplainError, match="line 6: 1 field, but the first word has 2"):
        read("Ada B-PER\nleft O\n. O\n\nBo B-PER\nworks\n. O\n", "txt")
    with pytest.raises(JaxplainError, match="a word and its tag in each row"):
        read("Sentence #,Word,Tag\nSentence: 1,Ada,B-PER\n,left,O\n,.,O\n", "csv")


@pytest.mark.parametrize("lines", [["I left", "I stayed", "", "I went"], ["Plan B", "Vitamin B", "Act I"]])
def test_short_lines_are_not_taken_for_conll(read, lines):
    assert [own.text for own in read("\n".join(lines), "txt")] == list(filter(None, lines))


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["words", "tokens"])
def test_lists_of_words_give_sentences(read, name, form, rows):
    records = [
        {name: [word for word, *_ in own], "ner_tags": [tag for *_, tag in own]} for own in SENTENCES[:rows]
    ]
    assert list(read(records, form)) == [Example(text=text) for text in TEXTS[:rows]]


def test_a_text_that_spells_a_list_stays_as_written(read):
    assert [own.text for own in read([{"text": "['a', 'b']"}] * 2)] == ["['a', 'b']"] * 2


def test_an_oversized_pair_file_is_refused(tmp_path):
    (path := tmp_path / "report.txt").write_text("Ann wrote the report, and Bo signed it.\n" * 300_000)
    with pytest.raises(JaxplainError, match="more than 10,000,000 characters"):
        read_text(str(path), None)
