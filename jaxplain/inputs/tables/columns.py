"""Which column has which job: the text, its pair, the label, the answers and the response."""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NoReturn, get_args

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.tables import clues
from jaxplain.inputs.tables.survey import Column, Shape
from jaxplain.inputs.tables.table import SAMPLE_ROWS, Options, Table

_BEIR_PASSAGES = {"_id", "title", "text"}
_FEW_ROWS = 8  # too few to expect labels to repeat
_MOST_LISTED = 12
_ANY_SHAPE = get_args(Shape)  # a context that makes no text is still the context, and is refused as one
_TEXT_SHAPES = ("plain", "chat", "words", "passages")


def choose_columns(name: str, table: Table, options: Options) -> dict[str, Column]:
    return _Chooser(name, table, options).choose()


class _Chooser:
    """Offers each job to ever weaker candidates. The first offer with one is taken; one with more is refused."""

    def __init__(self, name: str, table: Table, options: Options) -> None:
        self.name, self.table, self.options = name, table, options
        sample = list(islice((row for _, row in table.rows() if row), SAMPLE_ROWS))
        if not sample:
            raise JaxplainError(f"{name} has no rows of data. Give a file with at least one text.")
        self.columns = [Column(at, own, [row[at] for row in sample]) for at, own in enumerate(table.names)]
        self.jobs: dict[str, Column] = {}
        self.off: set[str] = set()

    def choose(self) -> dict[str, Column]:
        options, jobs = self.options, self.jobs
        for job in ("text", "pair", "label", "response"):
            if (asked := getattr(options, f"{job}_column")) is not None:
                self._take_given(job, asked)
        if "pair" in self.off and options.wants_pair:
            raise JaxplainError("This model needs a context for each question. Name it with --pair-column.")
        is_given = "text" in jobs
        if options.wants_response:
            self._find_response()
            self._offer("tools", self._named({"tools"}, _ANY_SHAPE)[:1])
            self._offer("passage ids", self._named(clues.PASSAGE_ID_NAMES, _ANY_SHAPE)[:1])
        has_layout = self._follow_layout()
        if not has_layout:
            self._find_named_text()
        if is_guess := "text" not in jobs:
            self._guess_text()
        self._find_context()
        if jobs["text"].shape == "chat":
            self._find_response()
        if "pair" in jobs:
            named = self._named({"answers", "answer"}, _ANY_SHAPE)
            self._offer("answers", [own for own in named if any(map(_is_squad_answer, own.values))][:1])
        self._find_label(options.wants_label and not (options.wants_pair and "answers" in jobs))
        for name in clues.ROW_ID_NAMES if options.wants_response else ():
            self._offer("id", self._named({name})[:1])
        if "pair" not in jobs:
            jobs.pop("passage ids", None)
        if not is_given and jobs["text"].heading == "text" and set(self.table.names) >= _BEIR_PASSAGES:
            self._offer("title", self._named({"title"})[:1])
        if not has_layout:
            self._account_for_the_rest(is_given, is_guess)
        return jobs

    def _offer(self, job: str, candidates: Sequence[Column], *, needed: bool = False) -> None:
        if job in self.jobs or job in self.off:
            return
        if len(candidates) == 1:
            self.jobs[job] = candidates[0]
        elif candidates or needed:
            self._refuse(job, candidates)

    def _refuse(self, job: str, candidates: Sequence[Column], more: str = "") -> NoReturn:
        for_readers = {"pair": "context", "label": "label (or SQuAD-style answers)"}
        what = for_readers.get(job, job) if self.options.wants_pair else job
        problem = "Cannot tell which column of {} is the {}" if candidates else "{} has no clear {} column"
        listed = _list(candidates or self.columns)
        raise JaxplainError(
            f"{problem.format(self.name, what)}. Set --{job}-column to one of: {listed}.{more}"
        )

    def _take_given(self, job: str, asked: str) -> None:
        if job != "text" and asked.casefold() == "none":
            self.off.add(job)
            return
        matches = (
            [own for own in self.columns if own.heading == asked]
            or [own for own in self.columns if asked.strip() == str(own.at + 1)]
            or [own for own in self.columns if own.name == (clues.fold(asked) or None)]
        )
        if len(matches) != 1:
            raise JaxplainError(
                f"{self.name} has {'several columns named' if matches else 'no column'} {asked!r}. "
                f"Set --{job}-column to one of: {_list(matches or self.columns)}."
            )
        if matches[0] in self.jobs.values():
            raise JaxplainError(f"--{job}-column {asked!r} names a column with another job. Choose another.")
        self.jobs[job] = matches[0]

    def _follow_layout(self) -> bool:
        """Unless the user or a question-answering model makes other use of the format's text."""
        layout = {} if self.options.wants_pair else self.table.layout
        self._offer("text", [own for own in self._free() if own.at == layout.get("text")])
        if follows := "text" in self.jobs and self.jobs["text"].at == layout.get("text"):
            for job, at in layout.items():
                self._offer(job, [self.columns[at]])
        return follows

    def _find_response(self) -> None:
        is_langchain = any(own.heading == "source_documents" for own in self.columns)
        for tier in (*clues.RESPONSE_TIERS, {"result"} if is_langchain else ()):
            named = self._named(tier, ("plain", "chat"))
            self._offer("response", [own for own in named if "answer_start" not in "".join(own.strings)])

    def _find_named_text(self) -> None:
        options = self.options
        # A model that does not write takes a column such as `text` before a chat.
        if not options.wants_pair and (options.wants_response or not self._named(clues.TEXT_NAMES)):
            self._offer("text", self._named(clues.CHAT_NAMES, ["chat"]))
        self._find_known_pair()
        for tier in (clues.QUESTION_NAMES if options.wants_pair else (), *clues.TEXT_TIERS):
            named = self._named(tier, _TEXT_SHAPES)
            worded = [own for own in named if not clues.are_numbers(own.strings)]
            if worded or (named and not self._prose()):
                self._offer("text", worded or named)
        self._offer("text", self._named(clues.WORD_NAMES, ["words"]))

    def _find_known_pair(self) -> None:
        texts = [self.jobs["text"]] if "text" in self.jobs else self._free(_TEXT_SHAPES)
        pairs = [self.jobs["pair"]] if "pair" in self.jobs else self._free(_ANY_SHAPE)
        firsts = [own for own in texts if own.name in dict(clues.PAIRS)]
        found = [(text, pair) for text in firsts for pair in pairs if (text.name, pair.name) in clues.PAIRS]
        if len({text for text, _ in found}) > 1:
            self._refuse("text", [own for own in self.columns if any(own in both for both in found)])
        self._offer("text", [text for text, _ in found[:1]])
        self._offer("pair", [pair for _, pair in found])

    def _guess_text(self) -> None:
        """The only column of text. Whether it is the only one is checked when all jobs are given out."""
        if self.options.wants_response:
            self._offer("text", self._named(clues.QUESTION_NAMES, _TEXT_SHAPES))
        aside = clues.REFERENCE_NAMES | clues.SETTING_NAMES
        self._offer("text", [own for own in self._prose() if own.name not in aside] or self._prose())
        self._offer("text", self._named(clues.LOOSE_TEXT_NAMES))
        is_alone = len(self.columns) == 1
        worded = [own for own in self._unclaimed() if is_alone or any(map(clues.word_count, own.strings))]
        self._offer("text", worded + self._free(("chat", "words", "passages")), needed=True)

    def _find_context(self) -> None:
        """That of a text with which no known name pairs."""
        if self.options.wants_pair or self.options.wants_response:
            self._offer("pair", self._named(clues.CONTEXT_NAMES, _ANY_SHAPE))
        if self.options.wants_pair:
            prose = [own for own in self._prose() if own.name not in clues.REFERENCE_NAMES]
            self._offer("pair", prose, needed=True)

    def _find_label(self, needed: bool) -> None:
        if needed and "label" in self.off:
            raise JaxplainError("This command needs gold labels. Name their column with --label-column.")
        for tier in clues.LABEL_TIERS:
            if candidates := [own for own in self._named(tier, _ANY_SHAPE) if own.is_flat]:
                break
        else:
            # A column with a name we do not know may be anything, so it is taken only in need.
            free = [own for own in self._unclaimed() if needed or not own.heading]
            candidates = [own for own in free if clues.are_classes(own.strings)]
            if needed and not candidates and len(self.columns[0].values) < _FEW_ROWS:
                candidates = [own for own in free if clues.may_be_classes(own.strings)]
        if needed or len(candidates) == 1:
            self._offer("label", candidates, needed=True)

    def _account_for_the_rest(self, is_given: bool, is_guess: bool) -> None:
        """Text in another column is refused if the model may need it, and else named in the description."""
        text = self.jobs["text"]
        if unused := [own for own in self._free(_ANY_SHAPE) if own.holds_text]:
            self.table.notes.append(f"unused text in {', '.join(own.title for own in unused[:_MOST_LISTED])}")
        if is_given:
            return
        has_tags = any(clues.are_entity_tags(own.strings) for own in self._free())
        if has_tags and text.shape == "plain" and not text.is_prose:
            raise JaxplainError(
                f"{self.name} has a word and its tag in each row. Save it with tabs and a blank line "
                "after each sentence; or to explain each word alone, set --text-column."
            )
        rivals = [own for own in unused if self._is_rival(own.name, is_guess)]
        if settings := [own for own in rivals if own.name in clues.SETTING_NAMES]:
            raise JaxplainError(
                f"{self.name} has {_list(settings)} beside {_list([text])}, which the model would not read. "
                "Put it into the prompt or the messages, and set --text-column."
            )
        if rivals:
            both = [own for own in self.columns if own is text or own in rivals]
            self._refuse("text", both, " To read two, set --pair-column too.")

    def _is_rival(self, name: str, is_guess: bool) -> bool:
        if name in clues.SETTING_NAMES and self.options.wants_response:
            return True
        if name in clues.CONTEXT_NAMES:
            return "pair" not in self.off
        if name in clues.QUESTION_NAMES:
            # Beside a chat it repeats a message.
            return self.jobs["text"].shape != "chat" and (is_guess or "pair" not in self.off)
        if "response" in self.off and any(name in tier for tier in clues.RESPONSE_TIERS):
            return False
        return is_guess and name not in clues.REFERENCE_NAMES

    def _free(self, shapes: Collection[str] = ("plain",)) -> list[Column]:
        return [own for own in self.columns if own.shape in shapes and own not in self.jobs.values()]

    def _named(self, names: Collection[str], shapes: Collection[str] = ("plain",)) -> list[Column]:
        return [own for own in self._free(shapes) if own.name in names]

    def _unclaimed(self, shapes: Collection[str] = ("plain",)) -> list[Column]:
        return [own for own in self._free(shapes) if own.name not in clues.LABEL_NAMES | clues.ID_NAMES]

    def _prose(self) -> list[Column]:
        return [own for own in self._unclaimed(_TEXT_SHAPES) if own.is_prose]


def _is_squad_answer(value: object) -> bool:
    return "answer_start" in str(value) or value in ([], "[]")


def _list(columns: Sequence[Column]) -> str:
    listed = [f"{own.title} ({own.at + 1})" if own.heading else str(own.at + 1) for own in columns]
    return ", ".join(listed[:_MOST_LISTED] + ["..."] * (len(listed) > _MOST_LISTED))
