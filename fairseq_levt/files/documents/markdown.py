"""Finds the prose of a Markdown file."""

import collections
import functools
import html as entities
import itertools
import re
from collections.abc import Iterable, Iterator

from turbohtml import TokenType

from fairseq_levt.files.documents import front_matter, html
from fairseq_levt.files.documents.markdown_events import (
    BLOCK_HEADER,
    LINKS,
    STYLES,
    Event,
    link_names,
    parse,
)
from fairseq_levt.files.documents.markdown_writing import write
from fairseq_levt.files.documents.passages import Contents, PassageBuilder
from fairseq_levt.files.documents.scopes import RAW_TEXT, Scope, Token, scopes_of, tokens_of
from fairseq_levt.text.markup.prose import Piece, unwrapped

_LONE = {
    **dict.fromkeys(("Code", "InlineMath", "DisplayMath"), "code"),
    "FootnoteReference": "symbol",
}
_ATTRIBUTE_LIST = r"\{(?::| *(?:[.#][A-Za-z]|[\w-]+=))[^{}\n]*\}"  # as in `[a](b){ .button }`
# Site generators read such lines, as `:::note` or `{% include a.html %}`. CommonMark sees text.
_DIRECTIVE = re.compile(
    r"(?::::|///+(?!\S))[^\r\n]*(?:\r?\n {4,}(?:[\w-]+:|- )[^\r\n]*)*"
    rf"|(?:{BLOCK_HEADER}|{_ATTRIBUTE_LIST}(?=[ \t]*(?![^\r\n]))|\*\[[^\]\n]+\]:|-+8<-+"
    r"|\[[^\]\n]+\]: +\S+(?![^\r\n])|\{%|\{\{[<%]|\{:|\[TOC\]|\[\[_TOC_\]\])[^\r\n]*"
)
# The prose in such a line: a block's title, or the meaning of an abbreviation.
_TITLE = re.compile(rf'{BLOCK_HEADER}[^"]*"(.*)"|///+[^|\n]*\|(.*)|\*\[.*?\]:(.*)')
_ATTRIBUTES = re.compile(_ATTRIBUTE_LIST)
# MkDocs' icons and keys, and its marks around highlighted and underlined words.
_INLINE_EXTENSION = re.compile(
    rf":[a-z][\w+-]*:{_ATTRIBUTE_LIST}|\+\+[\w-]+(?:\+[\w-]+)*\+\+"
    r"|(?<!\S)(==|\^\^)(\w[^=^]*)(?<! )\1"
)
_LINK_TITLE = re.compile(r"""\s("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')\s*\)\Z""")


def read(source: str, language: str = "") -> Contents:
    reader = _Reader(source, language, link_names(source))
    front_matter.read(source, reader.contents, language)
    return reader.read()


def _with_html_tokens(source: str, names: set[str]) -> Iterator[Event]:
    """Yield a document's events. Each of HTML has its tokens as its value, and code has none."""
    events = parse(source, names)
    for event in events:
        if event.name in ("CodeBlock", "HtmlBlock"):
            lines = list(itertools.takewhile(lambda other: other.kind != "End", events))
            # In a quotation, each line starts with a `>` that is not part of the HTML.
            page = "".join(
                source[line.start : line.end].rjust(line.end - before.end)
                for before, line in itertools.pairwise([event._replace(end=event.start), *lines])
                if event.name == "HtmlBlock" and line.start >= before.end
            )
            event = Event("Html", "", tokens_of(page, event.start), event.start, event.end)
        elif event.kind in ("Html", "InlineHtml"):
            tokens = tokens_of(source[event.start : event.end], event.start)
            event = event._replace(value=tokens[:1])
        yield event


