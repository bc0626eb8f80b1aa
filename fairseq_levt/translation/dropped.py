"""The reasons why a teacher's translation cannot serve as a training target."""

import collections
import enum
from collections.abc import Iterable


class Dropped(enum.IntEnum):
    """The reason for a missing translation. It is a number, so it can be stored in JSON."""

    LONG_SOURCE = enum.auto()
    UNKNOWN = enum.auto()
    CUT = enum.auto()
    EMPTY = enum.auto()


_DESCRIPTIONS = {
    Dropped.LONG_SOURCE: "were too long for the teacher",
    Dropped.UNKNOWN: "had text that the teacher's vocabulary lacks",
    Dropped.CUT: "reached --max-len-b",
    Dropped.EMPTY: "got no words",
}


def describe(reasons: Iterable[int]) -> str:
    """Count each reason, as in "2 were too long for the teacher, 1 got no words"."""
    counts = collections.Counter(reasons)
    return ", ".join(
        f"{counts[each]} {text}" for each, text in _DESCRIPTIONS.items() if counts[each]
    )
