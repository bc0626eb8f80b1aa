"""The input of the pipeline: a text to translate, with its draft and terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_levt.text.lines import MAX_LINE_BYTES
from fairseq_levt.text.markup.spans import ProtectedRange


class Tokens(list[int]):
    """Takes the place of text where fairseq has only tokens."""


class Previous(NamedTuple):
    """An earlier version of a segment with its translation, to be used as the segment's match."""

    source: str
    translation: str
    source_protected: Sequence[ProtectedRange] = ()
    translation_protected: Sequence[ProtectedRange] = ()


@dataclass(frozen=True)
class Segment:
    """A user's text with all that is known about it: a line, a paragraph or a catalogue entry."""

    source: str | Tokens
    draft: str | Tokens | None = None
    terms: Sequence[str | Tokens] | None = None
    prefix: Sequence[int] = ()
    protected: Sequence[ProtectedRange] = ()  # in order, and without overlap
    context: str | None = None  # chooses among a memory's translations of the same source
    previous: Previous | None = None  # It comes before the memory.

    def refusal(self) -> str | None:
        """Return the reason if the segment holds anything but text of an allowed size."""
        if isinstance(self.terms, str):
            return f"its terms are the string {self.terms[:40]!r}; give a list of them"
        for text in (self.source, self.draft or "", *(self.terms or ())):
            if isinstance(text, Tokens):
                continue
            if not isinstance(text, str):
                return f"it holds a {type(text).__name__} where text belongs"
            try:
                if len(text.encode()) > MAX_LINE_BYTES:
                    return f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes"
            except UnicodeEncodeError:
                return "it holds a lone surrogate; read the text as UTF-8"
        return None
