"""Reads backoff n-gram models in the ARPA text format, which KenLM and SRILM write."""

import array
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fairseq_levt.errors import LevtError
from fairseq_levt.text.lines import raw_lines
from fairseq_levt.text.subwords.pieces import WORD_MARK
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import BOS, EOS, UNK

_COUNT_LINE = re.compile(rb"ngram (\d+) ?= ?(\d+)")
_FOREIGN = -1  # the token of a word that the vocabulary lacks
_MAX_FOREIGN_SHARE = 0.05  # of the probability of all unigrams
_MAX_UNKNOWN_COPIES = 5_000_000
_MAX_LOG_PROBABILITY = 0.001  # Some tools round a probability of 1 upward.
_MAX_LOG_BACKOFF = 10


class Section(NamedTuple):
    """All n-grams of one order `n`."""

    tokens: np.ndarray  # [N, n], in the order of the text
    log_probabilities: np.ndarray  # [N], to base 10
    log_backoffs: np.ndarray  # [N], to base 10

    def select(self, rows: np.ndarray) -> "Section":
        """Return the n-grams that a mask or an array of row numbers chooses."""
        return Section(*(values[rows] for values in self))


def read_arpa(path: Path, vocabulary: Vocabulary, max_order: int) -> list[Section]:
    """Read an ARPA file over the symbols of `vocabulary`, and return a section for each order.

    N-grams that no sentence of the vocabulary can contain are left out. As in KenLM, a symbol that
    the file does not list counts as `<unk>`: it gets a copy of each n-gram that has `<unk>`.
    """
    parser = _Parser(path, vocabulary)
    counts = parser.read_counts()
    if len(counts) > max_order:
        raise LevtError(
            f"{path} has order {len(counts)}, and the limit is {max_order}; "
            f"train it again with `lmplz -o {max_order}` or less."
        )
    unigrams = parser.read_section(1, counts[0])
    _check_words(path, unigrams, [word.decode() for word in parser.tokens], vocabulary)
    sections = [unigrams]
    sections += [parser.read_section(order, count) for order, count in enumerate(counts[1:], 2)]
    parser.expect("\\end\\")

    unknown = np.union1d(np.setdiff1d(np.arange(UNK, len(vocabulary)), unigrams.tokens), [UNK])
    return [_copy_unknown(path, _reachable(section), unknown) for section in sections]


class _Parser:
    """Reads the parts of an ARPA file in their order. `fields` holds the next line to parse."""

    def __init__(self, path: Path, vocabulary: Vocabulary) -> None:
        self.path, self.vocabulary = path, vocabulary
        self.tokens: dict[bytes, int] = {}  # for each word of the unigrams
        self.line_number = 0
        self.fields: list[bytes] = []
        self._lines = self._split_lines()

    def read_counts(self) -> list[int]:
        """Skip any comments before the header, and return the number of n-grams of each order."""
        if [b"\\data\\"] not in self._lines:
            raise LevtError(
                f"{self.path} is neither an ARPA file nor a file that `fairseq-levt ngrams` wrote; "
                "give one of those."
            )
        self._advance()
        counts: list[int] = []
        while match := _COUNT_LINE.fullmatch(b" ".join(self.fields)):
            if int(match[1]) != len(counts) + 1:
                break
            counts.append(int(match[2]))
            self._advance()
        if not counts:
            raise self._unexpected("'ngram 1=COUNT'")
        return counts

    def read_section(self, order: int, count: int) -> Section:
        """Read the heading of one order, and its `count` n-grams."""
        self.expect(f"\\{order}-grams:")
        self._advance()
        tokens = array.array("i")  # Lists would take several times the memory.
        log_probabilities, log_backoffs = array.array("d"), array.array("d")
        while not self.fields[0].startswith(b"\\"):
            try:
                ngram, log_probability, log_backoff = self._parse_ngram(order)
            except (ValueError, KeyError):
                expected = f"a log-probability, a {order}-gram of known words and any backoff"
                error = self._unexpected(expected)
                self._advance()  # If this was the last line, the real cause is a cut file.
                raise error from None
            tokens.extend(ngram)
            log_probabilities.append(log_probability)
            log_backoffs.append(log_backoff)
            self._advance()
        if len(log_probabilities) != count:
            raise LevtError(
                f"{self.path} has {len(log_probabilities):,} {order}-grams, but its header says "
                f"{count:,}; copy or train it again."
            )
        rows = np.array(tokens).reshape(count, order)
        return Section(rows, np.array(log_probabilities), np.array(log_backoffs))

    def expect(self, heading: str) -> None:
        """Refuse the file unless the next line is `heading`."""
        if self.fields != [heading.encode()]:
            raise self._unexpected(f"'{heading}'")

    def _parse_ngram(self, order: int) -> tuple[list[int], float, float]:
        words, rest = self.fields[1 : order + 1], self.fields[order + 1 :]
        log_probability = float(self.fields[0])
        (log_backoff,) = map(float, rest or [b"0"])
        is_in_range = log_probability <= _MAX_LOG_PROBABILITY and log_backoff <= _MAX_LOG_BACKOFF
        if len(words) != order or not is_in_range:
            raise ValueError
        if order == 1:
            symbol = "<unk>" if words[0] == b"<UNK>" else words[0].decode()
            self.tokens[words[0]] = self.vocabulary.tokens.get(symbol, _FOREIGN)
        return [self.tokens[word] for word in words], log_probability, log_backoff

    def _split_lines(self) -> Iterator[list[bytes]]:
        for line in raw_lines(self.path):
            self.line_number += 1
            # Bytes split only at ASCII spaces. A no-break space can be part of a piece.
            if fields := line.encode().split():
                yield fields

    def _advance(self) -> None:
        self.fields = next(self._lines, [])
        if not self.fields:
            raise LevtError(f"{self.path} is cut short, before its \\end\\ line; copy it again.")

    def _unexpected(self, expected: str) -> LevtError:
        found = b" ".join(self.fields).decode()[:60]
        return LevtError(
            f"{self.path}, line {self.line_number}: expected {expected}, but found '{found}'; "
            "copy or train the ARPA file again."
        )


