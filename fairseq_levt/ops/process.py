"""Warnings, error reports and garbage collection for commands. Library calls never change them."""

import gc
import os
import sys
import warnings
from types import TracebackType

from fairseq_levt.errors import LevtError

# Modules whose warnings a user can do nothing about.
_DEPENDENCIES = r"(fairseq|fairseq_cli|hydra|omegaconf|torch|pkg_resources|importlib)(\.|$)"
_NOISE = r"(?s).*(deprecated in Hydra|pkg_resources is deprecated|'pin_memory' argument is set)"


def silence_dependencies() -> None:
    """Hide the warnings of dependencies, unless Python's -W option asks for warnings."""
    if all(option.startswith("ignore") for option in sys.warnoptions):
        for category in (DeprecationWarning, FutureWarning):
            warnings.filterwarnings("ignore", category=category, module=_DEPENDENCIES)
        warnings.filterwarnings("ignore", category=UserWarning, module=r"hydra(\.|$)")
        warnings.filterwarnings("ignore", _NOISE, UserWarning)


def collect_garbage_rarely() -> None:
    """Keep Python from searching modules and vocabularies for cycles again and again."""
    gc.set_threshold(50_000)


def report(error: BaseException) -> int | None:
    """Print an error that is not a bug, and return the exit status. For a bug, return None."""
    if isinstance(error, BrokenPipeError):
        # The reader closed the pipe. Without this, Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    if isinstance(error, KeyboardInterrupt):
        print("fairseq-levt: interrupted.", file=sys.stderr)
        return 130
    # fairseq's trainer hides a model's own error in a plain Exception.
    cause = error.__context__ if type(error) is Exception else error
    if not isinstance(cause, LevtError | OSError):
        return None
    print(f"fairseq-levt: error: {cause}", file=sys.stderr)
    return 1


def report_mistakes_in_one_line() -> None:
    """Make fairseq's commands print a user's mistake as one line, without a traceback."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if report(error) is None:
            previous(kind, error, trace)

    sys.excepthook = hook
