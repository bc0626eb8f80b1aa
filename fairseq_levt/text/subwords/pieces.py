"""Joins SentencePiece pieces into text."""

import re
from collections.abc import Iterable

WORD_MARK = "▁"
BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
# Matches runs of spaces, and of characters that would end a line, a field or a C string.
_BREAKS = re.compile("[\0 \t-\r\x1c-\x1f\x85\u2028\u2029]+")
_LITERAL_SPACE = "<0x20>"  # No tokenizer writes this, so it can keep a user's own spacing.


def join_pieces(pieces: Iterable[str]) -> str:
    """Join pieces into one line of text. Unlike fairseq, this also decodes byte pieces."""
    pieces = list(pieces)  # They may be read twice.
    if "<0x" not in (text := "".join(pieces)):
        return on_one_line(text.replace(WORD_MARK, " ")).strip(" ")
    runs = [bytearray()]
    for piece in pieces:
        if piece == _LITERAL_SPACE:
            runs.append(bytearray())
        elif piece.startswith("<0x") and (byte := BYTE_PIECE.fullmatch(piece)):
            runs[-1].append(int(byte[1], 16))
        else:
            runs[-1] += piece.replace(WORD_MARK, " ").encode()
    texts = [on_one_line(run.decode(errors="replace")) for run in runs]
    texts[0] = texts[0].lstrip(" ")
    texts[-1] = texts[-1].rstrip(" ")
    return " ".join(texts)


def byte_pieces(data: Iterable[int]) -> list[str]:
    return [f"<0x{byte:02X}>" for byte in data]


def on_one_line(text: str) -> str:
    return text if text.isprintable() and "  " not in text else _BREAKS.sub(" ", text)
