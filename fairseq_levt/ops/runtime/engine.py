"""Calls the runtime's library, without the GIL. csrc/api/engine.h is the other side."""

import array
import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fairseq_levt.errors import LevtError
from fairseq_levt.ops.library import built_library
from fairseq_levt.ops.threads import default_threads

# A longer request runs in a thread of its own, so that Python can hear Ctrl-C meanwhile.
_QUICK_INTEGERS = 256


class WrongWeights(LevtError):
    """They do not have the shapes that their config implies."""


class _Reply(ctypes.Structure):
    _fields_ = (
        ("integers", ctypes.c_void_p),
        ("integer_count", ctypes.c_int64),
        ("floats", ctypes.c_void_p),
        ("float_count", ctypes.c_int64),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(built_library("runtime"))
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    library.levt_error.restype = library.levt_kernels.restype = ctypes.c_char_p
    library.levt_close.argtypes = (pointer,)
    library.levt_call.restype = ctypes.c_bool
    lists = (pointer, count, pointer, count)
    library.levt_call.argtypes = (pointer, ctypes.c_char_p, *lists, ctypes.c_int, pointer, pointer)
    if not library.levt_kernels():
        raise LevtError(f"{library.levt_error().decode()}.")
    return library


@functools.cache
def _helper(process: int) -> ThreadPoolExecutor:
    """Return this process's helper thread, which is kept so that its scratch memory is reused."""
    return ThreadPoolExecutor(1, "fairseq-levt")


def instruction_set() -> str:
    return str(_library().levt_kernels().decode())


class Engine:
    def __init__(
        self, kind: str, arrays: Mapping[str, np.ndarray], threads: int | None = None
    ) -> None:
        """Build an engine that reads the `arrays` in place, and keeps them alive."""
        self.threads, library = threads, _library()
        self.arrays = {name: np.ascontiguousarray(arrays[name]) for name in sorted(arrays)}
        spans = np.array([(each.ctypes.data, each.nbytes) for each in self.arrays.values()])
        names = "".join(f"{name}\0" for name in self.arrays).encode()
        opener = getattr(library, f"levt_open_{kind}")
        opener.restype = ctypes.c_void_p
        self._handle = opener(names, ctypes.c_void_p(spans.ctypes.data), ctypes.c_int64(len(spans)))
        if not self._handle:
            raise WrongWeights(library.levt_error().decode())
        # Another thread may still be translating at exit.
        weakref.finalize(self, library.levt_close, self._handle).atexit = False

    def __call__(
        self, operation: str, integers: Sequence[int], floats: Sequence[float] = ()
    ) -> tuple[list[int], "array.array[float]"]:
        call = functools.partial(self._call, operation, integers, floats)
        # Calls that want the worker threads take turns there too, so that each gets all of them.
        if len(integers) <= _QUICK_INTEGERS or (
            threading.current_thread() is not threading.main_thread()
            and (self.threads or default_threads()) == 1
        ):
            return call(None)
        stop = ctypes.c_int32(0)
        try:
            return _helper(os.getpid()).submit(call, ctypes.byref(stop)).result()
        finally:
            stop.value = 1

    def in_place(
        self, operation: str, integers: Sequence[int], arrays: Sequence[np.ndarray]
    ) -> None:
        """Run an operation that works on float32 `arrays` without copying them."""
        assert all(each.dtype == np.float32 and each.flags.c_contiguous for each in arrays)
        spans = [number for each in arrays for number in (each.ctypes.data, each.size)]
        self._call(operation, [*integers, *spans], (), None)

    def _call(
        self, operation: str, integers: Sequence[int], floats: Sequence[float], stop: Any
    ) -> tuple[list[int], "array.array[float]"]:
        sent, reply = (array.array("q", integers), array.array("f", floats)), _Reply()
        lists = (*sent[0].buffer_info(), *sent[1].buffer_info())
        threads, library = self.threads or default_threads(), _library()
        if not library.levt_call(
            self._handle, operation.encode(), *lists, threads, stop, ctypes.byref(reply)
        ):
            raise RuntimeError(library.levt_error().decode())
        return (
            array.array("q", ctypes.string_at(reply.integers, 8 * reply.integer_count)).tolist(),
            array.array("f", ctypes.string_at(reply.floats, 4 * reply.float_count)),
        )
