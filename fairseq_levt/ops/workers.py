"""Runs a function over many items in parallel, in processes or in threads."""

import collections
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import Any, TypeVar

from fairseq_levt.errors import LevtError
from fairseq_levt.ops.threads import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_function: Callable[[Any], Any]  # what this process runs, if it is a worker


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, reading only a few items ahead.

    The workers are forked, so they share whatever `function` refers to, however large it is.
    """
    items = iter(items)
    first = list(itertools.islice(items, usable_cores()))
    items, workers = itertools.chain(first, items), len(first)
    if workers < 2:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (function,))
    pending = collections.deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(_run, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise LevtError(
            "A worker process was killed, perhaps for lack of memory; "
            "use fewer cores, with taskset."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def overlapped(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, working on two at a time in threads.

    One can then run Python while the other is in native code. The threads do not delay an exit.
    """
    pending = collections.deque[AsyncResult[Result]]()
    with ThreadPool(2) as pool:
        try:
            for item in items:
                pending.append(pool.apply_async(function, (item,)))
                if len(pending) > 2:
                    yield pending.popleft().get()
        except LevtError:  # What was read before a fault in the input is still wanted.
            yield from (each.get() for each in pending)
            raise
        yield from (each.get() for each in pending)


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports Ctrl-C, once.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _run(item: Any) -> Any:
    return _function(item)


def _exit_with_parent() -> None:
    """Exit when the parent dies, since a pool's workers would otherwise wait for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
