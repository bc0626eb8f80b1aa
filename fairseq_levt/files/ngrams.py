"""An n-gram language model over a vocabulary's tokens, for the search of a CTC first pass.

The model is one table in interpolated form, which csrc/runtime/ngrams.h reads. For a token `w`
after the context `h`, where `h'` is `h` without its first token:

    P(w | h) = direct(h w) + backoff(h) * P(w | h')

Below the empty context lies the uniform distribution. The lookup stops at the shortest context
that the table lacks. An n-gram's key is a hash of its tokens, the latest first.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_levt.errors import LevtError
from fairseq_levt.files.arpa import Section, read_arpa
from fairseq_levt.files.arrays import map_arrays, write_arrays
from fairseq_levt.files.lexicon import MULTIPLIER, Lexicon
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import BOS, EOS

MAX_ORDER = 6
_FORMAT = "fairseq-levt n-grams 1"
_KENLM_BINARY_START = b"mmap lm "
_DISCOUNT = 0.8
_DIRECT, _BACKOFF = 0, 1  # the columns of `Ngrams.weights`
# ARPA files write zero as -99, but the search needs finite logarithms in float32.
_MIN_PROBABILITY = 1e-15
_ROUNDING_ERROR = 1e-6  # bounds that of a lookup in float32, relative to the size of its terms


@dataclass(frozen=True)
class Ngrams:
    """The table of an n-gram model."""

    keys: np.ndarray  # [N] int64, sorted
    weights: np.ndarray  # [N, 2] float32: the direct term of each n-gram, and its backoff weight
    order: int
    lexicon: Lexicon | None = None  # the words of the same text

    @classmethod
    def count(cls, sentences: Iterable[Sequence[int]], order: int, min_count: int = 1) -> "Ngrams":
        """Estimate an interpolated Kneser-Ney model from `sentences`, which have no boundaries.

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
            # Keep one occurrence of each n-gram, so that the next order gets continuation counts.
            ends, occurrences = ends[first], np.bincount(inverse, occurrences)
            contexts, context_of = np.unique(_keys(text, ends - 1, length - 1), return_inverse=True)
            kept = (occurrences >= min_count) | (length == 1)
            direct = kept * (counts - _DISCOUNT) / np.bincount(context_of, counts)[context_of]
            taken = np.bincount(context_of, direct)
            entries.append((_DIRECT, grams[kept], direct[kept]))
            entries.append((_BACKOFF, contexts[taken > 0], 1 - taken[taken > 0]))
        table = cls._neutral([keys for _, keys, _ in entries], order)
        for column, keys, values in entries:
            table.weights[np.searchsorted(table.keys, keys), column] = values
        return table

    @classmethod
    def from_backoff_model(cls, sections: Sequence[Section], vocabulary_size: int) -> "Ngrams":
        """Convert the sections of an ARPA file into a table that gives the same probabilities.

        A backoff model uses the shorter context only for n-grams that it does not list, but the
        table always adds it. So a listed n-gram's direct term is its probability minus that part.
        """
        # A pruned model may lack the suffixes of a context, at which the lookup would stop.
        needed = [
            np.unique(_row_keys(rows[:, start:]))
            for section in sections
            for rows in (section.tokens, section.tokens[:, :-1])
            for start in range(rows.shape[1] + 1)
        ]
        table = cls._neutral(needed, len(sections))
        # Only a file without <unk> leaves any token to the uniform distribution.
        table.weights[np.searchsorted(table.keys, 0), _BACKOFF] = _MIN_PROBABILITY * vocabulary_size
        for tokens, log_probabilities, log_backoffs in sections:
            rows = table._find(tokens)
            # These n-grams have no direct term yet, so the lookup gives only the other part.
            backed_off, term_sizes = table._look_up(tokens, vocabulary_size)
            # A direct term may be negative. Rounding must not make the sum negative too.
            floor = np.maximum(_ROUNDING_ERROR * term_sizes, _MIN_PROBABILITY)
            table.weights[rows, _DIRECT] = np.maximum(10**log_probabilities, floor) - backed_off
            table.weights[rows, _BACKOFF] = np.maximum(10**log_backoffs, _MIN_PROBABILITY)
        return table

    @classmethod
    def read(cls, path: Path, vocabulary: Vocabulary) -> "Ngrams":
        """Read a table that `write` stored, or convert an ARPA file, which may be gzipped."""
        try:
            with path.open("rb") as file:
                start = file.read(9)
        except OSError as error:
            raise LevtError(f"Cannot read {path} ({error.strerror}); check the path.") from None
        if start.startswith(_KENLM_BINARY_START):
            raise LevtError(f"{path} is in KenLM's binary format; give the ARPA file instead.")
        # A safetensors file starts with the 64-bit length of its JSON header.
        if not start.endswith(b"\0\0\0\0{"):
            status = path.stat()
            version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
            return _convert_arpa(path, version, tuple(vocabulary.symbols))
        arrays, about = map_arrays(path)
        if about.get("kind") != _FORMAT:
            raise LevtError(f"{path} is not a file that `fairseq-levt ngrams` wrote.")
        if about.get("vocabulary") != vocabulary.digest().hex():
            raise LevtError(f"{path} has another vocabulary than the model; count its own data.")
        orders = [str(order) for order in range(1, MAX_ORDER + 1)]
        lexicon = Lexicon.from_arrays(arrays)
        if lexicon and lexicon.is_sound(len(vocabulary)):
            arrays = {name: array for name, array in arrays.items() if name not in lexicon.arrays}
        if about.get("order") not in orders or not _is_table(arrays):
            raise LevtError(f"Cannot read {path} (its table is damaged); copy it again.")
        return cls(arrays["keys"], arrays["weights"], int(about["order"]), lexicon)

    def write(self, path: Path, vocabulary_digest: bytes) -> None:
        """Store the table as a safetensors file, which `read` maps into memory."""
        about = {"kind": _FORMAT, "order": str(self.order), "vocabulary": vocabulary_digest.hex()}
        words = self.lexicon.arrays if self.lexicon else {}
        write_arrays(path, {"keys": self.keys, "weights": self.weights, **words}, about)

    @classmethod
    def _neutral(cls, key_arrays: Sequence[np.ndarray], order: int) -> "Ngrams":
        """Make a table of these keys in which every direct term is 0 and every backoff is 1."""
        keys = np.unique(np.concatenate(key_arrays))
        return cls(keys, np.tile(np.array([0, 1], np.float32), (len(keys), 1)), order)

    def _find(self, ngrams: np.ndarray) -> np.ndarray:
        """Return the rows `[N]` of `ngrams` `[N, n]`, which must all be in the table."""
        return np.searchsorted(self.keys, _row_keys(ngrams))

    def _look_up(self, ngrams: np.ndarray, vocabulary_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities `[N]` of `ngrams` `[N, n]`, and their terms' absolute sums."""
        probabilities = term_sizes = np.full(len(ngrams), 1 / vocabulary_size)
        for start in reversed(range(ngrams.shape[1])):
            direct = self.weights[self._find(ngrams[:, start:]), _DIRECT]
            backoff = self.weights[self._find(ngrams[:, start:-1]), _BACKOFF]
            probabilities = direct + backoff * probabilities
            term_sizes = abs(direct) + backoff * term_sizes
        return probabilities, term_sizes


def _is_table(arrays: dict[str, np.ndarray]) -> bool:
    """Tell whether a file's `arrays` have the types, shapes and values that the search needs."""
    if arrays.keys() != {"keys", "weights"}:
        return False
    keys, weights = arrays["keys"], arrays["weights"]
    return bool(
        keys.dtype == np.int64
        and keys.ndim == 1
        and weights.dtype == np.float32
        and weights.shape == (len(keys), 2)
        and (keys[:-1] < keys[1:]).all()
        and np.isfinite(weights).all()
        and (weights[:, _BACKOFF] > 0).all()
    )


@functools.lru_cache(maxsize=1)
def _convert_arpa(path: Path, version: tuple[int, ...], symbols: tuple[str, ...]) -> Ngrams:
    """Convert an ARPA file once for each `version` of it, since `tune` makes many decoders."""
    return Ngrams.from_backoff_model(read_arpa(path, Vocabulary(symbols), MAX_ORDER), len(symbols))


def _keys(text: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """Return the keys `[N]` of the n-grams of `text` that end at the positions `ends` `[N]`."""
    keys = np.zeros(len(ends), np.uint64)
    for back in range(length):
        keys = (keys + text[ends - back] + np.uint64(1)) * MULTIPLIER
    return keys.view(np.int64)


def _row_keys(ngrams: np.ndarray) -> np.ndarray:
    """Return the keys `[N]` of `ngrams` `[N, n]`. An empty n-gram has the key 0."""
    count, length = ngrams.shape
    return _keys(ngrams.astype(np.uint64).ravel(), np.arange(1, count + 1) * length - 1, length)
