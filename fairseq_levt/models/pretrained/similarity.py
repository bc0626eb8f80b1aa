"""Compares the spelling of deleted text with each token, so `freind` can suggest `friend`."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from fairseq_levt.text.subwords.subword_info import SubwordInfo


class SpellingSimilarity:
    def __init__(self, subword_info: SubwordInfo, writable: slice) -> None:
        self.surfaces = [surface.casefold() for surface in subword_info.surfaces]
        self.words = [surface.strip() for surface in self.surfaces]
        self.writable = self.words[writable]

    def __call__(self, deleted: Sequence[Sequence[int]], counts: Sequence[int]) -> np.ndarray:
        """Return the similarity `[M, V]` of each writable token to the text to be replaced.

        It is from 0 to 1, but -1 for the deleted tokens themselves, which must not be put back.
        """
        texts = [text for gap in zip(deleted, counts, strict=True) for text in self._texts(*gap)]
        similarity = np.zeros((len(texts), len(self.writable)), np.float32)
        if rows := [row for row, text in enumerate(texts) if text]:
            wanted = [texts[row] for row in rows]
            similarity[rows] = (
                process.cdist(wanted, self.writable, scorer=OSA.normalized_similarity) ** 2
            )
        for tokens, count, end in zip(deleted, counts, np.cumsum(counts), strict=True):
            similarity[end - count : end, [t for t in tokens if t < len(self.writable)]] = -1
        return similarity

    def _texts(self, tokens: Sequence[int], count: int) -> list[str]:
        """Guess which part of the deleted text each of `count` placeholders replaces."""
        words = "".join(self.surfaces[token] for token in tokens).split()
        if count == 1:
            return ["".join(words)]
        if len(words) == count:
            return words
        return [*(self.words[token] for token in tokens), *[""] * count][:count]
