"""Finds the prose of a Markdown file with pyromark, a CommonMark parser that gives positions."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyromark
from pyromark import Options

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.documents import html
from fairseq_levt.files.documents.passages import Passage, PassageBuilder
from fairseq_levt.text.markup.prose import Piece, Prose, raw_text, unwrapped

_OPTIONS = (
    Options.ENABLE_FOOTNOTES
    | Options.ENABLE_GFM
    | Options.ENABLE_HEADING_ATTRIBUTES
    | Options.ENABLE_MATH
    | Options.ENABLE_PLUSES_DELIMITED_METADATA_BLOCKS
    | Options.ENABLE_STRIKETHROUGH
    | Options.ENABLE_TABLES
    | Options.ENABLE_TASKLISTS
    | Options.ENABLE_YAML_STYLE_METADATA_BLOCKS
)
_STYLES = ("Emphasis", "Strong", "Strikethrough")
_LINKS = ("Link", "Image")
_LONE = {
    **dict.fromkeys(("Code", "InlineMath", "DisplayMath"), "code"),
    "FootnoteReference": "symbol",
}
_NOT_PROSE = ("CodeBlock", "MetadataBlock", "HtmlBlock")
# Site generators read such lines, as `:::note` or `{% include a.html %}`. CommonMark sees text.
_DIRECTIVE = re.compile(r"(?::::|!!! |\{%|\{\{[<%]|\{:|\[TOC\]|\[\[_TOC_\]\])[^\r\n]*")
_ESCAPED = frozenset("\\`*_[]<>&|~$#")
_LIST_MARK = re.compile(r"\A(\d*)((?<=\d)[.)]|(?<!\d)[-+])(?= |$)")


class _Event(NamedTuple):
    kind: str  # such as `Start`, `End` or `Text`
    name: str  # of the element that starts or ends
    value: Any
    start: int
    end: int


def find_passages(source: str) -> list[Passage]:
    return _Reader(source).read()


def outline(source: str) -> list[str]:
    """List the blocks of a document, which a translation must not change."""
    starts = (event.name for event in _events(source) if event.kind == "Start")
    return [name for name in starts if name not in (*_STYLES, *_LINKS)]


def _events(source: str) -> Iterator[_Event]:
    """Yield the parser's events, with offsets in characters and not in bytes."""
    offsets = [at for at, c in enumerate(source) for _ in c.encode()] + [len(source)]
    for event, place in pyromark.events_with_range(source, options=_OPTIONS):
        kind, value = _unpacked(event)
        name, value = _unpacked(value) if kind in ("Start", "End") else ("", value)
        yield _Event(kind, name, value, offsets[place["start"]], offsets[place["end"]])


def _unpacked(variant: Any) -> tuple[str, Any]:
    return (variant, None) if isinstance(variant, str) else next(iter(variant.items()))


class _Reader:
    """Walks through a document's events, and gives every character of a passage to a piece."""

    def __init__(self, source: str) -> None:
        self.source, self.events, self.builder = source, _events(source), PassageBuilder()
        self.done = 0  # the end of the last piece
        self.open: list[_Event] = []  # the styles and links around this point
        self.block = ""
        self.verbatim, self.start_of_verbatim = html.Verbatim(), 0
        self.skipped_until = 0  # the end of the last directive

    def read(self) -> list[Passage]:
        for event in self.events:
            if event.start < self.skipped_until and not _ends_a_block(event):
                continue
            if event.name in _NOT_PROSE:
                self._end_block()
                self._skip_block(event)
            elif event.kind == "InlineHtml":
                self._html(event)
            elif self.verbatim.tag and (event.name in (*_STYLES, *_LINKS) or not event.name):
                continue
            elif event.name in (*_STYLES, *_LINKS):
                (self._open if event.kind == "Start" else self._close)(event)
            elif event.kind in _LONE:
                self._markup(event.start, event.end, _LONE[event.kind])
            elif event.kind == "Text":
                self._text(event)
            elif event.kind == "SoftBreak":
                self._add(event.start, Piece(self.source[event.start : event.end], " "))
            elif event.kind == "HardBreak" and self.open:
                self._markup(event.start, event.end, "symbol")
            else:
                self._end_block()
                self.block = event.name or self.block
        return self.builder.passages

    def _end_block(self) -> None:
        self.verbatim = html.Verbatim()
        is_one_line = self.block in ("Heading", "TableCell")
        self.builder.end_block(functools.partial(_write, is_one_line=is_one_line))

    def _skip_block(self, start: _Event) -> None:
        inside = list(itertools.takewhile(lambda event: event.kind != "End", self.events))
        if start.name == "HtmlBlock" and inside:
            first, last = inside[0].start, inside[-1].end
            # In a quotation, each line would also hold a `>` that is not part of the HTML.
            if self.source[first:last].split() == "".join(e.value for e in inside).split():
                self.builder.passages += html.find_passages(self.source[first:last], first)

    def _add(self, start: int, piece: Piece) -> None:
        """Add a piece. What the parser skipped before it is a line's indent, or its `>`."""
        if self.builder.pieces and (skipped := self.source[self.done : start]):
            last = self.builder.pieces[-1]
            if piece.text == " " and last.text != " ":
                piece, start = Piece(skipped + piece.raw, " "), self.done
            else:
                self.builder.pieces[-1] = last._replace(raw=last.raw + skipped)
        self.builder.add(start, piece)
        self.done = start + len(piece.raw)

    def _markup(self, start: int, end: int, subtype: str) -> None:
        self._add(start, Piece.markup(self.source[start:end], subtype))

    def _text(self, event: _Event) -> None:
        source, (start, end) = self.source, (event.start, event.end)
        starts_a_line = not self.builder.pieces or "\n" in self.builder.pieces[-1].raw
        if starts_a_line and not self.open and (directive := _DIRECTIVE.match(source, start)):
            self._end_block()
            self.skipped_until = directive.end()
            return
        if source[start:end] != event.value:
            text = event.value if event.value.strip("\t\n\r") else " "
            self._add(start, Piece(source[start:end], text))
            return
        if start > self.done and source[start - 1] == "\\" and start < end:
            self._add(start - 1, Piece(source[start - 1 : start + 1], source[start]))
            start += 1
        for piece in unwrapped(source[start:end]):
            self._add(start, piece)
            start += len(piece.raw)

    def _html(self, event: _Event) -> None:
        token = html.first_token(event.value)
        if self.verbatim.tag:
            if self.verbatim.ends_at(token):
                self._markup(self.start_of_verbatim, event.end, "code")
        elif self.verbatim.starts_at(token):
            self.start_of_verbatim = event.start
        else:
            self._markup(event.start, event.end, html.subtype_of(token))

    def _open(self, event: _Event) -> None:
        if event.name in _LINKS and event.value["link_type"] in ("Autolink", "Email"):
            self._markup(event.start, event.end, "url")
            list(itertools.takewhile(lambda other: other.kind != "End", self.events))
            return
        self.open.append(event)
        self._markup(event.start, event.start + self._width(event), "opening")

    def _close(self, event: _Event) -> None:
        if not self.open:  # It began inside an element that is copied whole.
            self._end_block()
            return
        opening = self.open.pop()
        if event.name in _STYLES:
            self._markup(event.end - self._width(opening), event.end, "closing")
            return
        start, kind = self.source.index("]", self.done), opening.value["link_type"]
        end = event.end + len("[]") * (kind == "Collapsed" and self.source[event.end - 2] != "[")
        self._markup(start, end, "closing")
        if kind in ("Shortcut", "Collapsed"):
            # Its text is also the name of its target, which a translation must then spell out.
            piece = self.builder.pieces[-1]
            self.builder.pieces[-1] = piece._replace(text=f"][{opening.value['id']}]")

    def _width(self, opening: _Event) -> int:
        is_double = self.source.startswith("~~", opening.start) and opening.name == "Strikethrough"
        return 2 if is_double or opening.name in ("Strong", "Image") else 1


