"""A corpus, a chunk at a time: shared among hosts, saved as it goes, with a progress bar."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jaxplain.atomic import owning
from jaxplain.errors import JaxplainError
from jaxplain.jobs.hosts import Hosts
from jaxplain.jobs.journal import Journal
from jaxplain.places import as_place

T = TypeVar("T")
# From a chunk to a result for each item. It may tell its second argument what share it has done.
ChunkWork = Callable[[list[T], Callable[[float], None]], list[Any]]


@dataclass(frozen=True)
class Job:
    """One run over a corpus, on this host."""

    hosts: Hosts
    chunk_size: int  # rows for each host
    identity: Callable[[], Mapping[str, str]]  # fingerprints of the model, the data and the options
    checkpoint: str | Path | None = None
    resume: bool = False
    shows_progress: bool = True

    @property
    def serialises(self) -> bool:
        """Whether results must be JSON values."""
        return self.checkpoint is not None or self.hosts.count > 1

    def run(self, items: Iterable[T], work: ChunkWork, doing: str, total: int | None) -> Iterator[Any]:
        """One result an item, in order, on every host."""
        done, size = 0, self.chunk_size * self.hosts.count
        with ExitStack() as held, progress_bar(doing, total, self.shows_progress) as update:

            def on_progress(share: float) -> None:
                update(completed=done + share * min(size, total - done if total else size))

            for results in self._chunks(
                iter(items), lambda chunk: work(chunk, on_progress), self._open(held)
            ):
                done += len(results)
                update(completed=done)
                yield from results

    def _chunks(
        self, remaining: Iterator[T], work: Callable[[list[T]], list[Any]], journal: Journal | None
    ) -> Iterator[list[Any]]:
        hosts, done = self.hosts, 0
        while self.resume and (saved := hosts.together(partial(_saved, journal, done))[0]):
            done += sum(1 for _ in islice(remaining, len(saved)))
            yield saved
        while chunk := list(islice(remaining, self.chunk_size * hosts.count)):
            shares = hosts.together(partial(work, chunk[hosts.index :: hosts.count]))
            results = [shares[row % hosts.count][row // hosts.count] for row in range(len(chunk))]
            if journal:
                journal.save(done, results)
            done += len(chunk)
            yield results

    def _open(self, held: ExitStack) -> Journal | None:
        """Only the first host keeps a journal, so the hosts need no shared disk."""
        if self.resume and self.checkpoint is None:
            raise JaxplainError("There is nowhere to resume from. Name --output (checkpoint in Python).")
        if not self.serialises:
            return None
        first, *others = self.hosts.gather(dict(self.identity()))
        if different := [part for other in others for part in first if other[part] != first[part]]:
            raise JaxplainError(
                f"The hosts differ in their {different[0]}. Run one command on the same files."
            )
        opened: list[Journal] = []

        def open_journal() -> None:
            if self.checkpoint and self.hosts.index == 0:
                folder = as_place(self.checkpoint)
                held.enter_context(owning(folder, is_folder=True))
                opened.append(Journal(folder, first, self.resume))

        self.hosts.together(open_journal)
        return opened[0] if opened else None


def _saved(journal: Journal | None, first_row: int) -> list[Any] | None:
    return journal and journal.saved(first_row)  # type: ignore[return-value]


@contextmanager
def progress_bar(description: str, total: int | None, shown: bool) -> Iterator[Callable[..., None]]:
    """Yields `update(completed=...)`. The bar is on standard error, and only in a terminal or a notebook."""
    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (shown and (console.is_terminal or console.is_jupyter)),
    ) as progress:
        yield partial(progress.update, progress.add_task(description, total=total))
