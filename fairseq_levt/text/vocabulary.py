"""A model's symbols, and the tokens that stand for them."""

import codecs
import functools
import hashlib
from collections.abc import Iterable, Sequence

from fairseq_levt.text.pieces import BYTE_PIECE, WORD_MARK, join_pieces
from fairseq_levt.text.symbols import BOS, EOS, PLACEHOLDER, UNK
from fairseq_levt.text.words import extends_a_word, is_unspaced, is_word

UNKNOWN = "\ufffd"  # stands for `<unk>` among surfaces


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

    def surfaces(self, tokens: Sequence[int]) -> list[str]:
        """What each token adds to the text. A space goes with the token after it, and a character
        in bytes with its last byte."""
        partial = codecs.getincrementaldecoder("utf-8")("replace")
        found = [partial.decode(self._bytes[token]) for token in tokens]
        if self.has_pieces:
            return found
        after = [not self.symbols[token].endswith("@@") for token in (BOS, *tokens)]
        return [" " * is_spaced + text for is_spaced, text in zip(after, found, strict=False)]

    def words(self, tokens: Sequence[int]) -> list[range]:
        """The positions of each word or sign. In a script without spaces, a token is a word."""
        opens, extends = self._word_parts
        starts = [
            at
            for at, token in enumerate(tokens)
            if not (at and opens[tokens[at - 1]] and extends[token])
            and not (at and self.symbols[tokens[at - 1]] == WORD_MARK)
        ]
        return list(map(range, starts, [*starts[1:], len(tokens)]))

    def subwords(self, word: str) -> list[int]:
        """A word in subword-nmt's symbols, without its codes: the longest that fit come first."""
        encoded: list[list[int] | None] = [*[None] * len(word), []]  # for each end of the word
        for start in reversed(range(len(word))):
            for stop in range(len(word), start, -1):
                symbol, rest = word[start:stop] + "@@" * (stop < len(word)), encoded[stop]
                if rest is not None and self.index(symbol) != UNK:
                    encoded[start] = [self.index(symbol), *rest]
                    break
        return encoded[0] or [UNK]

    @functools.cached_property
    def _bytes(self) -> list[bytes]:
        def written(symbol: str) -> bytes:
            if not self.has_pieces:
                return symbol.removesuffix("@@").encode()
            byte = BYTE_PIECE.fullmatch(symbol)
            return bytes.fromhex(byte[1]) if byte else symbol.replace(WORD_MARK, " ").encode()

        return [*[b""] * UNK, UNKNOWN.encode(), *map(written, self.symbols[UNK + 1 :])]

    @functools.cached_property
    def _word_parts(self) -> tuple[list[bool], list[bool]]:
        """For each token: whether a word may go on after it, and whether it goes on with one."""
        if not self.has_pieces:
            return [symbol.endswith("@@") for symbol in self.symbols], [True] * len(self)
        # A byte or an unknown token counts as a letter.
        texts = [text.decode(errors="replace").replace(UNKNOWN, "a") for text in self._bytes]
        opens = [
            (is_word(text[-1:]) or extends_a_word(text[-1:])) and not is_unspaced(text[-1])
            for text in texts
        ]
        return opens, [extends_a_word(text) and is_word(text[:1] + "a") for text in texts]
