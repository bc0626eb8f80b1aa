"""Turns a split's text into tokens on all cores, and writes them as fairseq's binary data."""

import array
import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from fairseq_levt.ops.workers import parallel_map
from fairseq_levt.plugin.data.binary import SplitWriter
from fairseq_levt.plugin.data.preparation import Preparation
from fairseq_levt.text.lines import clean
from fairseq_levt.text.subwords.pieces import WORD_MARK
from fairseq_levt.text.subwords.tokenizer import BaseTokenizer
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import EOS

_ROWS_IN_A_CHUNK = 2000
_CACHED_WORDS = 1 << 18
_TOKEN_BYTES = array.array("i").itemsize
_END = array.array("i", [EOS]).tobytes()

Chunk = list[tuple[int, Sequence[str]]]  # rows, each with its index in the memory or -1
Lines = tuple[np.ndarray, list[int]]  # the tokens of several lines, and each line's length


class _Cache(dict[str, bytes]):
    """Remembers a function's results, and starts again when full. It is quicker than lru_cache."""

    def __init__(self, function: Callable[[str], bytes], size: int) -> None:
        self.function, self.size = function, size

    def __missing__(self, text: str) -> bytes:
        if len(self) >= self.size:
            self.clear()
        result = self[text] = self.function(text)
        return result


class LineEncoder:
    """Tokenises lines word by word, with a cache, which is many times faster than whole lines."""

    def __init__(self, tokenizer: BaseTokenizer, vocabulary: Vocabulary) -> None:
        self.tokenizer, self.vocabulary = tokenizer, vocabulary
        self._words = _Cache(self._tokens, _CACHED_WORDS)
        # Most lines come twice, with and without masks, and are the same both times.
        self._lines = _Cache(self._line_tokens, 4 * _ROWS_IN_A_CHUNK)
        # A SentencePiece model from elsewhere may join words, or leave the first one unmarked.
        self._is_wordwise = tokenizer.pieces("a a") == 2 * tokenizer.pieces("a") and not any(
            WORD_MARK in symbol[1:] for symbol in vocabulary.symbols
        )

    def __call__(self, texts: Iterable[str]) -> Lines:
        """Encode lines, each ending in `</s>`. Return all tokens and each line's length."""
        lines = [self._lines[text] + _END for text in texts]
        lengths = [len(line) // _TOKEN_BYTES for line in lines]
        return np.frombuffer(b"".join(lines), np.intc), lengths

    def _line_tokens(self, text: str) -> bytes:
        if not self._is_wordwise:
            return self._tokens(text)
        return b"".join(map(self._words.__getitem__, clean(text).split(" ")))

    def _tokens(self, text: str) -> bytes:
        return array.array("i", map(self.vocabulary.index, self.tokenizer.pieces(text))).tobytes()


class SplitEncoder:
    def __init__(
        self,
        preparation: Preparation,
        tokenizer: BaseTokenizer,
        source: Vocabulary,
        target: Vocabulary,
    ) -> None:
        self.preparation = preparation
        of_source, of_target = LineEncoder(tokenizer, source), LineEncoder(tokenizer, target)
        self.encoders = {
            suffix: of_source if preparation.is_source(suffix) else of_target
            for suffix in preparation.suffixes()
        }

    def write(
        self, folder: Path, split: str, rows: Iterable[Sequence[str]]
    ) -> collections.Counter[str]:
        """Write the files of a split, and count its sources' protected spans by subtype."""
        pair = "-".join(self.preparation.languages[:2])
        places = itertools.count() if split == "train" else itertools.repeat(-1)
        subtypes = collections.Counter[str]()
        writers = [
            SplitWriter(folder / f"{split}.{pair}.{suffix}", len(encoder.vocabulary))
            for suffix, encoder in self.encoders.items()
        ]
        for sides, found in parallel_map(self._encode, _chunks(zip(places, rows, strict=False))):
            subtypes += found
            for writer, lines in zip(writers, sides, strict=True):
                writer.add_lines(*lines)
        for writer in writers:
            writer.close()
        return subtypes

    def _encode(self, chunk: Chunk) -> tuple[list[Lines], collections.Counter[str]]:
        lines = (self.preparation.line(row, place) for place, row in chunk)
        texts, subtypes = zip(*lines, strict=True)
        columns = zip(self.encoders.values(), zip(*texts, strict=True), strict=True)
        sides = [encode(column) for encode, column in columns]
        return sides, collections.Counter(itertools.chain.from_iterable(subtypes))


def _chunks(rows: Iterator[tuple[int, Sequence[str]]]) -> Iterator[Chunk]:
    while chunk := list(itertools.islice(rows, _ROWS_IN_A_CHUNK)):
        yield chunk
