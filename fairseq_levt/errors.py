"""Exceptions that stand for a user's mistake."""

import importlib
from collections.abc import Sequence
from typing import Any


class LevtError(ValueError):
    """Bad input or flags. The message gives the cause and the cure, and needs no traceback."""


class MissingFile(LevtError, FileNotFoundError):
    """fairseq's own callers expect the second kind."""


class SentenceError(LevtError):
    """One sentence of a batch is refused. Callers that know its line name that instead."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(f"Sentence {row + 1} is refused: {reason}.")
        self.row, self.reason = row, reason

    def at_line(self, number: int) -> LevtError:
        return LevtError(f"Line {number} is refused: {self.reason}.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process sends its errors pickled."""
        return type(self), (self.row, self.reason)


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_range(flag: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise LevtError(f"{flag} is {value}; give a value from {low:g} to {high:g}.")


def check_choice(flag: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise LevtError(f"{flag} is {value}; choose one of {', '.join(choices)}.")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A library that only an optional extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        cure = f"run `pip install 'fairseq-levt[{extra}]'`"
        raise LevtError(f"{purpose} needs {module.partition('.')[0]}; {cure}.") from None


def import_torch(purpose: str) -> Any:
    try:
        return importlib.import_module("torch")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise LevtError(
            f"{purpose} needs torch, which is not installed; run `pip install torch`."
        ) from None
