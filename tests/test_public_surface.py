"""Every public name, argument and flag is a promise, so none may come, go or change unnoticed."""

import dataclasses
import inspect
import re
from pathlib import Path

import typer.main

import jaxplain as jx
from bench.report.update import pages
from jaxplain.cli.app import app

RECORDED = Path(__file__).parent / "samples" / "public_surface.txt"
OPAQUE = (jx.Transformer, jx.LMHead, jx.JaxplainError, jx.JaxplainWarning)


def signature(name, function):
    found = inspect.signature(function)
    bare = [own.replace(annotation=own.empty) for own in found.parameters.values() if own.name[0] != "_"]
    return f"{name}{found.replace(parameters=bare, return_annotation=found.empty)}"


def members(name, kind):
    yield signature(name, kind)
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for member in sorted({key for key in vars(kind) if key[0] != "_"} - fields):
        value = getattr(kind, member)
        yield signature(f"{name}.{member}", value) if callable(value) else f"{name}.{member}"


def surface():
    for name in sorted(jx.__all__):
        value = getattr(jx, name)
        if value in OPAQUE:
            yield name
        else:
            yield from members(name, value) if inspect.isclass(value) else [signature(name, value)]
    for name, command in typer.main.get_command(app).commands.items():
        flags = sorted(flag for own in command.params for flag in (*own.opts, *own.secondary_opts))
        yield " ".join(["jaxplain", name, *flags])


def test_the_public_surface_is_the_recorded_one():
    """Record an addition by hand. What is recorded must keep working."""
    assert list(surface()) == RECORDED.read_text(encoding="utf-8").splitlines()


def test_the_manual_shows_every_recorded_member():
    manual = "".join(path.read_text(encoding="utf-8") for path in pages())
    recorded = re.findall(r"^\w+\.(\w+)", RECORDED.read_text(encoding="utf-8"), re.MULTILINE)
    assert "explain" in recorded
    assert [name for name in recorded if not re.search(rf"[.`]{name}[(`,)]", manual)] == []
