"""Settings of the C libraries that make a training process faster.

Environment variables could set both, but torch has read those before `--user-dir` is imported.
"""

import ctypes
import os
import platform
import threading

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Make glibc reuse the memory of large tensors, instead of mapping new pages each time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def stop_idle_threads_spinning() -> None:
    """Make torch's threads sleep when they wait, so that they do not stall another process.

    GNU OpenMP spins for milliseconds by default, but hardly at all once it has more threads than
    there are processors. So this starts spare teams of threads, which then sleep for good.
    """
    helpers = torch.get_num_threads() - 1
    if not helpers or {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        return
    for _ in range(-(-(os.cpu_count() or 1) // helpers) - 1):
        started = threading.Event()
        threading.Thread(target=_hold_a_team, args=(started,), daemon=True).start()
        started.wait()


def _hold_a_team(started: threading.Event) -> None:
    torch.ones(1 << 20)  # large enough to be shared among threads
    started.set()
    threading.Event().wait()  # A team ends with the thread that started it.