def _scopes(events: Iterable[Event], language: str) -> dict[int, Scope]:
    """Return the scope of each HTML token and each other piece of text, by its start."""
    tokens, unclosed = list[Token](), collections.Counter[str]()
    for event in events:
        if event.kind == "Html":
            tokens += event.value
        elif event.kind == "InlineHtml":
            for token in event.value:
                if token.tag in RAW_TEXT:  # Prose may mention `<title>`.
                    token = tokens_of(f"<{'/' * (token.subtype == 'closing')}code>", token.start)[0]
                unclosed[token.tag] += {"opening": 1, "closing": -1}.get(token.subtype, 0)
                tokens.append(token)
        elif tokens and event.is_block:
            # A tag that a paragraph leaves open, such as `<code>`, does not reach past it.
            for raw in [*(f"</{tag}>" for tag in unclosed.elements()), "</p>"]:
                tokens.append(Token(TokenType.END_TAG, -1, raw, raw[2:-1]))
            unclosed.clear()
        elif tokens and event.kind != "End":
            tokens.append(Token(TokenType.TEXT, event.start, "", text="text"))
    scopes = scopes_of(tokens, language) if tokens else []
    return {token.start: scope for token, scope in zip(tokens, scopes, strict=True)}


class _Reader:
    """Walks through a document's events, and gives every character of a passage to a piece."""

    def __init__(self, source: str, language: str, names: set[str]) -> None:
        self.source, self.language, self.contents = source, language, Contents()
        self.builder, self.names = PassageBuilder(source, self.contents), names
        events = list(_with_html_tokens(source, names))
        self.events, self.scopes, self.scope = iter(events), _scopes(events, language), Scope()
        self.open: list[tuple[Event, Scope]] = []  # the styles and links around this point
        self.block = ""
        self.skipped_until = 0  # the end of the last directive or list of attributes

    def read(self) -> Contents:
        for event in self.events:
            if event.start < self.skipped_until and not (event.is_block or event.kind == "End"):
                if event.kind != "Text" or event.end <= self.skipped_until:
                    continue
                rest = self.source[self.skipped_until : event.end]
                event = event._replace(start=self.skipped_until, value=rest)
            self.scope = self.scopes.get(event.start, self.scope)
            if event.name in (*STYLES, *LINKS):
                (self._open if event.kind == "Start" else self._close)(event)
            elif event.kind in _LONE:
                self._markup(event.start, event.end, _LONE[event.kind], has_attributes=True)
            elif event.kind == "Text":
                self._text(event)
            elif event.kind == "SoftBreak":
                self._add(
                    event.start, event.end, [Piece(self.source[event.start : event.end], " ")]
                )
            elif event.kind == "HardBreak" and self.open:
                self._markup(event.start, event.end, "symbol")
            elif event.kind == "InlineHtml":
                html.read_attributes(event.value[0], self.scope, self.contents, self.language)
                self._markup(event.start, event.end, event.value[0].subtype)
            else:
                self._end_block()
                self.block = event.name or self.block
                if event.kind == "Header":
                    self._title(event.start, event.end)
                elif event.kind == "Html":
                    tokens = ((token, self.scopes[token.start]) for token in event.value)
                    html.read_tokens(tokens, self.builder, self.language)
        return self.contents

    def _end_block(self) -> None:
        is_one_line = self.block in ("Heading", "TableCell")
        self.builder.end_block(functools.partial(write, is_one_line=is_one_line))

    def _add(self, start: int, end: int, pieces: Iterable[Piece]) -> None:
        """Add pieces. What the parser skipped before them is a line's indent, or its `>`."""
        builder, pieces = self.builder, iter(pieces)
        if builder.pieces and (skipped := self.source[builder.end : start]):
            last, first = builder.pieces[-1], list(itertools.islice(pieces, 1))
            if first and first[0].text == " " and last.text != " ":
                first = [Piece(skipped + first[0].raw, " ")]
            else:
                builder.pieces[-1] = last._replace(raw=last.raw + skipped)
            pieces = itertools.chain(first, pieces)
        builder.add(start, pieces, end, is_copied=self.scope.is_copied)

    def _markup(self, start: int, end: int, subtype: str, *, has_attributes: bool = False) -> None:
        if has_attributes and (attributes := _ATTRIBUTES.match(self.source, end)):
            end = self.skipped_until = attributes.end()
        self._add(start, end, [Piece.markup(self.source[start:end], subtype)])

    def _text(self, event: Event) -> None:
        source, (start, end) = self.source, (event.start, event.end)
        starts_a_line = not self.builder.pieces or "\n" in self.builder.pieces[-1].raw
        if starts_a_line and not self.open and (directive := _DIRECTIVE.match(source, start)):
            self._end_block()
            self._title(*directive.span())
            self.skipped_until = directive.end()
        elif end - start != len(event.value):
            text = event.value if event.value.strip("\t\n\r") else " "
            self._add(start, end, [Piece(source[start:end], text)])
        else:
            if start > self.builder.end and source[start - 1] == "\\" and start < end:
                self._add(
                    start - 1, start + 1, [Piece(source[start - 1 : start + 1], source[start])]
                )
                start += 1
            self._add(start, end, _pieces(source[start:end]))

    def _title(self, start: int, end: int) -> None:
        title = _TITLE.match(self.source, start, end)
        if title and not self.scope.is_copied:
            text = title[title.lastindex or 0]
            offset = title.end(title.lastindex or 0) - len(text.lstrip())
            for each in _Reader(text.lstrip(), self.language, self.names).read().passages:
                moved = each._replace(start=each.start + offset, end=each.end + offset)
                self.contents.passages.append(moved)

    def _open(self, event: Event) -> None:
        if event.name in LINKS and event.value["link_type"] in ("Autolink", "Email"):
            self._markup(event.start, event.end, "url")
            list(itertools.takewhile(lambda other: other.kind != "End", self.events))
            return
        self.open.append((event, self.scope))
        self._markup(event.start, event.start + self._width(event), "opening")

    def _close(self, event: Event) -> None:
        if not self.open or self.open[-1][0].start != event.start:  # It began in a directive.
            if event.end > self.skipped_until:
                self._end_block()
            return
        opening, self.scope = self.open.pop()
        if event.name in STYLES:
            self._markup(
                event.end - self._width(opening), event.end, "closing", has_attributes=True
            )
            return
        start, kind = self.source.index("]", self.builder.end), opening.value["link_type"]
        end = event.end + len("[]") * (kind == "Collapsed" and self.source[event.end - 2] != "[")
        self._markup(start, end, "closing", has_attributes=True)
        if kind in ("Shortcut", "Collapsed"):
            # Its text is also the name of its target, which a translation must then spell out.
            piece = self.builder.pieces[-1]
            self.builder.pieces[-1] = piece._replace(text=f"][{opening.value['id']}]")
        title = _LINK_TITLE.search(self.source, start, end)
        if title and not self.scope.is_copied:
            self.contents.add_quoted(title.start(1), title[1], opening.value["title"], _link_title)

    def _width(self, opening: Event) -> int:
        is_double = self.source.startswith("~~", opening.start) and opening.name == "Strikethrough"
        return 2 if is_double or opening.name in ("Strong", "Image") else 1


def _pieces(text: str) -> Iterator[Piece]:
    done = 0
    for found in _INLINE_EXTENSION.finditer(text):
        yield from unwrapped(text[done : found.start()])
        if mark := found[1]:
            yield from (
                Piece(mark, mark, "opening"),
                *unwrapped(found[2]),
                Piece(mark, mark, "closing"),
            )
        else:
            yield Piece.markup(found[0], "code")
        done = found.end()
    yield from unwrapped(text[done:])


def _link_title(text: str) -> str:
    escaped = entities.escape(text, quote=False).replace('"', "&quot;")
    return '"' + re.sub(r"[\\|]", r"\\\g<0>", escaped) + '"'
