"""Splits text into pieces with a pretrained model's tokeniser, losing nothing but spacing."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_levt.errors import LevtError, import_extra
from fairseq_levt.text.lines import clean
from fairseq_levt.text.subwords.pieces import WORD_MARK, byte_pieces
from fairseq_levt.text.subwords.tokenizer import BaseTokenizer

TOKENIZER_FILE = "tokenizer.json"


class PretrainedTokenizer(BaseTokenizer):
    """Splits text where a Hugging Face tokeniser does, but without normalising the text."""

    def __init__(self, path: Path, symbols: Iterable[str] = ()) -> None:
        """Load a tokeniser. Parts not in `symbols` are split into shorter symbols, or bytes."""
        tokenizers = import_extra("tokenizers", "tokenizers", "A pretrained model's tokeniser")
        try:
            self.cutter = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises a plain Exception.
            raise LevtError(f"Cannot read the tokeniser {path} ({error}); copy it again.") from None
        self.cutter.no_padding()
        self.cutter.no_truncation()
        self.cutter.encode_special_tokens = True  # A literal `<mask>` is ordinary text.
        self.path, self.symbols = path, {symbol for symbol in symbols if is_plain(symbol)}
        self._longest = max(map(len, self.symbols), default=0)
        self._word_pieces = functools.lru_cache(1 << 16)(self._spell_word)

    def pieces(self, text: str, *, starts_word: bool = True) -> list[str]:
        words = enumerate(filter(None, clean(text).split(" ")))
        return [p for at, word in words for p in self._word_pieces(word, starts_word or at > 0)]

    def parts(self, word: str) -> list[str]:
        """Split a word as the pretrained tokeniser does. The first part starts with a space."""
        spaced = " " + word
        offsets = self.cutter.encode(spaced, add_special_tokens=False).offsets
        # A token that is only a word mark claims the next token's first character.
        ends = (min(end, following) for (_, end), (following, _) in itertools.pairwise(offsets))
        cuts = sorted({0, len(spaced), *ends})
        return [spaced[start:end] for start, end in itertools.pairwise(cuts)]

    def _spell_word(self, word: str, is_spaced: bool) -> list[str]:
        first, *others = self.parts(word)
        return [p for part in (first[not is_spaced :], *others) for p in self._spell(part)]

    def _spell(self, part: str) -> Iterator[str]:
        while part:
            starts = (part[:size] for size in range(min(len(part), self._longest), 0, -1))
            # A literal word mark would come back as a space.
            symbols = (start.replace(" ", WORD_MARK) for start in starts if WORD_MARK not in start)
            symbol = next(filter(self.symbols.__contains__, symbols), "")
            yield from [symbol] if symbol else byte_pieces(part[0].encode())
            part = part[len(symbol) or 1 :]


def is_plain(symbol: str) -> bool:
    """Return whether a symbol stands for its own text, unlike `<s>` or `<0x41>`."""
    return not (len(symbol) > 2 and symbol[0] == "<" and symbol[-1] == ">")
