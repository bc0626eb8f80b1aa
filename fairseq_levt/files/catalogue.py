"""What the formats of catalogues have in common."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol


class UntranslatedEntry(NamedTuple):
    """An entry that lacks its translation."""

    name: str  # how a message points to it
    sources: Sequence[str]  # one, or a singular and a plural
    fill: Callable[[Sequence[str]], None]  # takes their translations, and marks them for review


class Catalogue(Protocol):
    protects: str  # the kinds of span without which the file would be invalid

    def __init__(self, path: Path, languages: tuple[str, str]) -> None: ...

    def pairs(self) -> Iterator[tuple[str, str]]:
        """The translations that wait for no review."""

    def blanks(self) -> Iterator[UntranslatedEntry]: ...

    def as_bytes(self) -> bytes: ...
