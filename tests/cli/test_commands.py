import errno
import json
import subprocess
import sys
import threading
from functools import wraps
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import jaxplain as jx
from jaxplain.cli import explaining
from tests.cli.running import finish, start, write_corpus
from tests.embedders import embedder_folder
from tests.families import checkpoint, explainer, tokenizer

SAMPLES = Path(__file__).parents[1] / "samples"


def test_a_typed_text_gets_a_heat_map(jaxplain, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    output, errors = jaxplain(
        "explain", "A [bold] film\x1b[2J", "--method", "gradsam", "--method", "attcat", "-q"
    )
    assert "48;" in output and "attcat" in output and "\x1b[2J" not in output and not errors


def test_every_row_keeps_its_object(jaxplain):
    Path("in.csv").write_text("label,text\ngood,a fine film\nbad,\nbad,NA\n")
    output, errors = jaxplain("explain", "-i", "in.csv", "-o", "out.jsonl", "--target", "good")
    rows = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(r["format"], r["row"], r["gold"], r["target"], bool(r["skipped"])) for r in rows] == [
        (3, 0, "good", 2, False), (3, 1, "bad", None, True), (3, 2, "bad", 2, False)
    ]  # fmt: skip
    assert not output and "3 rows" in errors
    assert "a fine film" in jaxplain("show", "out.jsonl")[0]
    jaxplain("show", "out.jsonl", "-o", "out.parquet")
    assert jx.load_results("out.parquet")[2].text == "NA"


def test_the_methods_do_not_depend_on_the_output(jaxplain):
    output, _ = jaxplain("explain", "a film")
    assert "gradsam (logit)" in output and "mask_gradient" not in output
    jaxplain("explain", "a film", "-o", "out.jsonl")
    assert list(jx.load_results("out.jsonl")[0].scores) == ["gradsam"]


def test_wrong_predictions_and_the_word_table(jaxplain):
    Path("in.csv").write_text("label,text\ngood,a film\nbad,a film\nplain,a film\n")
    jaxplain("explain", "-i", "in.csv", "-o", "all.jsonl")
    jaxplain("explain", "-i", "in.csv", "-o", "wrong.jsonl", "--wrong")
    expected = jx.load_results("all.jsonl").wrong()
    assert len(expected) == 2 and [own.row for own in jx.load_results("wrong.jsonl")] == [
        own.row for own in expected
    ]
    (row,) = expected.top_words(count=1)
    table = jaxplain("show", "all.jsonl", "--wrong", "--top-words", 1)[0]
    assert table.split()[-4:] == [row.label, row.word, "2", f"{row.weight:.2f}"]


def test_a_report_against_one_method_with_booktabs(jaxplain):
    Path("in.csv").write_text("text\na film\nthe plot\n")
    output, _ = jaxplain("evaluate", "-i", "in.csv", "--compare-to", "random", "-o", "out.tex", "--booktabs")
    assert "cannot be told from random" in output and r"\toprule" in Path("out.tex").read_text()


def test_doubtful_labels_stop_an_evaluation_and_only_warn_an_explanation(jaxplain):
    Path("in.csv").write_text("text,label\na film,1\nthe plot,2\ngood,3\n")
    assert "without gold labels" in jaxplain("explain", "-i", "in.csv")[1]
    arguments = ["evaluate", "-i", "in.csv", "--metric", "keep_top_k_f1", "--limit", 2, "-o", "out.json"]
    assert "--label-map" in jaxplain(*arguments, status=1)[1]
    assert "keep_top_k_f1" in jaxplain(*arguments, "--label-map", "1=bad,2=plain,3=2")[0]
    saved = json.loads(Path("out.json").read_text())
    assert saved["results"]["random"]["keep_top_k_f1"]["n"] == 2
    assert (saved["run"]["input"], saved["run"]["label_map"]) == ("in.csv", {"1": "0", "2": "1", "3": "2"})


def test_the_first_rows_are_read_as_the_whole_file_shows(jaxplain):
    Path("in.csv").write_text("text,label\na film,1\ngood,0\n")
    assert "n = 1" in jaxplain("evaluate", "-i", "in.csv", "--metric", "accuracy_drop", "--limit", 1)[0]


