import re

import pytest

import jaxplain as jx
from docs.update import filled, pages


@pytest.mark.parametrize("path", pages(), ids=lambda path: path.name)
def test_tables_are_current_and_links_and_names_exist(path):
    page = path.read_text(encoding="utf-8")
    assert filled(page) == page, "Run: python -m docs.update"
    assert all((path.parent / target).exists() for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page))
    assert set(re.findall(r"\bjx\.([a-z_]+|[A-Z][a-z]\w+)", page)) <= set(jx.__all__)


def test_every_public_name_is_documented():
    text = "".join(path.read_text(encoding="utf-8") for path in pages())
    code = " ".join(re.findall(r"```.*?```|`.*?`", text, re.DOTALL))
    manual = set(re.findall(r"\w+", code))
    assert [name for name in jx.__all__ if name not in manual] == []
