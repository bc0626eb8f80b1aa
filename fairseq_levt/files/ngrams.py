"""An n-gram model over a vocabulary's tokens, with interpolated Kneser-Ney smoothing.

csrc/runtime/ngrams.h reads its table. An n-gram's key is a hash of its tokens, the latest first.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_levt.errors import LevtError
from fairseq_levt.files.arrays import map_arrays, write_arrays
from fairseq_levt.text.symbols import BOS, EOS

MAX_ORDER = 6
_FORMAT = "fairseq-levt n-grams 1"
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_DISCOUNT = 0.8


@dataclass(frozen=True)
class Ngrams:
    keys: np.ndarray  # [N] int64, sorted
    weights: np.ndarray  # [N, 2]: an n-gram's own share, and what it leaves as a context
    order: int

    @classmethod
    def count(cls, sentences: Iterable[Sequence[int]], order: int, min_count: int = 1) -> "Ngrams":
        """Count `sentences`, which have no boundaries.

        N-grams that occur less often than `min_count` are pruned, and their probability goes to
        the shorter ones. Single tokens always stay.
        """
        padded = ([*[BOS] * order, *sentence, EOS] for sentence in sentences)
        text = np.fromiter(itertools.chain.from_iterable(padded), np.uint64)
        ends = np.flatnonzero(text != BOS)
        occurrences: np.ndarray = np.ones(len(ends))
        entries: list[tuple[int, np.ndarray, np.ndarray]] = []
        for length in range(order, 0, -1):
            grams, first, inverse, counts = np.unique(
                _keys(text, ends, length),
                return_index=True,
                return_inverse=True,
                return_counts=True,
            )
            # One of each: the next order then counts the contexts that its n-grams continue.
            ends, occurrences = ends[first], np.bincount(inverse, occurrences)
            contexts, owners = np.unique(_keys(text, ends - 1, length - 1), return_inverse=True)
            kept = (occurrences >= min_count) | (length == 1)
            shares = kept * (counts - _DISCOUNT) / np.bincount(owners, counts)[owners]
            taken = np.bincount(owners, shares)
            entries.append((0, grams[kept], shares[kept]))
            entries.append((1, contexts[taken > 0], 1 - taken[taken > 0]))
        keys = np.unique(np.concatenate([keys for _, keys, _ in entries]))
        weights = np.tile(np.array([0, 1], np.float32), (len(keys), 1))
        for column, own_keys, values in entries:
            weights[np.searchsorted(keys, own_keys), column] = values
        return cls(keys, weights, order)

    def write(self, path: Path, vocabulary_digest: bytes) -> None:
        about = {"kind": _FORMAT, "order": str(self.order), "vocabulary": vocabulary_digest.hex()}
        write_arrays(path, {"keys": self.keys, "weights": self.weights}, about)

    @classmethod
    def read(cls, path: Path, vocabulary_digest: bytes) -> "Ngrams":
        arrays, about = map_arrays(path)
        if about.get("kind") != _FORMAT:
            raise LevtError(f"{path} is not a file that `fairseq-levt ngrams` wrote.")
        keys, weights = arrays["keys"], arrays["weights"]
        if about["vocabulary"] != vocabulary_digest.hex() or weights.shape != (len(keys), 2):
            raise LevtError(f"{path} has another vocabulary than the model; count its own data.")
        return cls(keys, weights, int(about["order"]))


def _keys(text: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """Of the n-grams that end at the positions `ends`."""
    keys = np.zeros(len(ends), np.uint64)
    for back in range(length):
        keys = (keys + text[ends - back] + np.uint64(1)) * _MULTIPLIER
    return keys.view(np.int64)
