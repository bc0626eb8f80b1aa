"""The passages of a document: its paragraphs, headings, list items, table cells and labels."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairseq_levt.text.lines import MAX_LINE_BYTES
from fairseq_levt.text.markup.prose import Piece, Prose, raw_text

# Returns the file's text for a translation, given the places of its markup. It raises a
# `SentenceError` if the format cannot express it.
Writer = Callable[[Prose, str, Sequence[range]], str]

_DEPTH_CHANGES: dict[str | None, int] = {"opening": 1, "closing": -1}
# What starts a link, an image, a button or a custom element, in HTML or Markdown.
_LABEL = re.compile(r"(?i)<(?:a|button|label|\w+-[\w-]*)[\s>]|!?\[")
_ANCHORS = re.compile(r'(?:<a id="[^"]*"></a>)+')
_SEPARATORS = frozenset("|·•\u203a")


class Passage(NamedTuple):
    start: int  # in the document's characters
    end: int
    prose: Prose
    write: Writer


@dataclass
class Contents:
    """What a reader finds in a document."""

    passages: list[Passage] = field(default_factory=list)
    language: str = ""  # that it declares for all its text
    language_codes: list[range] = field(default_factory=list)  # where it names the source language

    def add(self, start: int, pieces: Sequence[Piece], write: Writer) -> None:
        """Add a passage, without the white space around it, unless it has no words."""
        first, last = 0, len(pieces)
        while first < last and pieces[first].text.isspace():
            first += 1
        while first < last and pieces[last - 1].text.isspace():
            last -= 1
        if _has_words(inner := pieces[first:last]):
            start += len(raw_text(pieces[:first]))
            self.passages.append(Passage(start, start + len(raw_text(inner)), Prose(inner), write))

    def add_quoted(self, start: int, raw: str, text: str, spell: Callable[[str], str]) -> None:
        """Add a value that has no markup, such as an attribute's, with its quotes."""
        if not (text := text.strip()):
            return
        before, found, after = raw.partition(text)
        pieces = [Piece(before, ""), Piece(text, text), Piece(after, "")]
        self.add(start, pieces if found else [Piece(raw, text)], lambda _, new, __: spell(new))


def plain_passages(source: str, language: str = "") -> Contents:
    """Return a plain text as one passage, in which every character stands for itself."""
    return Contents([Passage(0, len(source), Prose([Piece(source, source)]), lambda _, t, __: t)])


def line_passages(source: str, language: str = "") -> Contents:
    """Return each line of a plain text as a passage."""
    contents = Contents()
    for line in re.finditer(r"\S(?:.*\S)?", source):
        contents.add(line.start(), [Piece(line[0], line[0])], lambda _, text, __: text)
    return contents


class PassageBuilder:
    """Collects the adjacent pieces that a parser finds in a `source`, until a block ends."""

    def __init__(self, source: str, contents: Contents) -> None:
        self.source, self.contents = source, contents
        self.pieces: list[Piece] = []
        self.end = 0  # of the last piece
        self._start = self._length = 0
        self._first_copied: int | None = None

    def add(
        self, start: int, pieces: Iterable[Piece], end: int, *, is_copied: bool = False
    ) -> None:
        """Add the pieces of some characters. Copied ones, as in `<code>`, join into one piece."""
        if not self.pieces:
            self._start = start
        self.end = end
        if not is_copied:
            self._join_copied()
        elif self._first_copied is None:
            self._first_copied = len(self.pieces)
        for piece in pieces:
            if self._length > MAX_LINE_BYTES:  # It will be refused, whatever follows.
                return
            self._length += 0 if piece.subtype or is_copied else len(piece.text)
            if self.pieces and piece.text == " " == self.pieces[-1].text:
                piece = Piece(self.pieces.pop().raw + piece.raw, " ")
            self.pieces.append(piece)

    def end_block(self, write: Writer) -> None:
        # Words must not move into an element that is copied, and that this block does not close.
        if self._first_copied is not None and _depth(self.pieces[self._first_copied :]) > 0:
            del self.pieces[self._first_copied :]
        self._join_copied()
        pieces, start = _with_wordless_pairs_joined(self.pieces), self._start
        if self._length > MAX_LINE_BYTES:
            raw = self.source[start : self.end]
            pieces = [Piece(raw, raw[: MAX_LINE_BYTES + 1])]
        while pieces and _ANCHORS.fullmatch(pieces[-1].raw):
            pieces.pop()
        for part in _split_at_labels(pieces):
            self.contents.add(start, part, write)
            start += len(raw_text(part))
        self.pieces, self._length = [], 0

    def _join_copied(self) -> None:
        first, self._first_copied = self._first_copied, None
        if first is None:
            return
        inner = [at for at in range(first, len(self.pieces)) if not self.pieces[at].text.isspace()]
        if inner and not (len(inner) == 1 and self.pieces[inner[0]].subtype):
            run = self.pieces[inner[0] : inner[-1] + 1]
            subtype = "code" if not _depth(run) else "opening" if _depth(run) > 0 else "closing"
            self.pieces[inner[0] : inner[-1] + 1] = [Piece.markup(raw_text(run), subtype)]


