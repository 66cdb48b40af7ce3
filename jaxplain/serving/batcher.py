"""One thread works on the device, and takes together the waiting requests that it can."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple

_MOST_IN_A_BATCH = 32
Work = Callable[[list[Any]], Sequence[Any]]  # from some items to a result for each


class Unavailable(Exception):
    """The same request may succeed later."""


class _Job(NamedTuple):
    kind: tuple[Work, Hashable]
    item: Any
    outcome: asyncio.Future[Any]


def _outcomes(work: Work, items: list[Any]) -> Sequence[Any]:
    """A result or an error for each. One request's error must not reach those beside it."""
    try:
        return work(items)
    except Exception as error:
        return [error] if len(items) == 1 else [_outcomes(work, [own])[0] for own in items]


class Batcher:
    """Nothing waits for a batch to fill: it is made of what has come while the device was busy."""

    def __init__(self) -> None:
        self._jobs: list[_Job] = []  # those at work too
        self._thread = ThreadPoolExecutor(1, "jaxplain-device")
        self._working: asyncio.Task[None] | None = None
        self._is_closed = False

    async def result(self, work: Work, options: Hashable, item: Any) -> Any:
        job = _Job((work, options), item, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        if self._is_closed:
            self.close()
        elif self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await job.outcome

    async def _work(self) -> None:
        while self._jobs:
            batch = [own for own in self._jobs if own.kind == self._jobs[0].kind][:_MOST_IN_A_BATCH]
            call = partial(_outcomes, batch[0].kind[0], [own.item for own in batch])
            outcomes = await asyncio.wrap_future(self._thread.submit(copy_context().run, call))
            for job, outcome in zip(batch, outcomes, strict=True):
                _settle(job, outcome)
            self._jobs = [own for own in self._jobs if not own.outcome.done()]

    def close(self) -> None:
        self._is_closed = True
        while self._jobs:
            _settle(self._jobs.pop(), Unavailable("The server is stopping. Send the request again later."))


def _settle(job: _Job, outcome: Any) -> None:
    if not job.outcome.done():
        (job.outcome.set_exception if isinstance(outcome, Exception) else job.outcome.set_result)(outcome)
