"""The interface to localisation catalogues, which the PO and XLIFF readers implement."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol


class UntranslatedEntry(NamedTuple):
    """A catalogue entry that has no translation yet."""

    name: str  # identifies the entry in error messages
    sources: Sequence[str]  # one text, or a singular and a plural
    fill: Callable[[Sequence[str]], None]  # stores their translations, marked for review


class Catalogue(Protocol):
    protects: str  # the kinds of span that must be protected to keep the file valid

    def __init__(self, path: Path, languages: tuple[str, str]) -> None: ...

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yield each source with its translation, unless that is marked for review."""

    def blanks(self) -> Iterator[UntranslatedEntry]: ...

    def as_bytes(self) -> bytes: ...
