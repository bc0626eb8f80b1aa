"""Decides how many threads to use, within a container's CPU quota and after a fork."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/self/stat
_IMPORTING_PROCESS = os.getpid()


def usable_cores() -> int:
    """Count the cores that this process may use, which `taskset` or a CPU quota can limit."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return _within_quota(len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1)


def default_threads() -> int:
    """Return torch's number of threads, or else OMP_NUM_THREADS, or else the number of cores.

    torch ignores a CPU quota, so its number is capped, unless OMP_NUM_THREADS has chosen it.
    """
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    chosen = int(wanted) if wanted.isdecimal() else 0
    if get_num_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return get_num_threads() if chosen else _within_quota(get_num_threads())
    return chosen or usable_cores()


def set_torch_threads(threads: int | None = None) -> None:
    """Give torch so many `threads`, or the default number, if the program has imported torch."""
    threads = 1 if _inherited_torch(os.getpid()) else threads or default_threads()
    torch = sys.modules.get("torch")
    if torch and torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def survive_fork() -> None:
    """Use one torch thread after a fork, since OpenMP would wait for the parent's threads."""
    if _inherited_torch(os.getpid()):
        set_torch_threads(1)


def limit_command_to_quota() -> None:
    """Make a command's libraries and child processes keep to the CPU quota, if there is one."""
    if cpu_quota() and not os.environ.get("OMP_NUM_THREADS"):
        set_torch_threads()
        os.environ["OMP_NUM_THREADS"] = str(default_threads())


@functools.cache
def cpu_quota() -> int | None:
    """Return how many cores' worth of time Linux allows this process, rounded up, or None."""
    return min(_quotas(), default=None)


def _within_quota(count: int) -> int:
    return min(count, cpu_quota() or count)


def _quotas() -> Iterator[int]:
    """Yield the quotas of the process's control group and of those above it, in cgroup v1 or v2."""
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root, names = _CONTROL_GROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, names = _CONTROL_GROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may see its own group as the root, and then the deeper folders do not exist.
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            values = " ".join(_read(root / folder / name) for name in names).split()
            if len(values) == 2 and values[0].isdecimal():  # No quota is "max" or -1.
                yield math.ceil(int(values[0]) / int(values[1]))


@functools.cache
def _inherited_torch(process: int) -> bool:
    """Return whether this `process` is a fork that already had torch when it first asked."""
    if not sys.modules.get("torch"):
        return False
    # The fork may have come before this module was imported, and then only the system knows.
    fields = _read(_PROCESS / "stat").rpartition(")")[2].split()
    return process != _IMPORTING_PROCESS or bool(fields and int(fields[6]) & _FORKED_WITHOUT_EXEC)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
