"""The interface to localisation catalogues, which the PO and XLIFF readers implement."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

COMMENT_MARK = "levt: "  # starts each comment that we write on an entry


class Pair(NamedTuple):
    source: str
    target: str
    context: str = ""  # tells apart two meanings of one source, as PO's `msgctxt` does


class UntranslatedEntry(NamedTuple):
    """A catalogue entry that has no translation yet."""

    name: str  # identifies the entry in error messages
    sources: Sequence[str]  # one text, or a singular and a plural
    fill: Callable[[Sequence[str]], None]  # stores their translations, marked for review
    context: str = ""
    formats: Sequence[str] = ()  # gettext's flags, such as `c-format`
    previous: Sequence[Pair] = ()  # for each source: its older wording, and the translation of that
    comment: Callable[[str], None] | None = None  # writes a comment, in place of our earlier one


class Catalogue(Protocol):
    def __init__(
        self, path: Path, languages: tuple[str, str], content: bytes | None = None
    ) -> None: ...

    def pairs(self) -> Iterator[Pair]:
        """Yield each source with its translation, unless that is marked for review."""

    def sources(self) -> Iterator[str]:
        """Yield the source of every entry, translated or not."""

    def blanks(self) -> Iterator[UntranslatedEntry]: ...

    def outdated(self) -> Iterator[UntranslatedEntry]:
        """Yield the entries whose translation is that of a previous source."""

    def as_bytes(self) -> bytes: ...
