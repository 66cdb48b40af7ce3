"""Which columns hold the text, its pair, the label, the answers and the response."""

from collections.abc import Collection, Iterable
from itertools import islice
from statistics import mean

from jaxplain.errors import JaxplainError
from jaxplain.files.reading import clues
from jaxplain.files.reading.answers import looks_like_answers
from jaxplain.files.reading.table import SAMPLE_ROWS, Columns, Options, Table

_CLEARLY_LONGER = 3  # an article is, against its title; a premise is not, against its hypothesis
_FEW_ROWS = 8  # too few to expect labels to repeat
_MOST_LISTED = 12


def choose_columns(name: str, table: Table, options: Options) -> Columns:
    return _Chooser(name, table, options).choose()


class _Chooser:
    def __init__(self, name: str, table: Table, options: Options) -> None:
        self.name, self.table, self.options = name, table, options
        self.sample = list(islice((row for _, row in table.rows() if row), SAMPLE_ROWS))
        if not self.sample:
            raise JaxplainError(f"{name} has no rows of data. Give a file with at least one text.")
        self.folded = [clues.fold(column) for column in table.names]
        self.everything = range(len(table.names))
        self.nested = {
            column
            for column in self.everything
            if any(isinstance(row[column], dict | list | tuple) for row in self.sample)
        }
        self.taken: set[int] = set()

    def choose(self) -> Columns:
        options = self.options
        no_pair, no_label = _is_off(options.pair_column), _is_off(options.label_column)
        if no_pair and options.wants_pair:
            raise JaxplainError("This model needs a context for each question. Name it with --pair-column.")
        text = self._given("--text-column", options.text_column)
        pair = None if no_pair else self._given("--pair-column", options.pair_column)
        label = None if no_label else self._given("--label-column", options.label_column)
        response = self._response()

        layout = None if options.wants_pair else self.table.layout
        if layout is not None and text in (None, layout.text) and layout.text not in (pair, label):
            text, pair = layout.text, layout.pair if pair is None else pair
        else:
            layout = None
            text, pair = self._known_pair(text, pair)
        pair = None if no_pair else pair
        self.taken |= {column for column in (text, pair) if column is not None}
        if text is None:
            self.taken.add(text := self._guess_text())
        if pair is None and options.wants_pair:
            self.taken.add(pair := self._only(self._prose(), "context", "--pair-column"))

        answers = None if pair is None else self._answers()
        needs_label = options.wants_label and not (options.wants_pair and answers is not None)
        if label is None and not no_label:
            label = self._guess_label(needs_label)
        if label is None and needs_label:
            raise JaxplainError("This command needs gold labels. Name their column with --label-column.")
        rationales = None if layout is None else layout.rationales
        return Columns(
            text=text, pair=pair, label=label, answers=answers, rationales=rationales, response=response
        )

    def _response(self) -> int | None:
        if _is_off(asked := self.options.response_column):
            return None
        named = self._named({"response", "completion"}) if self.options.wants_response else []
        if asked is not None or not named:
            return self._given("--response-column", asked)
        self.taken.add(response := self._only(named, "response", "--response-column"))
        return response

    def _given(self, flag: str, asked: str | None) -> int | None:
        if asked is None:
            return None
        names = self.table.names
        matches = (
            [column for column in self.everything if names[column] == asked]
            or [column for column in self.everything if asked.strip() == str(column + 1)]
            or [column for column in self.everything if self.folded[column] == (clues.fold(asked) or None)]
        )
        if len(matches) != 1:
            problem = "several columns named" if matches else "no column"
            raise JaxplainError(
                f"{self.name} has {problem} {asked!r}. "
                f"Set {flag} to one of: {self._list(matches or self.everything)}."
            )
        if matches[0] in self.taken:
            raise JaxplainError(f"{flag} {asked!r} names a column that has another job. Choose another.")
        self.taken.add(matches[0])
        return matches[0]

    def _known_pair(self, text: int | None, pair: int | None) -> tuple[int | None, int | None]:
        found = [
            (first, second)
            for text_name, pair_name in clues.PAIRS
            for first in self._named_or_given(text_name, text)
            for second in self._named_or_given(pair_name, pair)
        ]
        if len(found) > 1:
            if text is None:
                self._only(sorted({column for both in found for column in both}), "text", "--text-column")
            if not _is_off(self.options.pair_column):
                self._only([second for _, second in found], "pair", "--pair-column")
        return found[0] if found else (text, pair)

    def _named_or_given(self, name: str, given: int | None) -> list[int]:
        if given is None:
            return self._named({name})
        return [given] if self.folded[given] == name else []

    def _guess_text(self) -> int:
        questions = [{"question", "query"}] if self.options.wants_pair else []
        for tier in (*questions, *clues.TEXT_TIERS):
            if named := self._named(tier):
                worded = [column for column in named if not clues.are_numbers(self._cells(column))]
                if worded or not self._prose():
                    return self._only(worded or named, "text", "--text-column")
        prose = self._prose()
        if len(prose) > 1 and not self.options.wants_pair:
            length = {column: mean(map(len, self._cells(column))) for column in prose}
            *_, second, longest = sorted(prose, key=length.__getitem__)
            if length[longest] >= _CLEARLY_LONGER * length[second]:
                self.table.notes.append(f"took the longest of {len(prose)} columns of text")
                return longest
        free = self._unclaimed()
        worded = [column for column in free if any(map(clues.word_count, self._cells(column)))]
        lone = free if len(self.everything) == 1 else worded
        return self._only(prose or self._named(clues.LOOSE_TEXT_NAMES) or lone, "text", "--text-column")

    def _guess_label(self, needed: bool) -> int | None:
        for tier in clues.LABEL_TIERS:
            if candidates := self._named(tier):
                break
        else:
            # A column with a name we do not know may be anything, so it is taken only in need.
            free = [column for column in self._unclaimed() if needed or not self.table.names[column]]
            candidates = [column for column in free if clues.are_classes(self._cells(column))]
            if needed and not candidates and len(self.sample) < _FEW_ROWS:
                candidates = [column for column in free if clues.may_be_classes(self._cells(column))]
        if needed or len(candidates) == 1:
            what = "label (or SQuAD-style answers)" if self.options.wants_pair else "label"
            return self._only(candidates, what, "--label-column")
        return None

    def _answers(self) -> int | None:
        for column in self.everything:
            if self.folded[column] in ("answers", "answer") and column not in self.taken:
                values = (row[column] for row in self.sample)
                if any(map(looks_like_answers, values)):
                    self.taken.add(column)
                    return column
        return None

    def _named(self, names: Collection[str]) -> list[int]:
        return [column for column in self._free() if self.folded[column] in names]

    def _free(self) -> list[int]:
        return [column for column in self.everything if column not in self.taken | self.nested]

    def _unclaimed(self) -> list[int]:
        claimed = clues.LABEL_NAMES | clues.ID_NAMES
        return [column for column in self._free() if self.folded[column] not in claimed]

    def _prose(self) -> list[int]:
        columns = {column: self._cells(column) for column in self._unclaimed()}
        return [
            column
            for column, cells in columns.items()
            if cells and mean(map(clues.word_count, cells)) > 1.3 and not clues.are_classes(cells)
        ]

    def _cells(self, column: int) -> list[str]:
        cells = (str(row[column]).strip() for row in self.sample if row[column] is not None)
        return list(filter(None, cells))

    def _only(self, candidates: list[int], what: str, flag: str) -> int:
        if len(candidates) == 1:
            return candidates[0]
        problem = "Cannot tell which column of {} is the {}" if candidates else "{} has no clear {} column"
        raise JaxplainError(
            f"{problem.format(self.name, what)}. "
            f"Set {flag} to one of: {self._list(candidates or self.everything)}."
        )

    def _list(self, columns: Iterable[int]) -> str:
        names = self.table.names
        listed = [f"{self.table.title(at)} ({at + 1})" if names[at] else str(at + 1) for at in columns]
        return ", ".join(listed[:_MOST_LISTED] + ["..."] * (len(listed) > _MOST_LISTED))


def _is_off(option: str | None) -> bool:
    return option is not None and option.casefold() == "none"
