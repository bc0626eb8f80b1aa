"""Calls the runtime's library, without the GIL. csrc/api/engine.h is the other side."""

import ctypes
import functools
import io
import json
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np

from fairseq_levt.errors import LevtError
from fairseq_levt.ops.library import built_library
from fairseq_levt.ops.runtime import wire
from fairseq_levt.ops.threads import default_threads

# A longer request runs in a thread of its own, so that Python can hear Ctrl-C meanwhile.
_QUICK_BYTES = 2048


class WrongWeights(LevtError):
    """They do not have the shapes that their config implies."""


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(built_library("runtime"))
    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    library.levt_error.restype = library.levt_kernels.restype = library.levt_types.restype = text
    library.levt_close.argtypes = library.levt_types.argtypes = (pointer,)
    library.levt_call.restype = pointer
    request = (text, ctypes.c_int64)
    library.levt_call.argtypes = (pointer, text, *request, ctypes.c_int, pointer, pointer)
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
    """One of the runtime's engines, whose operations are called by name."""

    def __init__(
        self,
        kind: str,
        arrays: Mapping[str, np.ndarray],
        threads: int | None = None,
        replies: Iterable[type] = (),
    ) -> None:
        """Open an engine that reads the `arrays` in place, and keeps them alive.

        `replies` are the classes for the structs that it returns, which have the same names.
        """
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
        classes = {each.__name__: each for each in replies}
        types = map(json.loads, library.levt_types(self._handle).splitlines())
        self._operations = {
            name: (wire.encoder(request, classes), wire.decoder(reply, classes))
            for name, request, reply in types
        }

    def __call__(self, operation: str, **fields: Any) -> Any:
        """Run an operation, given the `fields` of its request. Arrays are used without a copy."""
        encode, decode = self._operations[operation]
        request = encode(SimpleNamespace(**fields))
        call = functools.partial(self._call, operation, request, fields)
        if any(isinstance(value, wire.Callback) for value in fields.values()):
            return decode(call(None))  # Python hears Ctrl-C in the callback.
        # Calls that want the worker threads take turns there too, so that each gets all of them.
        if len(request) <= _QUICK_BYTES or (
            threading.current_thread() is not threading.main_thread()
            and (self.threads or default_threads()) == 1
        ):
            return decode(call(None))
        stop = ctypes.c_int32(0)
        try:
            return decode(_helper(os.getpid()).submit(call, ctypes.byref(stop)).result())
        finally:
            stop.value = 1

    def _call(
        self, operation: str, request: bytes, fields: Mapping[str, Any], stop: Any
    ) -> io.BytesIO:
        threads, library, size = self.threads or default_threads(), _library(), ctypes.c_int64()
        reply = library.levt_call(
            self._handle,
            operation.encode(),
            request,
            len(request),
            threads,
            stop,
            ctypes.byref(size),
        )
        if not reply:
            for value in fields.values():
                if isinstance(value, wire.Callback) and value.error:
                    raise value.error
            raise RuntimeError(library.levt_error().decode())
        return io.BytesIO(ctypes.string_at(reply, size.value))
