"""Splits HTML into tokens, and takes from its parsed tree which of them are to be translated."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import turbohtml
from turbohtml import TokenType

from fairseq_levt.text.languages import are_different_languages

# These stand inside a sentence, as do custom elements. Any other element ends the passage.
_INLINE = frozenset(
    "a abbr acronym b bdi bdo big button cite code data del dfn em font i img input ins kbd label "
    "mark math meter nobr output picture progress q s samp small source span strike strong sub sup "
    "svg time tt u var wbr".split()
)
_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())
# A parser reads all that follows one of these as text, up to its end tag.
RAW_TEXT = frozenset("iframe noembed noframes plaintext script style textarea title xmp".split())
# The content of these is not prose.
_VERBATIM = (RAW_TEXT - {"title"}) | set("code kbd listing math pre samp svg tt var".split())
# The tokeniser alone would read markup as text after `<noscript>`, and after XML's `<title/>`.
_HOLDS_MARKUP = re.compile(rf"(?i)<(?=noscript\b|(?:{'|'.join(RAW_TEXT)})\b[^<>]*/>\s*<).")
_TAG_NAME = re.compile(r"</?([^\s/>]+)")
_LINE_ENDING = re.compile(r"\r\n?|\n")


class Token(NamedTuple):
    kind: TokenType
    start: int
    raw: str
    tag: str = ""
    text: str | None = None  # what it stands for, if it is text
    closes_itself: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.raw)

    @property
    def subtype(self) -> str:
        """Return how a tag or a comment in a sentence behaves, as `ProtectedRange` names it."""
        if self.kind == TokenType.END_TAG:
            return "closing"
        if self.kind == TokenType.START_TAG and not (self.tag in _VOID or self.closes_itself):
            return "opening"
        return "lone" if self.tag in ("img", "input") else "symbol"


class Scope(NamedTuple):
    """What the elements around a token, and its own, say about it."""

    is_marked: bool = False  # by `translate="no"`
    is_foreign: bool = False  # by `lang`
    is_verbatim: bool = False
    is_in_sentence: bool = False  # the outermost element that is copied is an inline one
    copies_attributes: bool = False

    @property
    def is_copied(self) -> bool:
        return self.is_marked or self.is_foreign or self.is_verbatim

    def inside(self, element: Any, language: str) -> "Scope":
        is_marked, is_foreign, is_verbatim = self[:3]
        choice = str(element.attrs.get("translate", "inherit") or "yes").lower()
        if choice == "no" or element.has_class("notranslate"):
            is_marked = True
        elif choice == "yes":
            is_marked = is_verbatim = False
        if own := element.attrs.get("lang") or element.attrs.get("xml:lang"):
            is_foreign = are_different_languages(own.strip(), language)
        copies_attributes = is_marked or is_foreign or is_verbatim
        is_verbatim |= element.tag in _VERBATIM and (choice != "yes" or element.tag in RAW_TEXT)
        is_in_sentence = self.is_in_sentence if self.is_copied else is_inline(element.tag)
        return Scope(is_marked, is_foreign, is_verbatim, is_in_sentence, copies_attributes)


def is_inline(tag: str) -> bool:
    return tag in _INLINE or "-" in tag


def tokens_of(page: str, offset: int = 0) -> list[Token]:
    """Tokenise a page, or a part of a document that starts at this `offset`."""
    lines = [0, *(ending.end() for ending in _LINE_ENDING.finditer(page))]
    found = list(turbohtml.tokenize(_HOLDS_MARKUP.sub("<x", page), resolve_references=False))
    starts = [lines[token.line - 1] + token.col for token in found]
    tokens = []
    for token, start, end in zip(found, starts, [*starts[1:], len(page)], strict=False):
        raw = page[start:end]
        name = _TAG_NAME.match(raw) if token.tag else None
        is_text = token.type == TokenType.CHARACTER_REFERENCE or (
            token.type == TokenType.TEXT and _LINE_ENDING.sub("\n", raw) == token.data
        )
        tag, text = name[1].lower() if name else "", token.data if is_text else None
        tokens.append(Token(token.type, offset + start, raw, tag, text, token.self_closing))
    return tokens


def scopes_of(tokens: Sequence[Token], language: str, *, is_xml: bool = False) -> list[Scope]:
    """Return the scope of each token, in a page whose text is in this `language`.

    A tree's text nodes have no positions. So we parse a page on one line that has the same tags,
    and the number of each other token in its place.
    """
    parts, numbers, length = [], {}, 0
    for number, token in enumerate(tokens):
        if token.tag:
            part = re.sub(r"[\r\n]", " ", token.raw)
            if token.closes_itself and token.tag not in _VOID and (is_xml or token.tag in RAW_TEXT):
                part = f"{part[:-2]}></{token.tag}>"
        else:
            part = f"{number} " if (token.text or "").strip() else f"<!--{number}-->"
        parts.append(part)
        numbers[length] = number
        length += len(part)
    root: Any
    if any(token.tag in ("html", "body") for token in tokens):
        root = turbohtml.parse("".join(parts), source_locations=True)
    else:  # A template may hold any element, even a table's cell.
        root = turbohtml.parse_fragment("".join(parts), "template", source_locations=True)
    found, waiting = dict[int | None, Scope](), [(root, Scope())]
    while waiting:
        node, scope = waiting.pop()
        if isinstance(node, turbohtml.Text | turbohtml.Comment):
            found |= dict.fromkeys(map(int, re.findall(r"\d+", node.data)), scope)
        elif isinstance(node, turbohtml.Element):
            scope = scope.inside(node, language)
            for tag in filter(None, (node.source_location or ())[:2]):
                found[numbers.get(tag.start_offset)] = scope
        waiting += [(child, scope) for child in node.children]
    scopes = [Scope()]
    for number in range(len(tokens)):  # The parser drops a misplaced tag.
        scopes.append(found.get(number, scopes[-1]))
    return scopes[1:]
