"""Maps between a model's symbols and their token indices."""

import codecs
import hashlib
import itertools
from collections.abc import Iterable, Sequence

from fairseq_levt.text.caching import cached
from fairseq_levt.text.subwords.pieces import BYTE_PIECE, WORD_MARK, join_pieces
from fairseq_levt.text.symbols import BOS, EOS, PLACEHOLDER, UNK
from fairseq_levt.text.words import extends_a_word, is_unspaced, is_word

UNKNOWN = "\ufffd"  # the text of `<unk>` in `surfaces`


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
        """Return a symbol's token. A literal `<s>`, `<pad>` or `</s>` becomes `<unk>`."""
        return max(self.tokens.get(symbol, UNK), UNK)

    def indices(self, symbols: Iterable[str]) -> list[int]:
        """Return the `index` of each symbol."""
        tokens = list(map(self.tokens.get, symbols, itertools.repeat(UNK)))
        return tokens if min(tokens, default=UNK) >= UNK else [max(t, UNK) for t in tokens]

    def text(self, tokens: Sequence[int]) -> str:
        words = tokens[: tokens.index(EOS)] if EOS in tokens else tokens
        symbols = ["<plh>" if t == PLACEHOLDER else self.symbols[t] for t in words if t != BOS]
        if self.has_pieces:
            return join_pieces(symbols)
        return "".join(s[:-2] if s.endswith("@@") else f"{s} " for s in symbols).rstrip()

    def surfaces(self, tokens: Sequence[int]) -> list[str]:
        """Return the text that each token adds, including any space before it.

        A character that is encoded as several byte pieces belongs to the last of them.
        """
        partial = codecs.getincrementaldecoder("utf-8")("replace")
        found = [partial.decode(self._bytes[token]) for token in tokens]
        if self.has_pieces:
            return found
        after = [not self.symbols[token].endswith("@@") for token in (BOS, *tokens)]
        return [" " * is_spaced + text for is_spaced, text in zip(after, found, strict=False)]

    def words(self, tokens: Sequence[int]) -> list[range]:
        """Group token positions into words. In a script without spaces, each token is a word."""
        opens, extends = self._word_parts
        starts = [
            at
            for at, token in enumerate(tokens)
            if not (at and opens[tokens[at - 1]] and extends[token])
            and not (at and self.symbols[tokens[at - 1]] == WORD_MARK)
        ]
        return list(map(range, starts, [*starts[1:], len(tokens)]))

    def subwords(self, word: str) -> list[int]:
        """Split a word into subword-nmt symbols by longest match, without the BPE codes."""
        encoded: list[list[int] | None] = [*[None] * len(word), []]  # the tokens of each suffix
        for start in reversed(range(len(word))):
            for stop in range(len(word), start, -1):
                symbol, rest = word[start:stop] + "@@" * (stop < len(word)), encoded[stop]
                if rest is not None and self.index(symbol) != UNK:
                    encoded[start] = [self.index(symbol), *rest]
                    break
        return encoded[0] or [UNK]

    @cached
    def _bytes(self) -> list[bytes]:
        def written(symbol: str) -> bytes:
            if not self.has_pieces:
                return symbol.removesuffix("@@").encode()
            byte = BYTE_PIECE.fullmatch(symbol)
            return bytes.fromhex(byte[1]) if byte else symbol.replace(WORD_MARK, " ").encode()

        return [*[b""] * UNK, UNKNOWN.encode(), *map(written, self.symbols[UNK + 1 :])]

    @cached
    def _word_parts(self) -> tuple[list[bool], list[bool]]:
        """Tell for each token whether a word can go on after it, and whether it continues one."""
        if not self.has_pieces:
            return [symbol.endswith("@@") for symbol in self.symbols], [True] * len(self)
        # A byte or an unknown token counts as a letter.
        texts = [text.decode(errors="replace").replace(UNKNOWN, "a") for text in self._bytes]
        opens = [
            (is_word(text[-1:]) or extends_a_word(text[-1:])) and not is_unspaced(text[-1])
            for text in texts
        ]
        return opens, [extends_a_word(text) and is_word(text[:1] + "a") for text in texts]
