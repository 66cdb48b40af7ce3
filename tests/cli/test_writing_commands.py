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


def test_each_statement_is_shown_with_its_sources(writing):
    Path("report.txt").write_text(CONTEXT, encoding="utf-8-sig")
    output, _ = writing(
        "explain", QUESTION, "--pair-file", "report.txt", "--response", RESPONSE, "--template", TEMPLATE
    )
    (expected,) = writer().explain(QUESTION, **ASKED)
    lines = output.splitlines()
    for statement in expected.outputs:
        place = max(number for number, line in enumerate(lines) if statement.text in line)
        best = statement.source_scores["mask_gradient"].argmax()
        assert lines[place + 1].endswith(f"[{best}] {SENTENCES[best]}")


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
