"""A translation memory, which finds exact and fuzzy matches for a new source."""

import contextlib
import functools
import hashlib
import itertools
import logging
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Indel

from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.files import m2
from fairseq_levt.files.cache import cache_folder
from fairseq_levt.files.memory_index import ALPHABET, Index
from fairseq_levt.files.tables import read_table
from fairseq_levt.text.lines import clean, plain_spaced
from fairseq_levt.text.markup.masking import outline
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.text.words import without_invisibles

logger = logging.getLogger(__name__)

MATCH_THRESHOLD = 0.6
_CACHE_VERSION = 3  # Raise this when the way of reading or comparing segments changes.
_WORTH_CACHING = 1000  # A memory with fewer segments is not cached.


@dataclass(frozen=True)
class Match:
    source: str
    target: str
    similarity: float  # 1 minus the normalised word edit distance, with protected spans masked

    def is_for(self, source: str) -> bool:
        """Return whether its source is this one, apart from spacing and invisible characters."""
        return _comparable(self.source) == _comparable(source)


class Memory:
    """Stores translation pairs in flat arrays, with an index for fuzzy search."""

    def __init__(self, arrays: Mapping[str, np.ndarray], protection: Protection) -> None:
        self.arrays, self.protection, self.index = arrays, protection, Index(arrays)

    def __len__(self) -> int:
        return len(self.index.rows)

    @classmethod
    def of(cls, pairs: Iterable[Sequence[str]], protection: Protection) -> "Memory":
        """Index pairs of a source and a target. A third string is the pair's context."""
        text, ends, sequences, digests, contexts = bytearray(), [0], [], [], []
        for source, target, *context in pairs:
            contexts.append(_digest("".join(context)))
            for side in (source, target):
                text += side.encode()
                ends.append(len(text))
            sequences.append(sequence_of(source, protection))
            digests.append(_digest(source))
        by_digest = np.argsort(digests, kind="stable")
        arrays = {
            "text": np.frombuffer(text, np.uint8),
            "ends": np.array(ends),
            "by_digest": by_digest,
            "contexts": np.array(contexts, np.int64)[by_digest],
            "digests": np.array(digests, np.int64)[by_digest],
        }
        return cls({**arrays, **Index.of(sequences).arrays}, protection)

    @classmethod
    def read(
        cls, paths: Sequence[Path], languages: tuple[str, str], protection: Protection
    ) -> "Memory":
        """Read PO, TMX, XLIFF or tables as one memory, with a cached index if none has changed.

        Where several of the files translate the same source, the first one's translation is used.
        """
        for path in paths:
            if not path.is_file():
                raise LevtError(f"There is no memory {path}; give PO, TMX, XLIFF or a table.")
        cache, stamp = _cache_of(paths, (languages, protection))
        try:
            with np.load(cache) as stored:
                if stored["stamp"].tobytes() == stamp:
                    return cls(dict(stored), protection)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            pass
        # Of two equally good matches, the later one wins.
        pairs = (pair for path in reversed(paths) for pair in _read_pairs(path, languages))
        memory = cls.of(pairs, protection)
        if len(memory) >= _WORTH_CACHING:
            memory._store(cache, stamp)
        return memory

    def pair(self, row: int) -> tuple[str, str]:
        start, middle, end = self.arrays["ends"][2 * row : 2 * row + 3]
        text = self.arrays["text"]
        return text[start:middle].tobytes().decode(), text[middle:end].tobytes().decode()

    def exact(self, source: str, context: str | None = None) -> Match | None:
        """Return the last translation of exactly this source, in this `context` if there is one."""
        digests, digest = self.arrays["digests"], _digest(source)
        first, stop = digests.searchsorted(digest), digests.searchsorted(digest, "right")
        if first == stop:
            return None
        (alike,) = np.nonzero(self.arrays["contexts"][first:stop] == _digest(context or ""))
        at = first + alike[-1] if len(alike) else stop - 1
        match = Match(*self.pair(self.arrays["by_digest"][at]), similarity=1.0)
        return match if match.is_for(source) else None

    def nearest(self, source: str, threshold: float, skipped: int = -1) -> Match | None:
        """Return the best fuzzy match other than row `skipped`. Character overlap breaks ties."""
        check_range("--match-threshold", threshold, 0.01, 1)
        query = sequence_of(source, self.protection)
        similarity, rows = self.index.nearest(query, threshold, skipped)
        pairs = [self.pair(row) for row in sorted(rows, reverse=True)]
        if not pairs:
            return None
        return Match(*min(pairs, key=lambda pair: Indel.distance(source, pair[0])), similarity)

    def _store(self, cache: Path, stamp: bytes) -> None:
        partial = cache.with_suffix(f".{os.getpid()}.npz")
        try:
            cache.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            np.savez(partial, stamp=np.frombuffer(stamp, np.uint8), **self.arrays)  # type: ignore[arg-type]
            partial.replace(cache)
        except OSError as error:
            logger.warning(
                "The memory's index is not cached in %s: %s", cache.parent, error.strerror
            )
            with contextlib.suppress(OSError):
                partial.unlink()


def _read_pairs(path: Path, languages: tuple[str, str]) -> Iterator[Sequence[str]]:
    pairs: Iterator[Sequence[str]]
    from fairseq_levt.files import bilingual  # It imports lxml, which is slow to start.

    if bilingual.is_bilingual(path):
        pairs = bilingual.read_memory(path, languages)
    elif path.name.lower().endswith(m2.ENDINGS):
        pairs = filter(all, m2.read_pairs(path))
    else:
        pairs = filter(all, ((row.source, row.target) for row in read_table(path, languages)))
    if not (first := next(pairs, None)):
        raise LevtError(f"{path} holds no finished translation; check the file.")
    return itertools.chain([first], pairs)


def sequence_of(source: str, protection: Protection) -> str:
    """Hash each word to one character. Two words collide once in about a million pairs."""
    source = clean(without_invisibles(source))
    return "".join(map(_code, outline(source, protection.spans(source) if protection else [])))


@functools.lru_cache(1 << 18)
def _code(word: str) -> str:
    return chr(zlib.crc32(word.encode()) % ALPHABET)


def _comparable(source: str) -> str:
    return plain_spaced(clean(without_invisibles(source)))


def _digest(source: str) -> int:
    return int.from_bytes(hashlib.sha256(_comparable(source).encode()).digest()[:7], "little")


def _cache_of(paths: Sequence[Path], settings: object) -> tuple[Path, bytes]:
    """Return the path of a memory's cache file, and a digest of the memory's content."""
    places = " ".join(str(path.resolve()) for path in paths)
    name = hashlib.sha256(os.fsencode(f"{places} {settings}")).hexdigest()[:24]
    stamp = hashlib.sha256(str(_CACHE_VERSION).encode())
    for path in paths:
        try:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    stamp.update(block)
        except OSError as error:
            raise LevtError(f"Cannot read {path}: {error.strerror}; check the path.") from None
    return cache_folder() / "memories" / f"{name}.npz", stamp.digest()
