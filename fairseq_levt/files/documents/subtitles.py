"""Finds the text of SRT and WebVTT subtitles. Each cue, or each speaker in it, is a passage."""

import functools
import html
import re
from collections.abc import Iterator, Sequence

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.documents.passages import Contents
from fairseq_levt.text.markup.prose import Piece, Prose, raw_text, unwrapped

_TIMES = r"[ \t]*\d[\d:.,]*[ \t]*-->.*"
# A cue's text ends at a blank line, or at the next cue if that line is missing.
_CUE = re.compile(rf"(?m)^{_TIMES}\n((?:(?!(?:\d+\s*\n)?{_TIMES})[ \t]*\S.*(?:\n|\Z))+)")
_SPEAKER = re.compile(
    r"(?m)^((?:<[^<>\n]*>)*(?:[-\u2013\u2014](?!\d)|>>|&gt;&gt;)[ \t]*|(?=<v[ .]))"
)
_MARKUP = re.compile(r"(</?[A-Za-z\d][^<>\n]*>|\{\\[^{}\n]*\}|&#?\w+;)")


def read(source: str, language: str = "") -> Contents:
    contents, is_webvtt = Contents(), source.startswith("WEBVTT")
    write = functools.partial(_write, is_webvtt=is_webvtt)
    for cue in _CUE.finditer(source):
        start = cue.start(1)
        for number, part in enumerate(_SPEAKER.split(cue[1])):
            if number % 2 == 0:
                contents.add(start, list(_pieces(part)), write)
            start += len(part)
    return contents


def _pieces(text: str) -> Iterator[Piece]:
    for number, part in enumerate(_MARKUP.split(text)):
        if number % 2 == 0:
            yield from unwrapped(part)
        elif part.startswith("&"):
            yield Piece(part, html.unescape(part))
        else:
            name = re.split(r"[ .>]", part.lstrip("</"))[0]
            is_paired = f"</{name}>" in text and re.search(rf"<{re.escape(name)}[ .>]", text)
            subtype = "closing" if part.startswith("</") else "opening"
            yield Piece.markup(part, subtype if is_paired else "symbol")


def _write(prose: Prose, translation: str, places: Sequence[range], *, is_webvtt: bool) -> str:
    escape = functools.partial(html.escape, quote=False) if is_webvtt else str
    pieces = prose.rewritten(translation, places, escape, keeps_spelling=False)
    breaks = [piece.raw for piece in prose.pieces if "\n" in piece.raw]
    spaces = [at for at, piece in enumerate(pieces) if piece.raw == " "]
    # The text keeps its number of lines, which get about the same length.
    for number, raw in enumerate(breaks, 1):
        if spaces:
            wanted = len(pieces) * number / (len(breaks) + 1)
            spaces.remove(at := min(spaces, key=lambda at: abs(at - wanted)))
            pieces[at] = Piece(raw, " ")
    if "-->" in (text := raw_text(pieces)) or re.search(r"\n\s*\n", text):
        raise SentenceError(0, "its translation would end the cue")
    return text
