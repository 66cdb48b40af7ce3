import json
from functools import partial
from pathlib import Path

import pytest

import jaxplain as jx
from tests.generation.writing import ASKED, CONTEXT, QUESTION, RESPONSE, SENTENCES, TEMPLATE, writer
from tests.support import error


@pytest.fixture
def writing(jaxplain):
    rows = [{"question": own, "context": CONTEXT, "response": RESPONSE} for own in (QUESTION, "who")]
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return partial(jaxplain, family="llama", model="lm")


def test_each_statement_is_shown_with_its_citations_or_as_having_none(writing, monkeypatch):
    supports = [own.support for own in writer().explain(QUESTION, **ASKED)[0].outputs]
    monkeypatch.setattr("jaxplain.tasks.generation.pipeline.LEAST_SUPPORT", sum(supports) / 2)
    Path("report.txt").write_text(CONTEXT, encoding="utf-8-sig")
    output, _ = writing(
        "explain", QUESTION, "--pair-file", "report.txt", "--response", RESPONSE, "--template", TEMPLATE
    )
    uncited, cited = sorted(writer().explain(QUESTION, **ASKED)[0].outputs, key=lambda own: own.support)
    assert f"{uncited.text} [no source]" in output and f"{cited.text} [1]" in output
    assert f"[1] 0: {SENTENCES[cited.source_scores['mask_gradient'].argmax()]}" in output


def test_a_malformed_row_of_a_log_is_named_and_the_others_are_kept(writing):
    good = {"user_input": QUESTION, "retrieved_contexts": SENTENCES, "response": RESPONSE}
    good["retrieved_context_ids"] = ["a", "b", 3]
    changes = [
        {},
        {"retrieved_contexts": [{"id": 1}]},
        {"response": {"a": 1}},
        {"user_input": "\ud83d"},
        {},
        {},
    ]
    lines = [json.dumps({"id": f"r{row}", **good, **own}) for row, own in enumerate(changes)]
    Path("log.jsonl").write_text("\n".join([*lines[:4], lines[4][:30], "", lines[5]]))
    _, errors = writing("explain", "-i", "log.jsonl", "--template", TEMPLATE, "-o", "out.jsonl", status=1)
    for fault in (
        "2: 'retrieved_contexts' holds",
        "3: 'response' holds",
        "4: 'user_input' holds",
        "5: not valid JSON",
    ):
        assert f"Error: log.jsonl, line {fault}" in errors
    results = jx.load_results("out.jsonl")
    assert [own.id for own in results] == ["r0", "r1", "r2", "r3", None, "r5"]
    assert [bool(own.scores) for own in results] == [not own.skipped for own in results] == [1, 0, 0, 0, 0, 1]
    assert [own.id for own in results[-1].documents] == ["a", "b", 3]
    assert "line 5" in writing("evaluate", "-i", "log.jsonl", status=1)[1]


@pytest.mark.slow
def test_a_file_trains_at2_and_is_explained_and_evaluated(writing):
    read = "-i", "in.jsonl", "--template", TEMPLATE
    writing("at2", *read, "-o", "at2.json")
    writing("explain", *read, "--method", "at2:head_weights=at2.json", "-o", "out.parquet")
    first, _ = jx.load_results("out.parquet")
    (expected,) = writer().explain(QUESTION, "at2:head_weights=at2.json", **ASKED)
    assert first.response == RESPONSE and error(*first.scores.values(), *expected.scores.values()) < 1e-5
    writing("evaluate", *read, "-o", "report.json")
    results = jx.load_results("report.json").results
    assert results["mask_gradient"]["top_k_drop"]["n"] == results["random"]["top_k_drop"]["n"] == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--pair-file", "absent.txt"), "absent.txt"),
        (("--against", "dull"), "--target"),
        (("--response", "a", "--response", "b"), "1 texts and 2 responses"),
        (("--pair", "a", "--template", "{text}"), "{pair}"),
    ],
)
def test_bad_flags(writing, flags, message):
    assert message in writing("explain", QUESTION, *flags, status=1)[1]
