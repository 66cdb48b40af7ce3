"""The benchmarks run, and their peers agree with jaxplain. Nothing here is timed."""

import json

import pytest

from bench import speed, throughput
from bench.synthetic import write_random_bert
from tests.support import exhaustive

pytestmark = pytest.mark.peer


@pytest.mark.parametrize(
    "job",
    [
        "gradsam",
        "integrated_gradients",
        "one_sentence",
        *map(exhaustive, ("long_gpt2", "evaluation", "penalty")),
    ],
)
def test_a_job_agrees_with_its_peer(job, tmp_path, monkeypatch):
    pytest.importorskip("captum")
    monkeypatch.setattr(throughput, "peak_gigabytes", lambda *_: 0.0)
    model = write_random_bert(tmp_path, width=16, layers=2, heads=2)
    speed.main(
        [
            job,
            "--model",
            str(model),
            "--texts",
            "1" if job == "long_gpt2" else "10",
            "--no-compile",
            "--rounds",
            "1",
            "--output",
            str(tmp_path / "speed.json"),
        ]
    )
    result = json.loads((tmp_path / "speed.json").read_text())[job]
    errors = [
        value
        for key, value in result.get("float32", result).items()
        if key.startswith(("error", "difference"))
    ]
    assert errors and max(errors) < 1e-3
