"""The syntax of format strings, as the `*-format` flags of gettext name them."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import regex

from fairseq_levt.text.markup.prose import Piece

_PRINTF = (
    r"[-+ #0'I_^]*+(?:\*(?:\d+\$)?|\d+)?(?:\.(?:\*(?:\d+\$)?|\d*))?"
    r"(?:<PRI\w+>|(?:hh|ll|[hlLqjzZt])(?=[diouxXeEfFgGaAcsn]))?(?:(?<=>)|[A-Za-z@])"
)
_BRACES = r"(?:[^{}]|\{[^{}]*\})*+\}"


@dataclass(frozen=True)
class Format:
    """How fields are written in one kind of format string, and how its signs are escaped."""

    numbered: str  # a pattern for the fields that may change places
    unnumbered: str = "(?!)"  # and for those that may not
    escapes: Mapping[str, str] = field(default_factory=dict)  # from a character to its spelling

    def pieces(self, text: str) -> Iterator[Piece]:
        """Split a text into fields, escapes and the plain text between them."""
        meanings = {raw: character for character, raw in self.escapes.items()}
        escapes = "|".join(map(regex.escape, meanings)) or "(?!)"
        pattern = f"{escapes}|(?P<field>{self.numbered})|(?P<unnumbered>{self.unnumbered})"
        done = 0
        for found in regex.finditer(pattern, text):
            plain, done = text[done : found.start()], found.end()
            yield Piece(plain, plain)
            yield Piece(found[0], meanings.get(found[0], found[0]), found.lastgroup)
        yield Piece(text[done:], text[done:])

    def escape(self, character: str) -> str:
        return self.escapes.get(character, character)

    def fields(self, text: str) -> tuple[collections.Counter[str], list[str]]:
        """Return what a translation must share with its source: all fields, and some in order."""
        found = [piece for piece in self.pieces(text) if piece.subtype]
        in_order = [piece.raw for piece in found if piece.subtype == "unnumbered"]
        return collections.Counter(piece.raw for piece in found), in_order

    def arguments(self, text: str) -> list[str]:
        """List the fields without their numbers, which a person may add to reorder them."""
        fields = (piece.raw for piece in self.pieces(text) if piece.subtype)
        return sorted(regex.sub(r"\d+\$", "", raw) for raw in fields)


_C = Format(rf"%(?:\d+\$|\([^()]*\)|<(?!PRI)\w+>){_PRINTF}|%\{{\w+\}}", f"%{_PRINTF}", {"%": "%%"})
_BRACE = Format(rf"\{{\w{_BRACES}", rf"\{{{_BRACES}", {"{": "{{", "}": "}}"})
_QT = Format(r"%L?(?:\d\d?|n)")
_LISP = Format("(?!)", r"~[-+\d,#vV:@]*[^~]", {"~": "~~"})
_FORMATS = {
    **dict.fromkeys("awk c d gcc-internal go java-printf javascript lua modula2".split(), _C),
    **dict.fromkeys("elisp objc object-pascal perl php python ruby tcl gfc-internal".split(), _C),
    **dict.fromkeys(("c++", "csharp", "python-brace", "rust"), _BRACE),
    **dict.fromkeys(("kde", "kde-kuit", "qt", "qt-plural", "smalltalk", "ycp"), _QT),
    **dict.fromkeys(("lisp", "scheme"), _LISP),
    "boost": Format(rf"%\d+%|%\|[^|]*\||{_C.numbered}", _C.unnumbered, _C.escapes),
    "java": Format(rf"\{{{_BRACES}", escapes={"'": "''"}),
    "perl-brace": Format(r"\{\w+\}"),
    "sh": Format(r"\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\}"),
}
PLAIN = Format("(?!)")


def formats_named(flags: Sequence[str | Format]) -> list[Format]:
    """Return the formats that an entry's flags name, or are."""
    formats = (
        _FORMATS.get(flag.removeprefix("possible-").removesuffix("-format"))
        if isinstance(flag, str)
        else flag
        for flag in flags
    )
    return list(filter(None, formats))
