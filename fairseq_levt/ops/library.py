"""Finds, builds if need be, and loads the compiled kernels."""

import fcntl
import functools
import logging
import os
import platform
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.files.cache import cache_folder
from fairseq_levt.ops import build

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parent.parent


def find_library(device_type: str) -> Path | None:
    """Return the installed library, or else one that an earlier run built, or None."""
    name = build.library_name(device_type)
    path = next(_PACKAGE.glob(f"{name}*.so"), None) or _cached_path(device_type)
    return path if path.exists() else None


def built_library(device_type: str) -> str:
    return str(find_library(device_type) or _build_once(device_type))


@functools.cache
def load_kernels(device_type: str) -> None:
    import torch

    if device_type not in ("cpu", "cuda"):
        raise LevtError(f"There are no kernels for '{device_type}' tensors; use the CPU or CUDA.")
    torch.ops.load_library(built_library(device_type))


def _cached_path(device_type: str) -> Path:
    folder = cache_folder() / platform.machine()
    if device_type != "runtime":
        import torch

        folder = cache_folder() / f"torch-{torch.__version__}"
    return folder / f"{build.library_name(device_type)}.so"


def _build_once(device_type: str) -> Path:
    path = _cached_path(device_type)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The system releases a flock when its holder dies, so a killed build blocks nobody.
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            logger.warning("Building the %s kernels, once, in %s", device_type, path.parent)
            # A killed process's compiler may still be writing to its own file.
            partial = path.with_suffix(f".{os.getpid()}.partial")
            try:
                build.build_library(device_type, partial)
            except build.BuildError as error:
                raise LevtError(str(error)) from None
            partial.replace(path)
    return path
