"""Finds the prose of an HTML page with turbohtml's tokeniser, which follows the HTML standard."""

import html
import re
from collections.abc import Iterator, Sequence
from typing import Any

import turbohtml
from turbohtml import TokenType

from fairseq_levt.files.documents.passages import Passage, PassageBuilder
from fairseq_levt.text.markup.prose import Piece, Prose, raw_text, unwrapped

# These stand inside a sentence. Any other element ends the passage.
_INLINE = frozenset(
    "a abbr acronym b bdi bdo big cite code data del dfn em font i img ins kbd mark math nobr q s "
    "samp small span strike strong sub sup time tt u var wbr".split()
)
_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())
# The content of these is not prose.
_VERBATIM = frozenset(
    "code iframe kbd listing math noembed noframes plaintext pre samp script style svg textarea tt "
    "var xmp".split()
)
_LINE_ENDING = re.compile(r"\r\n?|\n")


def find_passages(page: str, offset: int = 0) -> list[Passage]:
    """Find the passages of a page, or of a part of a document that starts at this `offset`."""
    builder, verbatim, start_of_verbatim = PassageBuilder(), Verbatim(), 0
    for token, start, end in _tokens(page):
        raw = page[start:end]
        if verbatim.tag:
            is_inline = verbatim.tag in _INLINE
            if verbatim.ends_at(token) and is_inline:
                piece = Piece.markup(page[start_of_verbatim:end], "code")
                builder.add(offset + start_of_verbatim, piece)
            continue
        if token.tag and token.tag not in _INLINE:
            builder.end_block(_write)
        if verbatim.starts_at(token):
            start_of_verbatim = start
        elif token.tag in _INLINE:
            builder.add(offset + start, Piece.markup(raw, subtype_of(token)))
        elif token.type == TokenType.CHARACTER_REFERENCE:
            builder.add(offset + start, Piece(raw, " " if token.data in "\t\n\r" else token.data))
        elif token.type == TokenType.TEXT and _LINE_ENDING.sub("\n", raw) == token.data:
            builder.add_all(offset + start, list(unwrapped(raw)))
        elif token.type == TokenType.COMMENT and builder.pieces:
            builder.add(offset + start, Piece.markup(raw, "symbol"))
        else:
            builder.end_block(_write)
    builder.end_block(_write)
    return builder.passages


def first_token(raw: str) -> Any:
    return next(iter(turbohtml.tokenize(raw)))


def subtype_of(token: Any) -> str:
    """Return how a tag or a comment inside a sentence behaves, as `ProtectedRange` names it."""
    if token.type == TokenType.END_TAG:
        return "closing"
    is_pair = token.type == TokenType.START_TAG and not (token.tag in _VOID or token.self_closing)
    return "opening" if is_pair else "lone" if token.tag == "img" else "symbol"


class Verbatim:
    """Follows the tags of an element that is copied whole, such as `<code>`."""

    def __init__(self) -> None:
        self.tag: str | None = None
        self._depth = 0

    def starts_at(self, token: Any) -> bool:
        if subtype_of(token) == "opening":
            attributes = dict(token.attrs)
            is_marked = (attributes.get("translate") or "").lower() == "no"
            classes = (attributes.get("class") or "").split()
            if token.tag in _VERBATIM or is_marked or "notranslate" in classes:
                self.tag, self._depth = token.tag, 1
        return self.tag is not None

    def ends_at(self, token: Any) -> bool:
        if token.tag == self.tag:
            self._depth += {"opening": 1, "closing": -1}.get(subtype_of(token), 0)
        if not self._depth:
            self.tag = None
        return self.tag is None


def _tokens(page: str) -> Iterator[tuple[Any, int, int]]:
    """Return each token with its start and end."""
    lines = [0, *(ending.end() for ending in _LINE_ENDING.finditer(page))]
    tokens = list(turbohtml.tokenize(page, resolve_references=False, capture_source=True))
    starts = [lines[token.line - 1] + token.col for token in tokens]
    return zip(tokens, starts, [*starts[1:], len(page)], strict=False)


def _write(prose: Prose, translation: str, places: Sequence[range]) -> str:
    # A bare `<` or `&` of the source could start a tag or an entity next to other words.
    pieces = prose.rewritten(translation, places, lambda c: html.escape(c, quote=False))
    following = [piece.raw[:1] for piece in pieces[1:]] + [""]
    return raw_text(
        piece._replace(raw=html.escape(piece.raw))
        if piece.raw in ("<", "&") and not after.isspace()
        else piece
        for piece, after in zip(pieces, following, strict=False)
    )
