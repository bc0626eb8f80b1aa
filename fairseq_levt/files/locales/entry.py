"""The tree of entries that the reader of each locale format returns."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

Key = tuple[str, ...]  # the names from the root down to an entry

_ESCAPE = re.compile(r"(?s)\\(?:[uU]([0-9a-fA-F]{4})|(.))")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}
_ESCAPES = {"\\": "\\\\", **{control: f"\\{letter}" for letter, control in _CONTROLS.items()}}


@dataclass
class Entry:
    """A name with a value, or with further entries. Offsets count the file's characters."""

    name: str
    start: int  # of the whole entry, with its name
    end: int
    inside: range  # its value as the file spells it, or the part that holds its children
    text: str | None = None  # the value, if it is a message
    spell: Callable[[str], str] = str  # returns what to write `inside` for another text
    children: "list[Entry] | None" = None
    separator: str = ""  # stands between its children

    def walk(self, key: Key = ()) -> Iterator[tuple[Key, "Entry"]]:
        """Yield this entry and all below it, each with its key."""
        yield key, self
        for child in self.children or ():
            yield from child.walk((*key, child.name))


class BadSyntax(Exception):
    """A reader cannot go on at some offset."""

    def __init__(self, offset: int, reason: str) -> None:
        self.offset, self.reason = offset, reason


def unescaped(raw: str) -> str:
    """Read the backslash escapes that Android, Apple and Java share."""
    text = _ESCAPE.sub(
        lambda found: chr(int(found[1], 16)) if found[1] else _CONTROLS.get(found[2], found[2]), raw
    )
    # An emoji is escaped as two surrogates, which this joins.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def escaped(text: str, quotes: str = "") -> str:
    """Write backslashes, control characters and these `quotes` as escapes."""
    return "".join(f"\\{c}" if c in quotes else _ESCAPES.get(c, c) for c in text)