def test_questions_typed_and_from_squad(jaxplain):
    answers = [{"text": "paris", "answer_start": 13}]
    paragraph = {
        "context": "ann lives in paris",
        "qas": [{"id": "1", "question": "where", "answers": answers}],
    }
    Path("squad.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    assert 'gold: "paris"' in jaxplain("explain", "-i", "squad.json", model="qa")[0]
    assert "100.000" in jaxplain("evaluate", "-i", "squad.json", model="qa")[0]
    assert (
        "ann lives"
        in jaxplain("explain", "where", "--pair", "ann lives in paris", "--target", "3,4", model="qa")[0]
    )
    assert "needs contexts" in jaxplain("explain", "where", model="qa", status=1)[1]


def test_a_squad_file_trains_a_reader(jaxplain, monkeypatch):
    question = {"id": "1", "question": "where", "answers": [{"text": "paris", "answer_start": 13}]}
    paragraph = {"context": "ann lives in paris", "qas": [question]}
    Path("squad.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    given = {}
    recording = wraps(jx.finetune)(lambda _, **named: given.update(named))
    monkeypatch.setattr("jaxplain.cli.training.finetune", recording)
    jaxplain("finetune", "-i", "squad.json", "-o", "model", "--overwrite", model="lm")
    assert (given["pairs"], given["answers"]) == (["ann lives in paris"], [((13, 18),)])
    assert given["overwrite"]


def test_a_local_data_set(jaxplain):
    import datasets

    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["good", "bad"])
    )
    rows = datasets.Dataset.from_dict({"text": ["a film", "dull"], "label": [0, 1]}, features)
    datasets.DatasetDict(train=rows.select([0]), test=rows).save_to_disk("reviews")
    jaxplain("explain", "-i", "reviews", "--split", "test", "-o", "out.jsonl")
    assert [result.gold for result in jx.load_results("out.jsonl")] == ["good", "bad"]
    assert len(jx.Explainer(checkpoint()).explain(rows["text"])) == 2


def test_pytorch_is_hidden_only_while_the_model_loads(jaxplain, monkeypatch):
    seen, loaded = [], explainer()
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setattr(explaining, "Explainer", lambda *_, **__: seen.append(sys.modules["torch"]) or loaded)
    jaxplain("explain", "a film")
    assert seen == [None] and "torch" not in sys.modules


def test_heads_feed_mask_lrp(jaxplain):
    assert (
        "P"
        in jaxplain("heads", "-i", SAMPLES / "parses.conllu", "-o", "mask.json", "--xi-pos", 0)[
            0
        ].splitlines()[1]
    )
    output, errors = jaxplain("explain", "a film", "--method", "mask_lrp:head_mask=mask.json")
    assert "mask_lrp" in output and not errors


def test_methods_lists_the_registries(jaxplain):
    assert all(name in jaxplain("methods")[0] for name in ("gradsam", "beam_search", "aopc", "token_overlap"))
    assert "gauss_legendre, left" in jaxplain("methods", "integrated_gradients")[0]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["explain"], 1, "either texts or --input"),
        (["explain", "a", "--wrong"], 1, "needs gold labels"),
        (["explain", *["a"] * 21, "-o", "out.png"], 1, "1 to 20 texts"),
        (["explain", "a", "--colour"], 2, "No such option"),
        (["explain", "a", "--dtype", "half"], 2, "bfloat16"),
        (["explain", "a", "--method", "grad"], 1, "Choose from"),
        (["explain", "a", "-o", "out.doc"], 1, ".jsonl"),
        (["explain", "a", "-o", "missing/out.jsonl", "-m", "./nothing"], 1, "Cannot write"),
        (["explain", "a", "-m", "./nothing"], 1, "no folder"),
        (["explain", "a", "--resume"], 1, "--output"),
        (["explain", "a", "--hosts", 2], 1, "go together"),
        (["explain", "in.csv"], 1, "put --input before it"),
        (["explain", "-i", "missing.csv"], 1, "missing.csv"),
        (["explain", "-i", "in.csv", "-o", "in.csv"], 1, "also the input"),
        (["explain", "a", "--pair-file", "in.csv", "-o", "in.csv"], 1, "also the input"),
        (["evaluate", "-i", "in.csv", "--metric", "accuracy_drop", "-o", "a.png"], 1, "has a curve"),
        (
            ["evaluate", "-q", "-i", "in.csv", "--metric", "accuracy_drop", "--label-map", "x"],
            1,
            "GOLD=CLASS",
        ),
        (["finetune", "-q", "-i", "in.csv", "-o", "in.csv/model"], 1, "Cannot write"),
        (["heads", "-i", "missing.conllu", "-o", "mask.json"], 1, "Cannot read"),
        (
            ["heads", "-i", SAMPLES / "parses.conllu", "-o", "m.json", "--thresholds", "obj=43"],
            1,
            "is 43. Give",
        ),
        (["explain", "a", "--chunk-size", 10**20], 1, "limit of 10,000,000"),
        (["show", "gs://bucket/out.jsonl"], 1, "only writes"),
        (["show", "in.csv"], 1, ".parquet"),
    ],
)
def test_a_mistake_gets_one_line(jaxplain, arguments, status, message):
    Path("in.csv").write_text("text,label\na film,bad\nthe plot,good\n")
    output, errors = jaxplain(*arguments, status=status)
    assert not output and errors.count("\n") == 1 and message in errors


