"""Shares a model among the requests that run at once, each in a thread of its own.

The model decodes a few sentences at a time, and takes them from all waiting requests in turn. So
requests share a batch, none waits for the end of another, and work can stop midway. Small requests
have a queue of their own, which a long sentence cannot hold up.
"""

import contextvars
import heapq
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, cast

from fairseq_levt.decoding.backend import Backend
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.start import Start
from fairseq_levt.ops.threads import default_threads
from fairseq_levt.translation.translator import Translator

# An event for the request that this thread serves, which is set when its client has gone.
client_left = contextvars.ContextVar[threading.Event]("client_left")
_NEVER = threading.Event()
# The native runtime is as fast on a few sentences for each thread as on many.
_NATIVE_TOKENS_FOR_A_THREAD = 100
_PARTS_OF_A_BATCH = 8  # The server's batches are so much smaller than a file's.
_SMALL_TOKENS = 150  # the most in a small request


class Abandoned(Exception):
    """Ends the work for a request whose answer nobody waits for."""


@dataclass(order=True)
class _Waiting:
    """A sentence in the queue."""

    # When it would end, in tokens, if its request had the model to itself. Serving the earliest
    # is self-clocked fair queueing (Golestani, 1994).
    due: int
    start: Start = field(compare=False)
    client_left: threading.Event = field(compare=False)
    result: Future[list[Hypothesis]] = field(compare=False, default_factory=Future)


class _Batcher:
    """A queue of sentences, and the thread that refines them in small batches."""

    def __init__(self, backend: Backend, tokens_at_once: int) -> None:
        self._backend, self._tokens_at_once = backend, tokens_at_once
        self._queue, self._clock, self._lock = list[_Waiting](), 0, threading.Lock()
        self._worker = ThreadPoolExecutor(1, "fairseq-levt-model")

    def refine(self, starts: list[Start]) -> list[list[Hypothesis]]:
        own = []
        with self._lock:
            due = self._clock
            for start in starts:
                due += _cost(start)
                own.append(_Waiting(due, start, client_left.get(_NEVER)))
                heapq.heappush(self._queue, own[-1])
        self._worker.submit(self._work)
        return [each.result.result() for each in own]

    def _work(self) -> None:
        while batch := self._next_batch():
            try:
                results = self._backend.refine([each.start for each in batch])
            except Exception as error:
                for each in batch:
                    each.result.set_exception(error)
            else:
                for each, result in zip(batch, results, strict=True):
                    each.result.set_result(result)

    def _next_batch(self) -> list[_Waiting]:
        batch, tokens = list[_Waiting](), 0
        with self._lock:
            while self._queue and tokens < self._tokens_at_once:
                first = heapq.heappop(self._queue)
                if first.client_left.is_set():
                    first.result.set_exception(Abandoned())
                else:
                    batch.append(first)
                    tokens, self._clock = tokens + _cost(first.start), first.due
        return batch


class _SharedBackend:
    """Stands in for a backend, and queues the sentences that it is asked to refine."""

    def __init__(self, backend: Backend, threads: int) -> None:
        usual = backend.batch_tokens // _PARTS_OF_A_BATCH
        least = _NATIVE_TOKENS_FOR_A_THREAD * threads if backend.is_native else usual
        self._backend = backend
        self._small, self._large = _Batcher(backend, max(usual, least)), _Batcher(backend, least)

    def __getattr__(self, name: str) -> Any:
        """Pass on any other use. Most take one sentence at a time, and need no queue."""
        if client_left.get(_NEVER).is_set():
            raise Abandoned
        return getattr(self._backend, name)

    def refine(self, starts: list[Start]) -> list[list[Hypothesis]]:
        is_small = sum(map(_cost, starts)) <= _SMALL_TOKENS
        return (self._small if is_small else self._large).refine(starts)


def share(translator: Translator, threads: int | None) -> Translator:
    """Make a translator take turns among the threads that use it, and return it."""
    backend = translator.decoder.backend
    if not isinstance(backend, _SharedBackend):
        shared = _SharedBackend(backend, threads or default_threads())
        translator.decoder.backend = cast(Backend, shared)
    return translator


def _cost(start: Start) -> int:
    return len(start.source) + 1
