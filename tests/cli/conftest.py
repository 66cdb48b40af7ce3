import sys

import pytest

from jaxplain.cli import backend
from jaxplain.cli.app import main
from tests.families import checkpoint


@pytest.fixture
def jaxplain(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder, and gives its output and its errors."""
    monkeypatch.setattr(backend, "start", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments, status=0, model="classifier", family="bert"):
        chosen = (
            ["-m", checkpoint(family, model)]
            if arguments[0] in ("explain", "evaluate", "heads", "finetune", "at2")
            else []
        )
        monkeypatch.setattr(sys, "argv", ["jaxplain", arguments[0], *map(str, [*chosen, *arguments[1:]])])
        try:
            main()
            found = 0
        except SystemExit as stopped:
            found = stopped.code
        output, errors = capsys.readouterr()
        assert found == status, errors
        return output, errors

    return run
