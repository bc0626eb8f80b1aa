"""Turns Python objects into the runtime's structs and back. csrc/api/wire.h is the other side.

The runtime describes each type. That is a number's code in the `struct` module, or a list that
starts with "list", "optional", "matrix", "callback" or "struct". A struct's fields are matched by
their names.
"""

import ctypes
import struct
from collections.abc import Callable, Mapping
from io import BytesIO
from typing import Any

import numpy as np

_LENGTH = struct.Struct("=q")
_SIZE = ctypes.c_int64
_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, _SIZE, ctypes.POINTER(_SIZE))


class Callback:
    """A function that the runtime may call during one operation."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        self.error: BaseException | None = None  # what it has raised, which ends the operation

    def address(self, read: Callable[[BytesIO], Any], write: Callable[[Any], bytes]) -> bytes:
        def call(request: int, size: int, reply_size: Any) -> int | None:
            try:
                self._reply = write(self.function(read(BytesIO(ctypes.string_at(request, size)))))
            except BaseException as error:
                self.error = error
                return None
            reply_size[0] = len(self._reply)
            return ctypes.cast(ctypes.c_char_p(self._reply), ctypes.c_void_p).value

        self._pointer = _FUNCTION(call)
        return bytes(self._pointer)


def encoder(kind: Any, classes: Mapping[str, type]) -> Callable[[Any], bytes]:
    """Return a function that encodes a value of this kind. An array is passed by its address."""
    match kind:
        case ["struct", _, names, *kinds]:
            writers = [encoder(each, classes) for each in kinds]
            fields = list(zip(names.split(", "), writers, strict=True))
            return lambda value: b"".join([encode(getattr(value, name)) for name, encode in fields])
        case ["list", str(code)]:
            return lambda values: struct.pack(f"=q{len(values)}{code}", len(values), *values)
        case ["list", item]:
            encode = encoder(item, classes)
            return lambda values: _LENGTH.pack(len(values)) + b"".join(map(encode, values))
        case ["matrix", code]:
            return lambda values: _matrix(np.asarray(values), code)
        case ["callback", request, reply]:
            read, write = decoder(request, classes), encoder(reply, classes)
            return lambda callback: callback.address(read, write)
    return struct.Struct(f"={kind}").pack


def decoder(kind: Any, classes: Mapping[str, type]) -> Callable[[BytesIO], Any]:
    """Return a function that reads a value of this kind. A struct becomes one of the `classes`."""
    match kind:
        case None:
            return lambda _: None
        case ["struct", name, names, *kinds]:
            make, readers = classes[name], [decoder(each, classes) for each in kinds]
            fields = list(zip(names.split(", "), readers, strict=True))
            return lambda stream: make(**{field: read(stream) for field, read in fields})
        case ["list", str(code)]:
            return lambda stream: _numbers(stream, code)
        case ["list", item]:
            read = decoder(item, classes)
            return lambda stream: [read(stream) for _ in range(_length(stream))]
        case ["optional", item]:
            read = decoder(item, classes)
            return lambda stream: read(stream) if stream.read(1)[0] else None
    number = struct.Struct(f"={kind}")
    return lambda stream: number.unpack(stream.read(number.size))[0]


def _length(stream: BytesIO) -> int:
    return _LENGTH.unpack(stream.read(_LENGTH.size))[0]


def _numbers(stream: BytesIO, code: Any) -> list[Any]:
    return memoryview(stream.read(_length(stream) * struct.calcsize(code))).cast(code).tolist()


def _matrix(array: np.ndarray, code: str) -> bytes:
    """Encode an array's address and shape. All its dimensions but the first count as columns."""
    if array.dtype != code or not array.flags.c_contiguous:
        raise TypeError(f"The runtime needs a contiguous array of {np.dtype(code)}.")
    return struct.pack("=Qqq", array.ctypes.data, len(array), array.size // max(1, len(array)))
