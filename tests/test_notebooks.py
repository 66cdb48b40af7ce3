"""The notebooks run from top to bottom, on tiny models and data."""

from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.families import checkpoint, sentences
from tests.support import exhaustive

pytestmark = pytest.mark.slow
NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
LEFT_OUT_OF_CI = ("comparing_methods", "own_model")  # for their time
MODELS = {"question_answering": ("bert", "qa"), "wrong_answer": ("llama", "lm")}


@pytest.mark.parametrize(
    "path",
    [exhaustive(own) if own.stem in LEFT_OUT_OF_CI else own for own in NOTEBOOKS if own.stem != "circuit"],
    ids=lambda own: own.stem,
)
def test_runs(path, tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    for split in ("train", "validation"):
        (data / f"{split}.csv").write_text(
            "sentence,label\n" + "".join(f"{t},{i % 2}\n" for i, t in enumerate(sentences(8)))
        )
    small = {
        "MODEL": checkpoint(*MODELS.get(path.stem, ("bert", "classifier"))),
        "BASE": checkpoint("bert", "lm"),
        "DATASET": data,
        "TREEBANK": Path(__file__).parent / "samples" / "parses.conllu",
        "QUESTION": "who is bad",
        "ANSWER": "the plot",
        "CONTEXT": "the film is good\n\nthe plot is bad",
    }
    notebook = nbformat.read(path, 4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += "".join(f"\n{name} = {str(value)!r}" for name, value in small.items())
    for name, value in {
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_CACHE": str(tmp_path),
    }.items():
        monkeypatch.setenv(name, value)
    nbclient.execute(notebook, cwd=str(tmp_path))
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("text/html" in data for data in shown)
    assert any("image/png" in data for data in shown) == any(
        "plot_" in cell.source for cell in notebook.cells
    )


@pytest.mark.hub
@pytest.mark.exhaustive
def test_the_circuit_is_found_in_gpt2(tmp_path):
    notebook = nbformat.read(NOTEBOOKS[0].with_stem("circuit"), 4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    learnt = notebook.cells[-1].outputs[-1].data["text/plain"]
    assert "'9.9'" in learnt and learnt.count(",") < 40
