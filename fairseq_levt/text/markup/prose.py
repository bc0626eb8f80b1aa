"""Prose inside a file format: what the model reads of it, and how a translation is written back."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fairseq_levt.text.diffs import Diff
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.markup.spans import ProtectedRange

_WORDS_AND_SPACES = re.compile(r"([ \t\r\n\f]+)|[^ \t\r\n\f]+")


class Piece(NamedTuple):
    """Some characters of a file, such as `&amp;`, with the text that they stand for."""

    raw: str
    text: str
    subtype: str | None = None  # of a `ProtectedRange`, if the piece is markup

    @classmethod
    def markup(cls, raw: str, subtype: str) -> "Piece":
        return cls(raw, plain_spaced(raw) or "\ufffc", subtype)


def unwrapped(raw: str) -> Iterator[Piece]:
    """Split text in which any run of spaces and line breaks stands for one space."""
    for found in _WORDS_AND_SPACES.finditer(raw):
        yield Piece(found[0], " " if found[1] else found[0])


def raw_text(pieces: Iterable[Piece]) -> str:
    return "".join(piece.raw for piece in pieces)


class Prose:
    """A paragraph or a message, as plain `text` with `protected` ranges for its markup."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces
        self.markup = [piece for piece in pieces if piece.subtype]
        self.protected: list[ProtectedRange] = []
        self._raws: list[str | None] = []  # for each character of `text`; None inside markup
        for raw, text, subtype in pieces:
            if subtype:
                start = len(self._raws)
                self.protected.append(ProtectedRange(start, start + len(text), subtype))
                self._raws += [None] * len(text)
            else:
                self._raws += text if raw == text else [raw, *[""] * len(text)][: len(text)]
        self.text = "".join(piece.text for piece in pieces)

    @property
    def has_words(self) -> bool:
        return any(any(map(str.isalpha, p.text)) for p in self.pieces if not p.subtype)

    def raw_offset(self, offset: int) -> int:
        """Return the place in the file's own spelling that an offset in `text` stands for."""
        done = 0
        for raw, text, _ in self.pieces:
            if offset < len(text):
                return done + (offset if raw == text else 0)
            offset, done = offset - len(text), done + len(raw)
        return done

    def is_unchanged(self, translation: str) -> bool:
        return translation.split() == self.text.split()

    def rewritten(
        self,
        translation: str,
        places: Sequence[range],
        escape: Callable[[str], str],
        *,
        keeps_spelling: bool = True,
    ) -> list[Piece]:
        """Turn a translation into pieces of the file.

        Args:
            translation: the new text.
            places: where each of the `protected` ranges is in it.
            escape: returns the file's spelling of one character.
            keeps_spelling: write unchanged words and spaces as the file had them. This keeps its
                entities and line breaks.
        """
        kept: dict[int, str | None] = {}
        if keeps_spelling:
            diff = Diff(self.text, translation)
            for before, after in diff.pairs:
                if diff.is_kept(before, after):
                    kept.update(zip(after, self._raws[before.start : before.stop], strict=True))

        def free(start: int, end: int) -> Iterator[Piece]:
            for at, character in enumerate(translation[start:end], start):
                raw = kept.get(at)
                yield Piece(escape(character) if raw is None else raw, character)

        pieces, done = list[Piece](), 0
        placed = zip(places, self.markup, strict=True)
        for place, markup in sorted(placed, key=lambda pair: pair[0].start):
            pieces += [*free(done, place.start), markup]
            done = place.stop
        return [*pieces, *free(done, len(translation))]
