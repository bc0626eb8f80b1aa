"""Writes safetensors files, and reads them as memory-mapped arrays that processes can share."""

import json
import math
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fairseq_levt.errors import LevtError

_TYPES = {"F32": "<f4", "I64": "<i8", "I32": "<i4", "I8": "i1"}
_CACHE_LINE = 64


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], about: Mapping[str, str]) -> None:
    """Write a safetensors file, in which each array of whole cache lines starts on one."""
    content = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    end = 8 + int.from_bytes(content[:8], "little")
    entries, data = json.loads(content[8:end]), memoryview(content)[end:]
    blocks = {name: data[slice(*entry["data_offsets"])] for name, entry in entries.items()}
    # The others come last. They keep the library's order, which aligns each to its type.
    order = sorted(
        blocks, key=lambda k: (len(blocks[k]) % _CACHE_LINE > 0, entries[k]["data_offsets"])
    )
    offset = 0
    for name in order:
        entries[name]["data_offsets"] = offset, (offset := offset + len(blocks[name]))
    # The library would write the metadata in a random order, and so change the file's checksum.
    header = json.dumps({"__metadata__": dict(about)} | entries, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % _CACHE_LINE)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(blocks[name] for name in order)


def map_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Memory-map a file's arrays, which safetensors would copy. Also return its metadata."""
    try:
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        # The library checks that the header's shapes and offsets cover the file exactly.
        with safetensors.safe_open(path, "numpy") as checked:
            about = checked.metadata() or {}
        start = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(content[8:start])
        header.pop("__metadata__", None)
        return {name: _view(content, start, entry) for name, entry in header.items()}, about
    except OSError as error:
        raise LevtError(f"Cannot read {path} ({error.strerror}); check the path.") from None
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, OverflowError):
        raise LevtError(
            f"Cannot read {path} (it is cut short or damaged); copy it again."
        ) from None


def _view(content: mmap.mmap, start: int, entry: Mapping[str, Any]) -> np.ndarray:
    """Return an array of the file. It is a copy only if another writer has left it unaligned."""
    count, offset = math.prod(entry["shape"]), start + entry["data_offsets"][0]
    array = np.frombuffer(content, _TYPES[entry["dtype"]], count, offset).reshape(entry["shape"])
    return array if array.flags.aligned else array.copy()
