"""Chooses between the CPU and a GPU."""

import importlib.util
import logging
import os
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.family import find_family
from fairseq_levt.decoding.options import Settings
from fairseq_levt.errors import LevtError, import_torch
from fairseq_levt.ops.threads import default_threads
from fairseq_levt.translation.exported.folder import WEIGHTS, read_config

logger = logging.getLogger(__name__)

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
# A core's speed falls with the size of the weights, while a GPU waits for the host at these sizes.
# The native backend keeps up with a GPU if it has a core for so many bytes; see docs/gpu.md.
_BYTES_FOR_A_CORE = 3_500_000
_NEED_TORCH = ("plain", "cuda_graphs", "decoding_step")


def choose_device(name: Any) -> str:
    """Return the device that the user named, or else a GPU if there is one."""
    if str(name).startswith("cuda") and not import_torch("A GPU").cuda.is_available():
        raise LevtError("torch finds no GPU; install its CUDA build, or use the CPU.")
    if name or not _may_have_gpu():
        return str(name or "cpu")
    return "cuda" if import_torch("A GPU").cuda.is_available() else "cpu"


def faster_device(name: Any, model: Path, settings: Settings, threads: int | None) -> str:
    """Return the device that the user named, or else the one that should decode a model faster."""
    if name or not _may_have_gpu():
        return choose_device(name)
    threads = threads or default_threads()
    if settings.get("int8"):
        logger.info("Decoding on the CPU, because of --int8.")
        return "cpu"
    if not any(map(settings.get, _NEED_TORCH)) and _cpu_keeps_up(model, threads):
        logger.info(f"Decoding on the CPU, whose {threads} threads should be faster than a GPU.")
        return "cpu"
    device = choose_device(None)
    logger.info("Decoding on the GPU." if device == "cuda" else "Decoding on the CPU.")
    return device


def _may_have_gpu() -> bool:
    """Importing torch takes seconds, so look for a driver first."""
    return any(map(os.path.exists, _GPU_DRIVERS)) and bool(importlib.util.find_spec("torch"))


def _cpu_keeps_up(model: Path, threads: int) -> bool:
    if not (model / WEIGHTS).is_file():  # A checkpoint's size says little about its network.
        return False
    family = find_family(str(read_config(model).get("family")))
    is_small = (model / WEIGHTS).stat().st_size <= threads * _BYTES_FOR_A_CORE
    return bool(family and family.runs_without_torch) and is_small