def _check_words(path: Path, unigrams: Section, words: list[str], vocabulary: Vocabulary) -> None:
    """Refuse a model of whole words or of another tokeniser's pieces, and one without `</s>`."""
    tokens = unigrams.tokens[:, 0]
    if len(words) != len(tokens):
        raise LevtError(f"{path} lists a word twice among its 1-grams; train it again.")
    if EOS not in tokens:
        raise LevtError(f"{path} has no </s>; train it with sentence boundaries.")
    cure = "train it on the model's pieces, which `fairseq-levt ngrams --pieces` writes"
    if vocabulary.has_pieces and not any(word.startswith(WORD_MARK) for word in words):
        raise LevtError(f"{path} is a model of whole words, not of subword pieces; {cure}.")
    probabilities = 10**unigrams.log_probabilities * (tokens != BOS)
    foreign = probabilities * (tokens == _FOREIGN)
    if foreign.sum() > _MAX_FOREIGN_SHARE * probabilities.sum():
        raise LevtError(
            f"{path} gives {foreign.sum() / probabilities.sum():.0%} of its probability to words "
            f"that the model's vocabulary lacks, such as '{words[foreign.argmax()]}'; {cure}."
        )


def _reachable(section: Section) -> Section:
    """Drop the n-grams that have a foreign word, or `<s>` anywhere but at their start."""
    has_foreign_word = (section.tokens == _FOREIGN).any(1)
    has_inner_start = (section.tokens[:, 1:] == BOS).any(1)
    return section.select(~(has_foreign_word | has_inner_start))


def _copy_unknown(path: Path, section: Section, unknown: np.ndarray) -> Section:
    """Replace each n-gram that has `<unk>` by one copy for each of the `unknown` tokens."""
    for column in range(section.tokens.shape[1]):
        is_unknown = section.tokens[:, column] == UNK
        rows = np.flatnonzero(is_unknown)
        copies = len(rows) * len(unknown)
        if copies > _MAX_UNKNOWN_COPIES:
            raise LevtError(
                f"{path} has too many n-grams with <unk>, which stands for {len(unknown):,} of "
                "the model's pieces; train it on text without <unk>."
            )
        if copies:
            others = np.flatnonzero(~is_unknown)
            section = section.select(np.concatenate([others, rows.repeat(len(unknown))]))
            section.tokens[len(others) :, column] = np.tile(unknown, len(rows))
    return section
