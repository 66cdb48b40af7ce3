"""Each paper's script, from end to end on tiny models and made-up files."""

import ast
import gzip
import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from bench.papers import data, tables
from tests.families import checkpoint, sentences

TEXTS = [
    f"{first} {second}"
    for first, second in zip(sentences(16, 6), ["a film is not a good plot"] * 16, strict=True)
]
LONGER = [f"{text} {text} and the cast was bad" for text in TEXTS]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def squad(titles):
    def paragraph(title, question):
        answer = {"text": "paris", "answer_start": 13}
        return {
            "context": f"ann lives in paris {title}",
            "qas": [{"question": question, "answers": [answer]}],
        }

    articles = [
        {"title": title, "paragraphs": [paragraph(title, own) for own in sentences(4, 3)]} for title in titles
    ]
    return json.dumps({"data": articles})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for name, classes in (("sst2", 2), ("sst5", 5)):
        for file in data.DATA_SETS[name].files:
            rows = (f"{text}\t{row % classes}\n" for row, text in enumerate(LONGER))
            write(root / file, "sentence\tlabel\n" + "".join(rows))
    for file in data.DATA_SETS["tweets"].files:
        write(root / file, "\n".join(LONGER))
        write(root / f"{file.rpartition('_')[0]}_labels.txt", "\n".join(str(row % 3) for row in range(16)))
    write(
        root / "ag_news/test.csv.gz", "".join(f'"{1 + row % 4}","A title","one\\two"\n' for row in range(8))
    )
    write(root / data.SQUAD["squad_v1"][0], squad(["a", "bad", "cast"]))
    write(root / data.SQUAD["squad_v2"][0], squad(["bad", "cast", "dull"]))
    parses = (Path(__file__).parent / "samples/parses.conllu").read_text()
    write(root / "ud_english_ewt/en_ewt-ud-dev.conllu.gz", parses)
    return root


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


def script(paper, sets, folder, work, output, *more):
    flags = [
        "--data",
        folder,
        "--work",
        work,
        "--output",
        output,
        "--train",
        "--base",
        checkpoint("bert", "lm"),
    ]
    flags += [f"--checkpoint={kind}={checkpoint('bert', 'qa')}" for kind in ("distilbert", "roberta")]
    import_module(f"bench.papers.{paper}").main([*sets, *map(str, flags), "--dtype", "float32", *more])
    return json.loads((output / f"{paper}.json").read_text())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxplain.JaxplainWarning")
@pytest.mark.parametrize(
    ("paper", "sets", "steps"),
    [
        ("gradsam", ["sst2"], ["sst2", "sst2/examples"]),
        ("attcat", ["sst2"], ["sst2", "sst2/default"]),
        ("mask_lrp", ["sst2"], ["sst2", "sst2/ablations"]),
        ("decoded_grad_cam", ["sst2"], ["sst2", "sst2/layers", "sst2/overlap", "sst2/shared"]),
        ("wu_ong", ["sst5", "tweets"], ["sst5", "sst5/seeds", "tweets/words", "sst5+tweets/correlations"]),
        pytest.param("attcat", ["squad_v1"], ["squad_v1"], marks=pytest.mark.exhaustive),
        pytest.param(
            "mask_lrp", ["squad_v2"], ["squad_v2/gpt2", "squad_v2/roberta"], marks=pytest.mark.exhaustive
        ),
    ],
)
def test_a_script_writes_its_results_and_tables(paper, sets, steps, folder, work, tmp_path):
    saved = script(paper, sets, folder, work, tmp_path)
    assert set(steps) <= set(saved)
    first, page = saved[steps[0]], (tmp_path / f"{paper}.md").read_text()
    assert all(any(own["n"] for own in row.values()) for row in first["results"].values())
    assert all(f"### {step}\n" in page for step in saved) and str(folder) not in page
    for step, by_metric in tables.PUBLISHED[paper].items():
        if step in saved and step != "sst2/layers":  # the tiny model lacks the paper's layers
            results = saved[step]["results"]
            for metric, published in by_metric.items():
                assert all(metric in results.get(method, results.get(f"{method} 1")) for method in published)
    if paper == "gradsam":
        assert script(paper, sets, folder, work, tmp_path) == saved
        with pytest.raises(SystemExit, match="another --output"):
            script(paper, sets, folder, work, tmp_path, "--texts", "4")


def test_files_become_texts_and_class_numbers(folder):
    news = data.classified("ag_news", folder, training=False)
    assert (news["texts"][0], news["labels"][:5]) == ("A title one two", [0, 1, 2, 3, 0])
    assert data.classified("tweets", folder, training=True) == {
        "texts": LONGER,
        "labels": list(np.arange(16) % 3),
    }


def test_no_article_is_both_trained_on_and_evaluated(folder):
    trained, evaluated = (
        {context for name in data.SQUAD for context in data.questions(name, folder, training)["pairs"]}
        for training in (True, False)
    )
    assert len(trained) == len(evaluated) == 2 and not trained & evaluated


def test_the_scripts_import_nothing_private():
    for path in Path(data.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            assert not (isinstance(node, ast.ImportFrom) and node.module.startswith("jaxplain")), path
            assert not (isinstance(node, ast.Attribute) and node.attr == "_pipeline"), path
