"""The words of a text, which the search and refinement use to avoid broken words.

A word is a run of tokens whose letters touch, so `l'effet` has three. The table holds a hash of
each beginning of a word, and of each whole word. csrc/runtime/lexicon.h reads it.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import EOS
from fairseq_levt.text.words import is_unspaced

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_STARTS_IN_LETTER, _ENDS_IN_LETTER = 1, 2


@dataclass(frozen=True)
class Lexicon:
    """The table of known words."""

    keys: np.ndarray  # [N] int64, sorted
    edges: np.ndarray  # [V] int8: whether each token starts in a letter, and ends in one

    @classmethod
    def of(
        cls, sentences: Iterable[Sequence[int]], subword_info: SubwordInfo, min_count: int = 1
    ) -> "Lexicon":
        """Collect the words that occur at least `min_count` times. No sentence has <s> or </s>."""
        edges = np.array(list(map(_edges, subword_info.surfaces)), np.int8)
        text = np.fromiter(itertools.chain.from_iterable([*s, EOS] for s in sentences), np.int64)
        joins_next = (edges[text] & _ENDS_IN_LETTER > 0) & (
            np.roll(edges[text], -1) & _STARTS_IN_LETTER > 0
        )
        starts = np.flatnonzero(~np.roll(joins_next, 1))
        whole, _ = _word_keys(text, joins_next, starts)
        whole, first, counts = np.unique(whole, return_index=True, return_counts=True)
        _, beginnings = _word_keys(text, joins_next, starts[first[counts >= min_count]])
        keys = np.concatenate([whole[counts >= min_count] * MULTIPLIER, *beginnings])
        return cls(np.unique(keys.view(np.int64)), edges)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The table by the names that it has in a file, and in the native runtime."""
        return {"lexicon.keys": self.keys, "lexicon.edges": self.edges}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Lexicon | None":
        """Return the table that `arrays` hold, if they have one."""
        if "lexicon.keys" in arrays and "lexicon.edges" in arrays:
            return cls(arrays["lexicon.keys"], arrays["lexicon.edges"])
        return None

    def is_sound(self, vocabulary_size: int) -> bool:
        """Tell whether a stored table has the types, shapes and order that the search needs."""
        return bool(
            self.keys.dtype == np.int64
            and self.keys.ndim == 1
            and (self.keys[:-1] < self.keys[1:]).all()
            and self.edges.dtype == np.int8
            and self.edges.shape == (vocabulary_size,)
        )


def _word_keys(
    text: np.ndarray, joins_next: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the keys `[W]` of the words that begin at `starts` `[W]`, and of their beginnings."""
    words, beginnings = np.zeros(len(starts), np.uint64), []
    # All words grow together, by one token in each round.
    growing, at = np.arange(len(starts)), starts
    while len(at):
        words[growing] = (words[growing] + (text[at] + 1).astype(np.uint64)) * MULTIPLIER
        beginnings.append(words[growing])
        growing, at = growing[joins_next[at]], at[joins_next[at]] + 1
    return words, beginnings


def _edges(surface: str) -> int:
    """Say which ends of a token are letters. Scripts without spaces have no words to check."""
    first, last = (end.isalpha() and not is_unspaced(end) for end in (surface[:1], surface[-1:]))
    return first * _STARTS_IN_LETTER | last * _ENDS_IN_LETTER
