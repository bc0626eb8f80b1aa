"""Aligns two lists of sentences or passages in the same language, by the text that they share.

To align a source with its translation, first translate the source by machine, as Bleualign does
(Sennrich and Volk, 2010). Rare words give a rough path, and dynamic programming searches near it.
"""

import bisect
import collections
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fairseq_levt.text.stems import fold
from fairseq_levt.text.words import rough_words

_SHAPES = ((1, 1), (1, 0), (0, 1), (2, 1), (1, 2), (3, 1), (1, 3), (2, 2))
# A bead gains 1 for each character trigram that its sides share beyond chance. It loses this share
# of their difference in length, and this much for each item beyond the first two.
_UNEVEN, _JOIN = 0.15, 2.0
_CROSSING = 0.1  # Two to two also loses this share of its length, or it would beat two pairs.
_BY_POSITION = 1e-3  # the gain, for each item, of a bead that is no match
_BAND = 4  # items on each side of the rough path
_SHORT_LIST = 20  # Up to this length, all paths are searched.


class Bead(NamedTuple):
    """The positions of some neighbouring items in each list that correspond. One may be empty."""

    left: range
    right: range
    is_match: bool  # The sides share more than unrelated texts do.


def align_sentences(left: Sequence[str], right: Sequence[str]) -> list[Bead]:
    """Align two lists of texts, in time that is nearly linear in their length.

    Returns:
        Beads that cover both lists in order. Up to three items of one list may correspond to one
        of the other, or two to two. Where both lists have items that match nothing, they are
        paired by their position, so that a free translation still finds its source.
    """
    words = [[rough_words(fold(text)) for text in side] for side in (left, right)]
    ours, theirs = map(_trigram_finder, words)

    def gain(row: int, column: int, height: int, width: int) -> tuple[float, bool]:
        if not (height and width):
            return 0.0, False
        first, second = ours(row - height, row), theirs(column - width, column)
        shared, size = len(first & second), (len(first) + len(second)) / 2
        excess = shared - size * (_chance(size) + _CROSSING * (height == width == 2))
        excess -= _UNEVEN * abs(len(first) - len(second)) + _JOIN * (height + width - 2)
        if excess > 0 or height > 1:  # Without evidence, no left item may hide behind another.
            return excess, excess > 0
        return _BY_POSITION * (1 + width + shared / (size + 1)), False

    best = {(0, 0): (0.0, 0, 0, False)}  # the total, and the last bead's shape and `is_match`
    for row, columns in enumerate(_band(*words)):
        for column in columns:
            options = []
            for height, width in _SHAPES:
                if before := best.get((row - height, column - width)):
                    own, is_match = gain(row, column, height, width)
                    options.append((before[0] + own, height, width, is_match))
            if options:
                best[row, column] = max(options, key=lambda option: option[0])
    beads, row, column = [], len(left), len(right)
    while row or column:
        _, height, width, is_match = best[row, column]
        beads.append(Bead(range(row - height, row), range(column - width, column), is_match))
        row, column = row - height, column - width
    return beads[::-1]


def _chance(size: float) -> float:
    """Return the usual share of trigrams that unrelated texts of this length have in common."""
    return min(0.55, 0.03 * math.pow(size, 0.4))


def _trigram_finder(items: list[list[str]]) -> Callable[[int, int], frozenset[str]]:
    """Return a function that gives the character trigrams of a slice. Repeats are numbered."""

    @functools.lru_cache(1024)
    def trigrams(start: int, stop: int) -> frozenset[str]:
        padded = (f" {word} " for item in items[start:stop] for word in item)
        counts = collections.Counter(
            word[at : at + 3] for word in padded for at in range(len(word) - 2)
        )
        return frozenset(f"{each}{n}" for each, count in counts.items() for n in range(count))

    return trigrams


def _band(left: list[list[str]], right: list[list[str]]) -> list[range]:
    """Return the numbers of right items worth trying after each number of left items."""
    rows, columns = zip((-1, 0), *_anchors(left, right), (len(left) + 1, len(right)), strict=True)
    reach = _BAND if max(len(left), len(right)) > _SHORT_LIST else _SHORT_LIST
    places = np.arange(len(left) + 1)
    firsts = np.interp(places - reach, rows, columns).astype(int) - reach
    lasts = np.interp(places + reach, rows, columns).astype(int) + reach
    return list(map(range, firsts.clip(0), lasts.clip(max=len(right)) + 1))


def _anchors(left: list[list[str]], right: list[list[str]]) -> list[tuple[int, int]]:
    """Pair the items that share a rare word or word pair, and keep the longest chain in order."""
    ours, theirs = _occurrences(left), _occurrences(right)
    pairs = sorted(
        (rows[0], theirs[key][0])
        for key, rows in ours.items()
        if len(rows) == len(theirs.get(key, ())) == 1
    )
    ends, lengths = list[int](), []  # the lowest end of a chain of each length
    for _, column in pairs:
        lengths.append(length := bisect.bisect_right(ends, column))
        ends[length : length + 1] = [column]
    chain, wanted = {}, len(ends) - 1
    for (row, column), length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == wanted:
            chain[row], wanted = column, wanted - 1
    return sorted(chain.items())


def _occurrences(items: list[list[str]]) -> dict[object, list[int]]:
    """Return the items that have each word, and each pair of words."""
    found = collections.defaultdict[object, list[int]](list)
    for number, words in enumerate(items):
        for key in {*words, *itertools.pairwise(words)}:
            found[key].append(number)
    return found
