"""The passages of a document: its paragraphs, headings, list items and table cells."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fairseq_levt.text.markup.prose import Piece, Prose, raw_text

# Returns the file's text for a translation, given the places of its markup. It raises a
# `SentenceError` if the format cannot express it.
Writer = Callable[[Prose, str, Sequence[range]], str]


class Passage(NamedTuple):
    start: int  # in the document's characters
    end: int
    prose: Prose
    write: Writer


def plain_passages(source: str) -> list[Passage]:
    """Return a plain text as one passage, in which every character stands for itself."""
    return [Passage(0, len(source), Prose([Piece(source, source)]), lambda _, text, places: text)]


class PassageBuilder:
    """Collects the adjacent pieces that a parser finds, until a block ends."""

    def __init__(self) -> None:
        self.passages: list[Passage] = []
        self.pieces: list[Piece] = []
        self._start = 0

    def add(self, start: int, piece: Piece) -> None:
        if piece.text.isspace() and not self.pieces:
            return
        if not self.pieces:
            self._start = start
        elif piece.text == " " == self.pieces[-1].text:
            piece = Piece(self.pieces.pop().raw + piece.raw, " ")
        self.pieces.append(piece)

    def add_all(self, start: int, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            self.add(start, piece)
            start += len(piece.raw)

    def end_block(self, write: Writer) -> None:
        pieces, self.pieces = self.pieces, []
        while pieces and pieces[-1].text.isspace():
            pieces.pop()
        if pieces and (prose := Prose(pieces)).has_words:
            end = self._start + len(raw_text(pieces))
            self.passages.append(Passage(self._start, end, prose, write))
