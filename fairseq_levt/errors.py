"""Exceptions for a user's mistakes, and the checks that raise them."""

import importlib
from collections.abc import Sequence
from typing import Any


class LevtError(ValueError):
    """Bad input or flags. The message says what is wrong and how to fix it, in one line."""


class MissingFile(LevtError, FileNotFoundError):
    """A file does not exist. It is also a `FileNotFoundError`, which fairseq's code expects."""


class SentenceError(LevtError):
    """One sentence of a batch is refused. `at_line` names it by its line in the input instead."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(f"Sentence {row + 1} is refused: {reason}.")
        self.row, self.reason = row, reason

    def at_line(self, number: int) -> LevtError:
        return LevtError(f"Line {number} is refused: {self.reason}.")

    def __reduce__(self) -> tuple[Any, ...]:
        """Support pickling, which worker processes use to send their errors."""
        return type(self), (self.row, self.reason)


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_range(flag: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise LevtError(f"{flag} is {value}; give a value from {low:g} to {high:g}.")


def check_choice(flag: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise LevtError(f"{flag} is {value}; choose one of {', '.join(choices)}.")


def import_extra(module: str, requirement: str, purpose: str) -> Any:
    """Import an optional library, or tell the user to install its pip `requirement`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        cure = f"run `pip install '{requirement}'`"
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
