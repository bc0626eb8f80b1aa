"""How a command's process behaves. A library call never touches these settings."""

import os
import sys
import warnings
from types import TracebackType

from fairseq_levt.errors import LevtError

# Modules whose warnings a user can do nothing about.
_DEPENDENCIES = r"(fairseq|fairseq_cli|hydra|omegaconf|torch|pkg_resources|importlib)(\.|$)"
_NOISE = r"(?s).*(deprecated in Hydra|pkg_resources is deprecated|'pin_memory' argument is set)"


def silence_dependencies() -> None:
    """Unless Python's -W asks for some warning. fairseq itself hands down an `ignore`."""
    if all(option.startswith("ignore") for option in sys.warnoptions):
        for category in (DeprecationWarning, FutureWarning):
            warnings.filterwarnings("ignore", category=category, module=_DEPENDENCIES)
        warnings.filterwarnings("ignore", category=UserWarning, module=r"hydra(\.|$)")
        warnings.filterwarnings("ignore", _NOISE, UserWarning)


def report(error: BaseException) -> int | None:
    """Names a failure that is no fault of the program, and gives the exit status. Else None."""
    if isinstance(error, BrokenPipeError):
        # The reader has all that it wants. Python would complain again when it flushes at exit.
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
    """For fairseq's commands, which catch nothing."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if report(error) is None:
            previous(kind, error, trace)

    sys.excepthook = hook
