"""The manual's examples, page by page, with tiny models in place of the named ones."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from bench.report.update import pages
from jaxplain import load_tokenizer
from jaxplain.cli import backend
from jaxplain.cli.app import main
from jaxplain.cli.options import DEFAULT_MODEL
from jaxplain.methods.scoring.registry import METHODS, all_methods
from jaxplain.metrics.registry import METRICS
from tests.embedders import embedder_folder
from tests.families import checkpoint

SAMPLES = Path(__file__).parent / "samples"
REVIEWS = "text,label\nA fine film.,POSITIVE\nThe plot is dull.,NEGATIVE\n"
FILES = {
    "reviews.csv": REVIEWS,
    "train.tsv": REVIEWS.replace(",", "\t"),
    "dev.tsv": REVIEWS.replace(",", "\t"),
    "report.txt": "Ann wrote it. Bo signed it.",
    "questions.jsonl": '{"question": "Who?", "context": "Ann wrote it. Bo signed it.", "response": "Bo."}\n',
    "logs.jsonl": '{"id": 1, "user_input": "Who?", "retrieved_contexts": ["Ann.", "Bo."], "response": "Bo."}\n',
    "treebank.conllu": (SAMPLES / "parses.conllu").read_text(encoding="utf-8"),
}
# test_fingerprints.py runs this one, on a checkpoint of the release that it is about.
RUN_ELSEWHERE = "def stored("


def stand_ins():
    """By each model's name, its tiny folder and the changes to its config.json."""

    def named(*labels):
        return {"id2label": dict(enumerate(labels))}

    tagger = named("O", "B-PER", "B-LOC") | {"architectures": ["BertForTokenClassification"]}
    return {
        DEFAULT_MODEL: (checkpoint(), named("NEGATIVE", "POSITIVE", "NEUTRAL")),
        "distilbert/distilbert-base-uncased": (checkpoint("bert", "lm"), {}),
        "google-bert/bert-base-uncased": (checkpoint("bert", "lm"), {}),
        "deepset/roberta-base-squad2": (checkpoint("bert", "qa"), {}),
        "dslim/bert-base-NER": (checkpoint(), tagger),
        "cross-encoder/ms-marco-MiniLM-L6-v2": (checkpoint("bert", "one_logit"), {}),
        "cross-encoder/nli-MiniLM2-L6-H768": (checkpoint(), named("contradiction", "entailment", "neutral")),
        "sentence-transformers/all-MiniLM-L6-v2": (embedder_folder(), {}),
        "google-t5/t5-small": (checkpoint("t5", "lm"), {"max_length": 6}),
        "openai-community/gpt2": (checkpoint("gpt2", "lm"), {}),
        "HuggingFaceTB/SmolLM2-135M-Instruct": (checkpoint("llama", "lm"), {"max_position_embeddings": 512}),
    }


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A folder is found before the Hub is asked, so one of a model's name stands in for it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backend, "start", lambda *_: None)
    for name, (folder, changes) in stand_ins().items():
        path = Path(shutil.copytree(folder, name)) / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    names = load_tokenizer(gpt2 := "openai-community/gpt2")
    names.add_tokens([" Mary", " John", " Anna", " Paul", " Tom"])
    names.save_pretrained(gpt2)
    for name, content in FILES.items():
        Path(name).write_text(content, encoding="utf-8")
    known = set(all_methods()) | set(METRICS)
    yield
    for registry in (METHODS, METRICS):
        for name in {"first_block", "top_share"} & set(registry) - known:
            del registry[name]


def examples(path):
    return re.findall(
        r"^```(python|bash)\n(.*?)^```", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def run_command(command, monkeypatch):
    words = shlex.split(command, comments=True)
    if words[0] in ("pip", "pytest"):  # CI does these itself
        return
    assert words[0] == "jaxplain"
    monkeypatch.setattr(sys, "argv", words)
    try:
        main()
    except SystemExit as stopped:
        assert not stopped.code, command


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxplain.JaxplainWarning")
@pytest.mark.parametrize("path", list(filter(examples, pages())), ids=lambda path: path.name)
def test_the_examples_run(path, workplace, monkeypatch):
    names = {}
    for language, code in examples(path):
        if language == "bash":
            for command in re.split(r"\n| && ", code.strip()):
                run_command(command, monkeypatch)
        elif RUN_ELSEWHERE not in code:
            exec(compile(code, path.name, "exec"), names)
