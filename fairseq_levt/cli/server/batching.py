"""Joins the requests that arrive together into one call of a model."""

import asyncio
import collections
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = 2  # One batch can be tokenised or rendered while the other is decoded.
_FULL_BATCH = 256  # items; a batch takes no further request once it has so many


class Batcher(Generic[Item, Result]):
    """Runs `work` in a thread. What arrives meanwhile waits, and is the next batch."""

    def __init__(self, work: Callable[[list[Item]], Sequence[Result]], threads: Executor) -> None:
        self._work, self._threads = work, threads
        self._waiting = collections.deque[tuple[Sequence[Item], asyncio.Future[list[Result]]]]()
        self._running = 0

    async def __call__(self, items: Sequence[Item]) -> list[Result]:
        """Return a result for each item."""
        answer: asyncio.Future[list[Result]] = asyncio.get_running_loop().create_future()
        self._waiting.append((items, answer))
        asyncio.get_running_loop().call_soon(self._start)
        return await answer

    def _start(self) -> None:
        """Start a batch, if a request waits and a worker is free."""
        if not self._waiting or self._running == WORKERS:
            return
        jobs, batch = [], list[Item]()
        while self._waiting and len(batch) < _FULL_BATCH:
            jobs.append(self._waiting.popleft())
            batch += jobs[-1][0]

        def finish(done: asyncio.Future[Sequence[Result]]) -> None:
            self._running -= 1
            self._start()
            error = done.exception()
            results = iter(() if error else done.result())
            for items, answer in jobs:
                own = list(itertools.islice(results, len(items)))
                if not answer.cancelled():
                    answer.set_exception(error) if error else answer.set_result(own)

        self._running += 1
        loop = asyncio.get_running_loop()
        loop.run_in_executor(self._threads, self._work, batch).add_done_callback(finish)
