"""SentencePiece pieces back to text."""

import re
from collections.abc import Iterable

WORD_MARK = "▁"
BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
# SentencePiece would read a literal word mark as a space, so that one travels as bytes.
WORD_MARK_BYTES = [f"<0x{byte:02X}>" for byte in WORD_MARK.encode()]


def join_pieces(pieces: Iterable[str]) -> str:
    """Unlike fairseq's string replacement, this reads byte pieces. The result is one line."""
    encoded = b"".join(
        bytes.fromhex(byte[1])
        if (byte := BYTE_PIECE.fullmatch(piece))
        else piece.replace(WORD_MARK, " ").encode()
        for piece in pieces
    )
    return " ".join(encoded.decode(errors="replace").split())
