"""What a column's name and first values show: whether it holds text, and how its cells are read."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from operator import itemgetter
from statistics import mean
from typing import Any, Literal

from jaxplain.inputs.tables import cells, chats, clues
from jaxplain.inputs.tables.table import RowError, Unreadable, quote

Shape = Literal[
    "plain", "chat", "words", "passages", "other"
]  # "other" is lists or objects that make no text
Reader = Callable[[Sequence[Any]], Any]  # of a row
_LONGEST_WORD = 5  # by `word_count`, which takes two Chinese characters for a word
_MOST_INNER = 50


class Column:
    def __init__(self, at: int, heading: str, values: list[Any]) -> None:
        self.at, self.heading, self.values = at, heading, values
        self.name = clues.fold(heading)
        self.title = quote(heading) if heading else f"column {at + 1}"
        self.shape = _shape(self.name, values)

    def reader(self, job: str) -> Reader:
        if job in ("answers", "rationales"):
            return itemgetter(self.at)
        of_chat = {"text": chats.read_chat, "response": chats.read_reply}.get(job, cells.as_text)
        by_shape = {"chat": of_chat, "words": cells.joined_words, "passages": cells.joined_passages}
        convert = cells.as_label if job == "label" else by_shape.get(self.shape, cells.as_text)
        flag = "--text-column" if job == "title" else f"--{job}-column"
        return self.through(lambda value: convert(value, flag))

    def through(self, convert: Callable[[Any], Any]) -> Reader:
        """With the column's name in any fault."""
        at, title = self.at, self.title

        def read(row: Sequence[Any]) -> Any:
            try:
                return convert(row[at])
            except RowError as error:
                raise RowError(f"{title} {error}") from None

        return read

    @cached_property
    def strings(self) -> list[str]:
        """The filled cells; of lists and objects, the strings inside."""
        values = [value for value in self.values if not isinstance(value, Unreadable | None)]
        if self.shape != "plain":
            values = [own for value in values for own in _strings_in(_spelled_list(value) or value)]
        return list(filter(None, (str(value).strip() for value in values)))

    @property
    def is_flat(self) -> bool:
        return not any(isinstance(value, dict | list | tuple) for value in self.values)

    @cached_property
    def is_prose(self) -> bool:
        if self.shape == "other":
            return any(map(clues.is_sentence, self.strings))
        return self.shape == "chat" or (self._has_phrases and not clues.are_classes(self.strings))

    @property
    def holds_text(self) -> bool:
        """Whether a user would miss it. Under a telling name, less than prose will do."""
        if self.name in clues.ID_NAMES:
            return False
        if self.name in clues.SETTING_NAMES and self.shape != "plain":
            return bool(self.strings)
        if self.name in clues.CONTEXT_NAMES | clues.QUESTION_NAMES and not clues.are_classes(self.strings):
            return any(map(clues.word_count, self.strings))
        is_named = self.name in clues.LOOSE_TEXT_NAMES | clues.SETTING_NAMES | clues.CONTEXT_NAMES
        return self.is_prose or (is_named and self._has_phrases)

    @property
    def _has_phrases(self) -> bool:
        return bool(self.strings) and mean(map(clues.word_count, self.strings)) > 1.3


def _shape(name: str, values: Sequence[Any]) -> Shape:
    """Under a name such as `text`, a string is never taken for the list that it spells."""
    # A few odd cells are faults of their rows, and do not decide what the column is.
    usual = [value for value in values if not _is_odd(name, value)]
    if sum(value not in (None, "") for value in usual) >= len(values) - len(usual):
        values = usual
    if any(isinstance(value, dict | tuple) for value in values):
        return "other"
    if lists := [value for value in values if isinstance(value, list)]:
        return _shape_of_lists(name, lists)
    filled = [value for value in values if value not in (None, "")]
    if name in clues.CONTEXT_NAMES and not filled:
        return "passages"  # later rows may have some
    spelled = [] if name in clues.TEXT_NAMES else list(filter(None, map(_spelled_list, filled)))
    if spelled and (name in clues.CONTEXT_NAMES or 2 * sum(map(cells.starts_as_list, filled)) > len(filled)):
        shape = _shape_of_lists(name, spelled)
        return "plain" if shape == "other" else shape
    is_list_name = name in clues.CONTEXT_NAMES - {"context"} or name in clues.WORD_NAMES
    return _shape_of_lists(name, []) if is_list_name and any(map(cells.starts_as_list, filled)) else "plain"


def _is_odd(name: str, value: Any) -> bool:
    return isinstance(value, dict | tuple) or (
        isinstance(value, list) and _shape_of_lists(name, [value]) == "other"
    )


def _shape_of_lists(name: str, lists: Sequence[list[Any]]) -> Shape:
    if any(map(chats.is_chat, lists)):
        return "chat"
    items = [item for own in lists for item in own[:_MOST_INNER] if item is not None]
    if not all(map(cells.is_passage, items)):
        return "other"
    if name in clues.WORD_NAMES or (name not in clues.CONTEXT_NAMES and all(map(_is_word, items))):
        return "words"
    return "passages"


def _is_word(item: Any) -> bool:
    return isinstance(item, str) and len(item.split()) <= 1 and clues.word_count(item) <= _LONGEST_WORD


def _spelled_list(value: Any) -> list[Any] | None:
    try:
        return found if isinstance(found := cells.unpacked(value), list) else None
    except RowError:
        return None


def _strings_in(value: Any, depth: int = 3) -> list[str]:
    if not (isinstance(value, dict | list) and depth):
        return [value] if isinstance(value, str) else []
    parts = islice(value.values() if isinstance(value, dict) else value, _MOST_INNER)
    return [own for part in parts for own in _strings_in(part, depth - 1)][:_MOST_INNER]
