"""Finds the prose of an HTML page with turbohtml, which follows the HTML standard."""

import functools
import html
import re
from collections.abc import Iterable, Sequence

from turbohtml import TokenType

from fairseq_levt.files.documents.passages import Contents, PassageBuilder
from fairseq_levt.files.documents.scopes import Scope, Token, is_inline, scopes_of, tokens_of
from fairseq_levt.text.languages import is_like
from fairseq_levt.text.markup.prose import Piece, Prose, raw_text, unwrapped

_ATTRIBUTE = re.compile(r"""([^\s/>=]+)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s>]*))?""")
_PROSE_ATTRIBUTES = frozenset(
    "abbr alt aria-description aria-label aria-placeholder aria-roledescription aria-valuetext "
    "label placeholder title".split()
)
_PROSE_METADATA = re.compile(r"(?i)keywords|(?:\w+[:.])?(?:description|title|image:alt)")


def read(page: str, language: str = "") -> Contents:
    """Find the passages in a `language`, which by default is the one that the page declares."""
    tokens, contents = tokens_of(page), Contents()
    root = next((_attributes(token) for token in tokens if token.tag == "html"), {})
    if code := root.get("lang") or root.get("xml:lang"):
        contents.language = _value(code).strip()
    language = language or contents.language
    scopes = scopes_of(tokens, language, is_xml="xmlns" in root)
    read_tokens(zip(tokens, scopes, strict=True), PassageBuilder(page, contents), language)
    return contents


def read_tokens(
    tokens: Iterable[tuple[Token, Scope]], builder: PassageBuilder, language: str
) -> None:
    for token, scope in tokens:
        read_attributes(token, scope, builder.contents, language)
        raw, pieces = builder.source[token.start : token.end], builder.pieces
        if token.tag == "wbr" and pieces and pieces[-1].raw == pieces[-1].text != " ":
            word = pieces.pop().raw  # It goes with a letter, so that the model sees a whole word.
            new: Iterable[Piece] = [Piece(word[:-1], word[:-1]), Piece(word[-1] + raw, word[-1])]
            pieces += new
            continue
        if token.kind == TokenType.CHARACTER_REFERENCE:
            new = [Piece(raw, " " if str(token.text) in "\t\n\r" else str(token.text))]
        elif token.text is not None:
            new = _respelled(unwrapped(token.raw), raw)
        elif is_inline(token.tag) or (scope.is_copied and scope.is_in_sentence):
            new = [Piece.markup(raw, token.subtype)]
        elif token.kind == TokenType.COMMENT and any(not p.text.isspace() for p in pieces):
            new = [Piece.markup(raw, "symbol")]
        else:
            builder.end_block(_write)
            continue
        builder.add(token.start, new, token.end, is_copied=scope.is_copied)
    builder.end_block(_write)


def read_attributes(token: Token, scope: Scope, contents: Contents, language: str) -> None:
    """Add a passage for each attribute of a tag that people read, and note its `lang`."""
    if token.kind != TokenType.START_TAG or scope.copies_attributes:
        return
    attributes = _attributes(token)
    values = {name: _value(found) for name, found in attributes.items()}
    for name, found in attributes.items():
        start, raw = token.start + found.start(2), found[2]
        if name in ("lang", "xml:lang"):
            code = values[name].strip()
            if is_like(code, language) and code in raw and not scope.is_copied:
                start += raw.index(code)
                contents.language_codes.append(range(start, start + len(code)))
        elif _is_prose(token.tag, name, values):
            quote = "'" if raw.startswith("'") else '"'
            contents.add_quoted(start, raw, values[name], functools.partial(_quoted, quote))


def _is_prose(tag: str, name: str, values: dict[str, str]) -> bool:
    if (tag, name) == ("meta", "content"):
        return bool(_PROSE_METADATA.fullmatch(values.get("name") or values.get("property", "")))
    if (tag, name) == ("input", "value"):
        kind = values.get("type", "").lower()
        # A form sends the value of a submit button that has a name.
        return kind in ("button", "reset") or (kind == "submit" and "name" not in values)
    return name in _PROSE_ATTRIBUTES and tag not in ("link", "style")


def _attributes(token: Token) -> dict[str, re.Match[str]]:
    found = _ATTRIBUTE.finditer(token.raw, len(token.tag) + 1)
    return {each[1].lower(): each for each in found if each[2]}


def _value(attribute: re.Match[str]) -> str:
    raw = attribute[2]
    return html.unescape(raw[1:-1] if raw[0] in "\"'" else raw)


def _quoted(quote: str, text: str) -> str:
    return quote + html.escape(text, quote=False).replace(quote, html.escape(quote)) + quote


def _respelled(pieces: Iterable[Piece], raw: str) -> Iterable[Piece]:
    """Take each piece's characters from `raw`. In Markdown, a line may start with `>` there."""
    done = 0
    for piece in pieces:
        yield piece._replace(raw=raw[done : (done := done + len(piece.raw))])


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
