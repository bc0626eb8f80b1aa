"""A model's symbols, and the tokens that stand for them."""

import hashlib
from collections.abc import Iterable, Sequence

from fairseq_levt.edits.symbols import BOS, EOS, PLACEHOLDER, UNK
from fairseq_levt.text.pieces import WORD_MARK, join_pieces


class Vocabulary:
    """Holds SentencePiece (`▁Hund e`), subword-nmt (`Hund@@ e`) or whole-word symbols."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self.symbols = list(symbols)
        self.tokens = {symbol: token for token, symbol in enumerate(self.symbols)}
        self.has_pieces = any(symbol.startswith(WORD_MARK) for symbol in self.symbols)

    def __len__(self) -> int:
        return len(self.symbols)

    def digest(self) -> bytes:
        return hashlib.sha256("\n".join(self.symbols).encode()).digest()[:16]

    def index(self, symbol: str) -> int:
        """A literal `<s>`, `<pad>` or `</s>` is an unknown word, never a boundary."""
        return max(self.tokens.get(symbol, UNK), UNK)

    def text(self, tokens: Sequence[int]) -> str:
        """Plain text, up to the first `</s>`."""
        words = tokens[: tokens.index(EOS)] if EOS in tokens else tokens
        symbols = ["<plh>" if t == PLACEHOLDER else self.symbols[t] for t in words if t != BOS]
        if self.has_pieces:
            return join_pieces(symbols)
        return "".join(s[:-2] if s.endswith("@@") else f"{s} " for s in symbols).rstrip()
