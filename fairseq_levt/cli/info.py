"""Print versions, and which kernels are built."""

import argparse
import importlib.util
import platform
from importlib import metadata

import fairseq_levt
from fairseq_levt.ops.library import find_library
from fairseq_levt.ops.runtime.engine import instruction_set


def configure(parser: argparse.ArgumentParser) -> None:
    """Add no arguments, since the command takes none."""


def run(args: argparse.Namespace) -> None:
    rows = {"python": platform.python_version()}
    rows |= {"fairseq-levt": fairseq_levt.__version__}
    distributions = metadata.packages_distributions()
    for package in ("torch", "fairseq", "sacrebleu", "sentencepiece"):
        found = distributions.get(package)
        rows[package] = metadata.version(found[0]) if found else "not installed"
    runtime = find_library("runtime")
    rows["runtime"] = f"built: {runtime}" if runtime else "not built; will be on first use"
    rows |= {"instructions": instruction_set()} if runtime else {}
    rows |= _torch_rows() if importlib.util.find_spec("torch") else {}
    for name, value in rows.items():
        print(f"{name:<14}{value}")


def _torch_rows() -> dict[str, str]:
    import torch

    rows = {}
    for device_type in ("cpu", "cuda"):
        usable = device_type == "cpu" or torch.version.cuda
        missing = (
            "not built; will be on first use" if usable else "not built; this torch has no CUDA"
        )
        library = find_library(device_type)
        rows[f"{device_type} kernels"] = f"built: {library}" if library else missing
    rows["gpu"] = torch.cuda.get_device_name() if torch.cuda.is_available() else "none"
    return rows
