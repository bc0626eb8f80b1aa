"""Timing and reporting that the benchmarks share. Printing a table does not import torch."""

import importlib.metadata
import json
import platform
import resource
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fairseq_levt.ops.runtime.engine import instruction_set


def timed(work: Callable[[], Any], device: str) -> tuple[float, Any]:
    """Seconds, the device's queue included, and the work's result."""
    import torch

    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    result = work()
    wait()
    return time.perf_counter() - start, result


def settle_built_in_oracle() -> str | None:
    """Spares fairseq the failing import that it tries at every call. Gives the oracle's device."""
    from fairseq.models.nat import levenshtein_utils

    try:
        library, is_cuda = levenshtein_utils.load_libnat()
    except ImportError:
        return None
    levenshtein_utils.load_libnat = lambda: (library, is_cuda)
    return "cuda" if is_cuda else "cpu"


def has_loaded(name: str, connection: Connection) -> Any:
    """A process's first message. A peer that dies before it is skipped; one of ours may not."""
    try:
        return connection.recv()
    except EOFError:
        if name.startswith("ours"):
            raise
        print(f"Skipped {name}: it would not load, for the reason above.")
        return None


def peak_megabytes(device: str) -> float:
    """torch's allocations on a GPU; the whole process's resident memory on a CPU."""
    if device == "cuda":
        import torch

        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def describe_machine(device: str) -> dict[str, Any]:
    import torch

    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    wanted = {"torch", "ctranslate2", "sacrebleu", "fairseq", "fairseq-fixed"}
    return {
        "device": torch.cuda.get_device_name()
        if device == "cuda"
        else (names or [platform.machine()])[0],
        "instructions": instruction_set(),
        "threads": torch.get_num_threads(),
        "versions": {
            d.name: d.version for d in importlib.metadata.distributions() if d.name in wanted
        },
    }


def print_table(rows: list[dict[str, Any]]) -> None:
    """As Markdown."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for row in rows:
        cells = [row.get(column, "") for column in columns]
        print(
            "| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |"
        )
    print(flush=True)


def write_json(path: Path, results: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")