def _depth(pieces: Iterable[Piece]) -> int:
    return sum(_DEPTH_CHANGES.get(piece.subtype, 0) for piece in pieces)


def _plain_text(pieces: Iterable[Piece]) -> str:
    return "".join(piece.text for piece in pieces if not piece.subtype)


def _has_words(pieces: Iterable[Piece]) -> bool:
    return any(any(map(str.isalpha, piece.text)) for piece in pieces if not piece.subtype)


def _with_wordless_pairs_joined(pieces: Sequence[Piece]) -> list[Piece]:
    """Make one piece of an element with nothing to translate, such as a link around some code."""
    result, openings = list[Piece](), list[int]()
    for piece in pieces:
        result.append(piece)
        if piece.subtype == "opening":
            openings.append(len(result) - 1)
        elif piece.subtype == "closing" and openings:
            element = result[(first := openings.pop()) :]
            if _has_words(element):
                openings.clear()  # The elements around it have words too.
            elif _LABEL.match(element[0].text) or not _plain_text(element):
                is_seen = any(each.subtype != "symbol" for each in element[1:-1])
                result[first:] = [Piece.markup(raw_text(element), "code" if is_seen else "symbol")]
    return result


def _split_at_labels(pieces: Sequence[Piece], depth: int = 0) -> Iterator[Sequence[Piece]]:
    """Split a row of links or buttons, as in a menu. They are no sentence."""
    groups = list(_outermost(pieces))
    worded = [group for group in groups if _has_words(group)]
    is_row = all(map(_is_label, worded)) if len(worded) > 1 else all(map(_is_element, worded))
    if worded and is_row and depth < 20:
        parts = list[Sequence[Piece]]()
        for group in groups:
            inner = list(_split_at_labels(group[1:-1], depth + 1)) if _is_element(group) else []
            parts += [group[:1], *inner, group[-1:]] if len(inner) > 1 else [group]
        yield from parts if sum(map(_has_words, parts)) > 1 else [pieces]
        return
    part = list[Piece]()
    for before, group, after in zip([[], *groups], groups, [*groups[1:], []], strict=False):
        signs = [piece for piece in group if piece.text != " "]
        beside_labels = signs[:1] * _is_label(before) + signs[-1:] * _is_label(after)
        for piece in group:
            if piece.text in _SEPARATORS and any(piece is each for each in beside_labels):
                yield from (part, [piece])
                part = []
            else:
                part.append(piece)
    yield part


def _outermost(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Group pieces into the outermost elements, and the runs between them."""
    group, depth = list[Piece](), 0
    for piece in pieces:
        if piece.subtype == "opening" and not depth and group:
            yield group
            group = []
        group.append(piece)
        depth = max(depth + _DEPTH_CHANGES.get(piece.subtype, 0), 0)
        if piece.subtype == "closing" and not depth:
            yield group
            group = []
    if group:
        yield group


def _is_element(group: Sequence[Piece]) -> bool:
    return bool(group) and group[0].subtype == "opening" and group[-1].subtype == "closing"


def _is_label(group: Sequence[Piece]) -> bool:
    """Tell a link, a button or `<span>Home</span>` from the styled parts of one sentence."""
    if not _is_element(group):
        return False
    wrappers = itertools.takewhile(lambda piece: piece.subtype or piece.text == " ", group)
    text = _plain_text(group)
    return any(_LABEL.match(piece.text) for piece in wrappers) or (
        text[:1].isupper() and text == text.strip()
    )
