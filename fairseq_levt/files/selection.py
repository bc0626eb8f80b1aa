"""Filters the sentence pairs of one or more corpora, and counts the pairs that are dropped."""

import array
import enum
import hashlib
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from fairseq_levt.errors import LevtError
from fairseq_levt.files.corpus import Corpus

Item = TypeVar("Item")

# Added to both sides' characters, since short labels such as "OK" and "D'accord" differ freely.
_RATIO_SMOOTHING = 10


class Verdict(enum.IntEnum):
    """Whether a pair is kept, or else the first reason for dropping it."""

    KEPT = 0
    EMPTY = 1
    LENGTH = 2
    RATIO = 3
    DUPLICATE = 4


_REASONS = {
    Verdict.EMPTY: "for an empty side",
    Verdict.LENGTH: "for length",
    Verdict.RATIO: "for length ratio",
    Verdict.DUPLICATE: "as duplicates",
}


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which pairs to drop, besides those with an empty side."""

    min_words: int | None = None
    max_words: int | None = None
    max_ratio: float | None = None  # of the sides' lengths, relative to the corpus's median
    drop_duplicates: bool = False

    def __post_init__(self) -> None:
        if self.max_ratio is not None and not self.max_ratio > 1:
            raise LevtError(f"--max-ratio is {self.max_ratio:g}; give more than 1, such as 2.")
        if self.min_words and self.max_words and self.min_words > self.max_words:
            raise LevtError("--min-words is above --max-words, which leaves no pair; change one.")

    def allows_length(self, text: str) -> bool:
        words = text.count(" ") + 1
        return (self.min_words or 0) <= words <= (self.max_words or words)


class Selection:
    """The kept rows of several corpora. The text is not stored, but read again when needed."""

    def __init__(self, corpora: Sequence[Corpus], filters: Filters | None) -> None:
        """Check all the text. Without `filters`, keep every row, even an empty one."""
        self.corpora = corpora
        self.verdicts = [np.zeros(corpus.count(), np.uint8) for corpus in corpora]
        if filters:
            self._apply(filters)
        for corpus, verdicts in zip(corpora, self.verdicts, strict=True):
            if (verdicts == Verdict.EMPTY).all():
                raise LevtError(f"{corpus} hold no pair of sentences; check the text.")
        if not len(self):
            raise LevtError(f"No pair is left ({self._counts(self.verdicts)}); drop fewer.")

    def __len__(self) -> int:
        return sum(int((verdicts == Verdict.KEPT).sum()) for verdicts in self.verdicts)

    def rows(self) -> Iterator[Sequence[str]]:
        for index, corpus in enumerate(self.corpora):
            yield from self.kept_of(index, corpus.rows())

    def kept_of(self, index: int, items: Iterable[Item]) -> Iterator[Item]:
        """Take one item for each row of the corpus at `index`, and yield those of the kept rows."""
        return itertools.compress(items, (self.verdicts[index] == Verdict.KEPT).tobytes())

    def sample(self, size: int) -> Iterator[Sequence[str]]:
        """Yield at most `size` of the kept rows, in order. The same are drawn every time."""
        chosen = np.zeros(len(self), bool)
        chosen[random.Random(0).sample(range(len(chosen)), min(size, len(chosen)))] = True
        return itertools.compress(self.rows(), chosen.tobytes())

    def report(self) -> str:
        """Say how many pairs are kept and dropped, in all and for each of several corpora."""
        lines = [self._counts(self.verdicts)]
        if len(self.corpora) > 1:
            for corpus, verdicts in zip(self.corpora, self.verdicts, strict=True):
                lines.append(f"  {corpus.prefix}: {self._counts([verdicts])}")
        return "\n".join(lines)

    def _apply(self, filters: Filters) -> None:
        digests = bytearray()
        for corpus, verdicts in zip(self.corpora, self.verdicts, strict=True):
            ratios = array.array("d")
            rows = progress(corpus.rows(), "checking", len(verdicts))
            for number, row in enumerate(rows):
                source, target = row[:2]
                if not (source and target):
                    verdicts[number] = Verdict.EMPTY
                elif not (filters.allows_length(source) and filters.allows_length(target)):
                    verdicts[number] = Verdict.LENGTH
                ratios.append((len(target) + _RATIO_SMOOTHING) / (len(source) + _RATIO_SMOOTHING))
                if filters.drop_duplicates:
                    digests += hashlib.blake2b("\t".join(row).encode(), digest_size=8).digest()
            if filters.max_ratio:
                _drop_odd_ratios(verdicts, np.frombuffer(ratios), filters.max_ratio)
        if filters.drop_duplicates:
            self._drop_duplicates(np.frombuffer(digests, np.uint64))

    def _drop_duplicates(self, digests: np.ndarray) -> None:
        verdicts = np.concatenate(self.verdicts)
        kept = np.flatnonzero(verdicts == Verdict.KEPT)
        verdicts[kept] = Verdict.DUPLICATE
        verdicts[kept[np.unique(digests[kept], return_index=True)[1]]] = Verdict.KEPT
        self.verdicts = np.split(
            verdicts, np.cumsum([len(own) for own in self.verdicts[:-1]], dtype=int)
        )

    @staticmethod
    def _counts(verdicts: Sequence[np.ndarray]) -> str:
        counts = np.bincount(np.concatenate(verdicts), minlength=len(Verdict))
        dropped = (f"{counts[v]} dropped {reason}" for v, reason in _REASONS.items() if counts[v])
        return ", ".join([f"{counts[Verdict.KEPT]} pairs", *dropped])


def progress(rows: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield the rows, with a progress bar if standard error is a terminal."""
    with tqdm(rows, description, total, leave=False, unit=" lines", disable=None) as bar:
        yield from bar


def _drop_odd_ratios(verdicts: np.ndarray, ratios: np.ndarray, max_ratio: float) -> None:
    """Drop pairs whose length ratio is far from the median, which depends on the languages."""
    is_kept = verdicts == Verdict.KEPT
    if is_kept.any():
        relative = ratios / np.median(ratios[is_kept])
        verdicts[is_kept & (np.maximum(relative, 1 / relative) > max_ratio)] = Verdict.RATIO
