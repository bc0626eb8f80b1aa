"""Replaces parts of a file's text, and follows its line endings."""

import re
from collections.abc import Iterable


def spliced(text: str, changes: Iterable[tuple[range, str]]) -> str:
    """Replace each range of a text with its new characters. The ranges must not overlap."""
    parts, done = [], 0
    for place, new in sorted(changes, key=lambda change: (change[0].start, change[0].stop)):
        parts += [text[done : place.start], new]
        done = place.stop
    return "".join(parts) + text[done:]


def line_ending(text: str) -> str:
    """Return the ending that most lines of a text have."""
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_line_ending(text: str, ending: str) -> str:
    """Give a text another line ending, unless that is already its usual one."""
    return text if line_ending(text) == ending else re.sub(r"\r?\n", ending, text)
