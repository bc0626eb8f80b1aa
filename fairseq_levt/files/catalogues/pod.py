"""The formatting codes of Perl's POD, such as `B<bold>`. po4a writes them for man pages too."""

import re
from collections.abc import Iterable, Iterator

import regex

from fairseq_levt.text.markup.prose import Piece

_CODE = regex.compile(
    r"(?<![A-Z])(?P<code>(?P<letter>[BCEFILRSXZ]|CW)"
    r"(?:(?P<start><<+\s+)(?P<text>.*?)(?P<end>\s+>>+)"
    r"|(?P<start><)(?P<text>(?P<inner>(?:[^<>]++|<(?&inner)>)*+))(?P<end>>)))",
    regex.DOTALL,
)
# Bold text is often a command or an option, which is copied. Two plain words in a row are prose.
_PROSE = re.compile(r"(?<![^\s>])[^\W\d_]{2,}\s+[^\W\d_]{2,}(?![\w(<-])|\A[a-z]+\s.*\s[a-z]+\Z")


def with_codes(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Make markup of the codes in plain pieces."""
    for piece in pieces:
        yield from _split(piece.raw) if not piece.subtype and piece.raw == piece.text else [piece]


def _split(text: str) -> Iterator[Piece]:
    done = 0
    for found in _CODE.finditer(text):
        yield Piece(before := text[done : found.start()], before)
        (start, end), done = found.span("text"), found.end()
        if found["letter"] == "L":  # Only `L<text|target>` has prose.
            end = start + max(found["text"].find("|"), 0)
        if found["letter"] in "BILRS" and _PROSE.search(text[start:end]):
            yield Piece.markup(text[found.start() : start], "opening")
            yield from _split(text[start:end])
            yield Piece.markup(text[end:done], "closing")
        else:
            yield Piece.markup(found[0], "symbol" if found["letter"] in "XZ" else "code")
    yield Piece(text[done:], text[done:])
