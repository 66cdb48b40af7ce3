"""Dependency parses, from CoNLL-U or from spaCy."""

import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path

import conllu

from jaxplain.errors import JaxplainError, import_extra
from jaxplain.records import Parse


def is_treebank(path: str | Path) -> bool:
    return Path(path).name.lower().removesuffix(".gz").endswith((".conllu", ".conll"))


def read_conllu(path: str | Path) -> Iterator[Parse]:
    """Multiword tokens and empty nodes are no words of the tree, and are passed over."""
    path, number = Path(path).expanduser(), 0
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for number, sentence in enumerate(conllu.parse_incr(file), 1):  # noqa: B007
                words = [word for word in sentence if isinstance(word["id"], int)]
                yield Parse(
                    [word["form"] for word in words],
                    [word["head"] - 1 for word in words],
                    [word["deprel"] for word in words],
                )
    except (OSError, EOFError) as error:
        raise JaxplainError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. Check the path."
        ) from error
    except (conllu.exceptions.ParseException, KeyError, TypeError, UnicodeError) as error:
        raise JaxplainError(
            f"{path} is not parsed CoNLL-U, at or just after sentence {max(number, 1)}. "
            "Give UTF-8 with ten columns a word, HEAD and DEPREL filled in."
        ) from error


def parse_with_spacy(texts: Iterable[str], pipeline: str) -> Iterator[Parse]:
    spacy = import_extra("spacy", "spacy", "Parsing raw text")
    try:
        parser = spacy.load(pipeline)
    except OSError as error:
        raise JaxplainError(f"spaCy has no {pipeline}. Run: python -m spacy download {pipeline}") from error
    if "parser" not in parser.pipe_names:
        raise JaxplainError(f"spaCy's {pipeline} has no dependency parser. Choose one that has.")
    for document in parser.pipe(" ".join(text.split()) for text in texts):
        yield Parse(
            [word.text for word in document],
            [-1 if word.head.i == word.i else word.head.i for word in document],
            [word.dep_ for word in document],
        )
