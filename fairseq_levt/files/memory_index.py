"""An inverted index that finds the nearest sequences to a query by edit distance."""

import collections
import math
from collections.abc import Mapping, Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

ALPHABET = 0x100000  # Word codes are below this number.
_USUAL_POSTINGS = 30_000  # how many to read for a query, once every possible match has been seen
_MAX_POSTINGS = 150_000
_MAX_COMPARED = 4096
_COMPARED_AT_ONCE = 256
_SLACK = 1e-6  # allows for rounding when a similarity equals the threshold


class Index:
    """Indexes strings that have one character for each word, which rapidfuzz compares fastest."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = arrays
        # Sequences are sorted by length, so a range of lengths is one slice of a postings list.
        self.rows, self.lengths, self.starts = arrays["rows"], arrays["lengths"], arrays["starts"]
        self.postings, self.firsts = arrays["postings"], arrays["firsts"]
        self.text = arrays["codes"].tobytes().decode("utf-32-le", "surrogatepass")

    @classmethod
    def of(cls, sequences: Sequence[str]) -> "Index":
        lengths = np.array(list(map(len, sequences)), np.int32)
        rows = lengths.argsort(kind="stable").astype(np.int32)
        text = "".join(sequences[row] for row in rows.tolist())
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        lengths = lengths[rows]
        keys = codes.astype(np.int64) << 32
        keys |= np.arange(len(rows), dtype=np.int32).repeat(lengths)
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) != 0]
        return cls(
            {
                "rows": rows,
                "lengths": lengths,
                "starts": np.concatenate([[0], lengths.cumsum(dtype=np.int64)]),
                "codes": codes,
                "postings": keys.astype(np.int32),
                "firsts": keys.searchsorted(np.arange(ALPHABET + 1) << 32).astype(np.uint32),
            }
        )

    def nearest(self, query: str, threshold: float, skipped: int = -1) -> tuple[float, list[int]]:
        """Return the best similarity of at least `threshold`, and the rows that have it."""
        candidates, bounds = self._candidates(query, threshold)
        best, rows = threshold, list[int]()
        for start in range(0, len(candidates), _COMPARED_AT_ONCE):
            if bounds[start] < best - _SLACK or (rows and bounds[start] < best + _SLACK):
                break
            chunk = candidates[start : start + _COMPARED_AT_ONCE]
            chunk = chunk[self.rows[chunk] != skipped]
            spans = zip(self.starts[chunk].tolist(), self.starts[chunk + 1].tolist(), strict=True)
            for _, similarity, at in process.extract(
                query,
                [self.text[first:stop] for first, stop in spans],
                scorer=Levenshtein.normalized_similarity,
                score_cutoff=max(best - _SLACK, 0),
                limit=16,
            ):
                if similarity > best + _SLACK:
                    best, rows = similarity, []
                if similarity >= best - _SLACK:
                    rows.append(int(self.rows[chunk[at]]))
        return best, rows

    def _candidates(self, query: str, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the sequences that share rare words, and upper bounds on their similarity."""
        size, needed = len(query), math.ceil(len(query) * threshold - _SLACK)
        longest = min(int(size / threshold + _SLACK), 1 << 30)
        length_range = np.array([needed, longest + 1], np.int32)
        window = self.lengths.searchsorted(length_range).astype(np.int32)
        lists = []
        for word, count in collections.Counter(query).items():
            postings = self.postings[self.firsts[ord(word)] : self.firsts[ord(word) + 1]]
            first, stop = postings.searchsorted(window)
            lists.append((postings[first:stop], count))
        read, unread, total = [self.postings[:0]], size, 0
        for postings, count in sorted(lists, key=lambda entry: len(entry[0])):
            # While this many words are unread, a match could still be missing from the lists read.
            budget = _MAX_POSTINGS if unread >= needed else _USUAL_POSTINGS
            if total and total + len(postings) * count > budget:
                break
            read += [postings] * count
            unread, total = unread - count, total + len(postings) * count
        candidates, shared = np.unique(np.concatenate(read), return_counts=True)
        lengths = self.lengths[candidates]
        bounds = np.minimum(shared + unread, lengths) / np.maximum(lengths, size)
        hopeful = np.flatnonzero(bounds >= threshold - _SLACK)
        if len(hopeful) > _MAX_COMPARED:
            hopeful = hopeful[np.argpartition(-bounds[hopeful], _MAX_COMPARED)[:_MAX_COMPARED]]
        order = hopeful[np.argsort(-bounds[hopeful], kind="stable")]
        return candidates[order], bounds[order]