def test_a_full_disk_leaves_the_old_output(jaxplain, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.jsonl").write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    assert "No space left" in jaxplain("explain", "a", "-o", "out.jsonl", status=1)[1]
    assert Path("out.jsonl").read_text() == "earlier"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "message"),
    [("GatedRepo", "is gated"), ("RepoNotFound", "neither a folder nor"), (None, "Cannot download")],
)
def test_the_hubs_refusals(code, message, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(403 if code == "GatedRepo" else 404)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": "0" if code else "1",
        }
        settings |= {
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        errors = finish(start("explain", "a", "-m", "some/model", **settings), 1)[1]
        server.shutdown()
    assert errors.count("\n") == 1 and message in errors


def test_help_and_show_import_no_jax():
    program = "import sys, jaxplain.cli.app, jaxplain.cli.showing, jaxplain.results.explanations"
    program += "; print({'jax', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.slow
def test_a_terminal_that_lacks_a_character_gets_an_escape():
    assert "\\u2211" in finish(start("explain", "∑ film", "-m", checkpoint(), PYTHONIOENCODING="cp1252"))[0]


@pytest.mark.slow
def test_methods_are_listed_in_any_encoding():
    assert "gradsam" in finish(start("methods", PYTHONIOENCODING="cp1252"))[0]


def test_the_output_may_be_a_url(jaxplain, tmp_path):
    (tmp_path / "bucket").mkdir()
    jaxplain("explain", "a film", "-o", f"file://{tmp_path}/bucket/out.jsonl")
    assert [path.name for path in tmp_path.rglob("*")] == ["bucket", "out.jsonl"]
    assert jx.load_results("bucket/out.jsonl")[0].text == "a film"


@pytest.mark.slow
def test_a_closed_pipe_ends_quietly(tmp_path):
    process = start("explain", "-q", "-m", checkpoint(), "-i", write_corpus(tmp_path / "in.tsv", 3000))
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(120) == 141 and not process.stderr.read()


@pytest.mark.slow
def test_one_text_with_many_pairs_and_its_top_pairs_of_words(jaxplain):
    asked = "the film", "--pair", "a plot", "--pair", "bad", "--method", "bilrp", "-m", embedder_folder()
    jaxplain("explain", *asked, "-o", "out.jsonl")
    first, second = jx.load_results("out.jsonl")
    word = ["the", "film"][abs(second.interactions["bilrp"]).argmax()]
    shown = jaxplain("show", "out.jsonl")[0]
    assert f"similarity ({first.probability:.3f})" in shown and f"top pairs: {word} ~ bad" in shown


@pytest.mark.slow
def test_candidates(jaxplain):
    jx.save_model(jx.load_model(checkpoint(), label_names=["no", "maybe", "entailment"]), "nli", tokenizer())
    asked = "the film", "-m", "nli", "--candidate", "good", "--candidate", "bad", "--template", "it is {}"
    (expected,) = jx.Explainer("nli").predict("the film", candidates=["good", "bad"], template="it is {}")
    assert f"{expected.label} ({expected.probability:.3f})" in jaxplain("explain", *asked)[0]


@pytest.mark.slow
def test_patch_prints_the_strongest_heads_and_saves_them(jaxplain, tmp_path):
    path = tmp_path / "circuit.json"
    output, _ = jaxplain(
        "patch",
        "the film is good",
        "--against",
        "the plot is dull",
        "--top",
        "3",
        "-o",
        path,
        "-m",
        checkpoint(),
    )
    found = explainer(progress=False).effects("the film is good", "the plot is dull")
    assert [line.split()[1] for line in output.splitlines()[1:4]] == [name for name, _ in found.top(3)]
    assert "faithfulness" in output and (jx.load_circuit(path).effects != 0).sum() == 3