def _ends_a_block(event: _Event) -> bool:
    return event.kind == "End" and event.name not in (*_STYLES, *_LINKS)


def _write(prose: Prose, translation: str, places: Sequence[range], *, is_one_line: bool) -> str:
    """Write a translation with no escapes, or else with all, whichever reads back as meant."""
    plain = prose.rewritten(translation, places, lambda c: "\\|" if c == "|" else c)
    escaped = prose.rewritten(
        translation, places, lambda c: f"\\{c}" if c in _ESCAPED else c, keeps_spelling=False
    )
    if not is_one_line and (mark := _LIST_MARK.match(raw_text(escaped[:12]))):
        escaped[len(mark[1])] = Piece(f"\\{mark[2]}", mark[2])
    for pieces in (plain, escaped, _with_styles_on_whole_words(escaped)):
        if _reads_back(pieces, "# " * is_one_line):
            return _with_link_names(pieces)
    raise SentenceError(0, "its translation would damage the Markdown around it")


def _with_styles_on_whole_words(pieces: Sequence[Piece]) -> list[Piece]:
    """Move each `*`, `_` and `~` outwards to a space, since they do not work beside every sign."""
    moved = list(pieces)
    for subtype in ("opening", "closing"):
        moved.reverse()
        for at in reversed(range(len(moved))):
            is_style = moved[at].subtype == subtype and moved[at].text[0] in "*_~"
            while is_style and at + 1 < len(moved) and not moved[at + 1].subtype:
                if moved[at + 1].text.isspace():
                    break
                moved[at], moved[at + 1] = moved[at + 1], moved[at]
                at += 1
    return moved


def _reads_back(pieces: Sequence[Piece], prefix: str) -> bool:
    """Parse the pieces apart from their document, and check that only their markup is markup."""
    events = list(_events(prefix + "".join(map(_stand_alone, pieces))))
    text = "".join(
        event.value if event.kind == "Text" else " " * (event.kind == "SoftBreak")
        for event in events
    )
    meant = "".join(piece.text for piece in pieces if not piece.subtype)
    blocks = sum(_ends_a_block(event) for event in events)
    return (
        blocks == 1
        and events[0].name in ("Paragraph", "Heading")
        and (text.split() == meant.split())
    )


def _stand_alone(piece: Piece) -> str:
    """Spell a piece without what depends on the document: indents and the targets of links."""
    if not piece.subtype:
        return "\n" if "\n" in piece.raw else piece.raw
    if piece.text[0] == "]":
        return "](target)"
    return piece.text if piece.text[0] in "*_~`[!$" and piece.subtype != "symbol" else "<x/>"


def _with_link_names(pieces: Sequence[Piece]) -> str:
    """Join pieces. A link such as `[manual]` becomes `[Handbuch][manual]` if its text changed."""
    raws, starts = list[str](), list[int]()
    for raw, text, subtype in pieces:
        if subtype == "opening" and text.endswith("["):
            starts.append(len(raws) + 1)
        elif subtype == "closing" and text[0] == "]":
            words = "".join(raws[starts.pop() :]) if starts else ""
            if raw.rstrip() in ("]", "][]") and words.split() != text[2:-1].split():
                raws.append(text)
                continue
        raws.append(raw)
    return "".join(raws)
