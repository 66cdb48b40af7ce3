"""A corpus, a chunk at a time: shared among hosts, saved as it goes, with a progress bar."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jaxplain.basics.atomic import owning
from jaxplain.basics.errors import JaxplainError, warn
from jaxplain.basics.places import as_place
from jaxplain.runtime.jobs.hosts import Hosts
from jaxplain.runtime.jobs.journal import Chunk, Journal
from jaxplain.runtime.jobs.saved_run import FORMAT, Identity, changed_parts

T = TypeVar("T")
# From some items to their results. It may tell its second argument what share it has done.
ChunkWork = Callable[[list[T], Callable[[float], None]], list[Any]]
Preparing = Callable[[list[T]], Sequence[T]]


_SHARE = "share of the rows"
# Threads take turns by the chunk, since each batch is sized to all of the device's memory.
_DEVICES = threading.RLock()


class Described(Protocol):
    """What a job must know of its work to go on from saved chunks."""

    def identity(self) -> Identity: ...

    def earlier_changes(self, saved: Identity, first_results: list[Any]) -> list[str]: ...

    def carried_over(self, items: list[Any], results: list[Any], version: int) -> tuple[list[Any], list[Any]]:
        """The results of an earlier format that still hold, and the items that must be done again."""
        ...


@dataclass(frozen=True)
class Job:
    """One run over a corpus, on this host."""

    hosts: Hosts
    chunk_size: int  # rows for each host
    described: Described
    checkpoint: str | Path | None = None
    overwrite: bool = False  # another run's chunks
    shows_progress: bool = True
    per_host: bool = False  # each host keeps only its own rows

    @property
    def _sharing(self) -> Hosts:
        """The hosts that exchange results."""
        return Hosts(False) if self.per_host else self.hosts

    def run(
        self,
        items: Iterable[T],
        work: ChunkWork,
        doing: str,
        total: int | None,
        prepare: Preparing | None = None,
    ) -> Iterator[list[Any]]:
        """The results of each chunk. `prepare` readies one while the one before is at work."""
        done, size = 0, self.chunk_size * self._sharing.count
        if self.per_host:
            items = islice(items, self.hosts.index, None, self.hosts.count)
            total = total and len(range(self.hosts.index, total, self.hosts.count))
        with ExitStack() as held, progress_bar(doing, total, self.shows_progress) as update:

            def on_progress(share: float) -> None:
                update(completed=done + share * min(size, total - done if total else size))

            def in_turn(chunk: list[T]) -> list[Any]:
                with _DEVICES:
                    return work(chunk, on_progress)

            # A stream is not read ahead, since its next text may be long in coming.
            ahead = prepare if (total or 0) > size else None
            for rows, results in self._chunks(iter(items), in_turn, ahead, self._open(held)):
                done += rows
                update(completed=done)
                yield results

    def _chunks(
        self,
        remaining: Iterator[T],
        work: Callable[[Any], list[Any]],
        prepare: Preparing | None,
        journal: Journal | None,
    ) -> Iterator[tuple[int, list[Any]]]:
        hosts, done, redone = self._sharing, 0, 0

        def of_all_hosts(share: Callable[[], Sequence[T]]) -> list[Any]:
            return list(chain.from_iterable(hosts.together(lambda: work(own) if (own := share()) else [])))

        while saved := hosts.together(partial(_saved, journal, done))[0]:
            rows, results, version = saved
            if not (items := list(islice(remaining, rows))):
                break
            if version < FORMAT:
                results, stale = self.described.carried_over(items, results[: len(items)], version)
                results, redone = results + of_all_hosts(hosts.share_of(stale).copy), redone + len(stale)
                if journal:
                    journal.save(done, rows, results)
            done += rows
            yield rows, results
        if redone and hosts.index == 0:
            warn(
                f"The upgrade may have changed the meaning of {redone:,} of the saved rows, so those were done again."
            )
        for rows, share in self._shares(remaining, prepare):
            results = of_all_hosts(share)
            if journal:
                journal.save(done, rows, results)
            done += rows
            yield rows, results

    def _shares(
        self, remaining: Iterator[T], prepare: Preparing | None
    ) -> Iterator[tuple[int, Callable[[], Sequence[T]]]]:
        """Each chunk's size, and how to get this host's items of it."""

        def read() -> tuple[int, Callable[[], Sequence[T]]]:
            chunk = list(islice(remaining, self.chunk_size * self._sharing.count))
            own = self._sharing.share_of(chunk)
            return len(chunk), reader.submit(prepare, own).result if prepare and own else own.copy

        with ThreadPoolExecutor(1, "jaxplain-reader") as reader:
            current = read()
            while current[0]:
                following = reader.submit(read).result if prepare else read
                yield current
                current = following()

    def _open(self, held: ExitStack) -> Journal | None:
        """Of hosts that share their results, only the first keeps a journal. So they need no shared disk."""
        if self.checkpoint is None and self.hosts.count == 1:
            return None
        first, *others = self.hosts.gather(dict(self.described.identity()))
        if different := [part for other in others for part in changed_parts(first, other)]:
            raise JaxplainError(
                f"The hosts differ in their {different[0]}. Run one command on the same files."
            )
        if self.per_host:
            first |= {_SHARE: f"{self.hosts.index} of {self.hosts.count}"}
        opened: list[Journal] = []

        def earlier_changes(saved: Identity, first_results: list[Any]) -> list[str]:
            shares = [_SHARE] if saved.get(_SHARE) != first.get(_SHARE) else []
            return self.described.earlier_changes(saved, first_results) + shares

        def open_journal() -> None:
            if self.checkpoint and self._sharing.index == 0:
                folder = as_place(self.checkpoint)
                held.enter_context(owning(folder, is_folder=True))
                opened.append(Journal(folder, first, self.overwrite, earlier_changes))

        self.hosts.together(open_journal)
        return opened[0] if opened else None


def _saved(journal: Journal | None, first_row: int) -> Chunk | None:
    return journal.saved(first_row) if journal else None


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
