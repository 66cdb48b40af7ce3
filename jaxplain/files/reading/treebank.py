"""Sentences and their dependency parses, from CoNLL-U."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from jaxplain.errors import JaxplainError
from jaxplain.files.reading.source import Source
from jaxplain.files.reading.table import Row, Table, fault
from jaxplain.records import Parse


def is_treebank(path: str | Path) -> bool:
    return Path(path).name.lower().removesuffix(".gz").endswith((".conllu", ".conll"))


def read_sentences(source: Source) -> Table:
    """The texts alone."""

    def rows() -> Iterator[Row]:
        text = None
        for number, line in enumerate(source.lines(), 1):
            if comment := re.match(r"#\s*text\s*= ?(.*)", line):
                text = comment[1]
            elif line.startswith("1\t"):
                if text is None:
                    raise fault(source.name, "line", number, "the sentence has no '# text =' line. Add one.")
                yield number, [text]
                text = None

    return Table(names=["text"], rows=rows, unit="line", notes=["CoNLL-U", source.encoding])


def read_parses(path: str | Path, encoding: str | None = None) -> Iterator[Parse]:
    """Multiword tokens and empty nodes are no words of the tree, and are passed over."""
    import conllu  # late, so that everything else runs without it

    source = Source(None if str(path) == "-" else Path(path).expanduser(), encoding)
    blocks = (lines for blank, lines in groupby(source.lines(), lambda line: not line.strip()) if not blank)
    for number, block in enumerate(map("".join, blocks), 1):
        try:
            if words := [word for word in conllu.parse(block)[0] if isinstance(word["id"], int)]:
                yield Parse(
                    [word["form"] for word in words],
                    [word["head"] - 1 for word in words],
                    [word["deprel"] for word in words],
                )
        except (conllu.exceptions.ParseException, KeyError, TypeError) as error:
            raise JaxplainError(
                f"{source.name} is not parsed CoNLL-U, at sentence {number}. "
                "Give ten columns a word, with HEAD and DEPREL filled in."
            ) from error
