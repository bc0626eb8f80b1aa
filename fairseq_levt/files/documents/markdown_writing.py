"""Writes a translated passage as Markdown, so that only its markup is read as markup."""

import re
from collections.abc import Sequence

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.documents.markdown_events import parse
from fairseq_levt.text.markup.prose import Piece, Prose, raw_text

_ESCAPED = frozenset("\\`*_[]<>&|~$#")
_BARE_END = re.compile(r"\](?:\[\])?(?![(\[])")
_LIST_MARK = re.compile(r"\A(\d*)((?<=\d)[.)]|(?<!\d)[-+])(?= |$)")


def write(prose: Prose, translation: str, places: Sequence[range], *, is_one_line: bool) -> str:
    """Write a translation with no escapes, or else with all, whichever reads back as meant."""
    plain = prose.rewritten(translation, places, lambda c: "\\|" if c == "|" else c)
    escaped = prose.rewritten(
        translation, places, lambda c: f"\\{c}" if c in _ESCAPED else c, keeps_spelling=False
    )
    if not is_one_line and (mark := _LIST_MARK.match(raw_text(escaped[:12]))):
        escaped[len(mark[1])] = Piece(f"\\{mark[2]}", mark[2])
    for pieces in (plain, escaped, _with_styles_on_whole_words(escaped)):
        if _reads_back(pieces := _with_code_apart(pieces), "# " * is_one_line):
            return _with_link_names(pieces)
    raise SentenceError(0, "its translation would damage the Markdown around it")


def _with_code_apart(pieces: Sequence[Piece]) -> list[Piece]:
    """Put a space between two pieces of code or mathematics, whose marks would run together."""
    result = list[Piece]()
    for piece in pieces:
        if result and piece.subtype and result[-1].subtype and piece.raw[0] in "`$":
            result += [Piece(" ", " ")] * result[-1].raw.endswith(piece.raw[0])
        result.append(piece)
    return result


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
    events = list(parse(prefix + "".join(map(_stand_alone, pieces))))
    text = "".join(
        event.value if event.kind == "Text" else " " * (event.kind == "SoftBreak")
        for event in events
    )
    meant = "".join(piece.text for piece in pieces if not piece.subtype)
    blocks = sum(event.kind == "End" and event.is_block for event in events)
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
    marks = piece.text[: len(piece.text) - len(piece.text.lstrip("*_~"))]
    if piece.subtype == "code" and piece.text[0] not in "$`":
        return f"{marks}<x/>{marks[::-1]}"
    is_markdown = piece.text[0] in "*_~`[!$" and piece.subtype != "symbol"
    return (marks or piece.text) if is_markdown else "<x/>"


def _with_link_names(pieces: Sequence[Piece]) -> str:
    """Join pieces. A link such as `[manual]` becomes `[Handbuch][manual]` if its text changed."""
    raws, starts = list[str](), list[int]()
    for raw, text, subtype in pieces:
        if subtype == "opening" and text.endswith("["):
            starts.append(len(raws) + 1)
        elif subtype == "closing" and text[0] == "]":
            words = "".join(raws[starts.pop() :]) if starts else ""
            if words.split() != text[2:-1].split() and (bare := _BARE_END.match(raw)):
                raw = text + raw[bare.end() :]
        raws.append(raw)
    return "".join(raws)
