"""Compares a text with an edited version of it, word by word."""

import bisect
import itertools
from collections.abc import Iterator

from rapidfuzz.distance import Indel, Levenshtein

from fairseq_levt.text.words import word_edges


class Diff:
    """Tells where each character of an `old` text has gone in a `new` one."""

    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = old, new
        self.pairs = [(range(len(old)), range(len(new)))] if old == new else list(_pairs(old, new))
        self._ends = [before.stop for before, _ in self.pairs]

    def is_kept(self, before: range, after: range) -> bool:
        return self.old[before.start : before.stop] == self.new[after.start : after.stop]

    def moved(self, offset: int, *, goes_with_next: bool) -> int:
        """Return the new offset of a place that stays with the next character, or the last one."""
        find = bisect.bisect_right if goes_with_next else bisect.bisect_left
        if (number := find(self._ends, offset)) == len(self.pairs):
            return len(self.new)
        before, after = self.pairs[number]
        if self.is_kept(before, after):
            return after.start + offset - before.start
        return after.start if goes_with_next or not offset else after.stop


def _pairs(old: str, new: str) -> Iterator[tuple[range, range]]:
    """Yield the character ranges that correspond, in order. One of the two may be empty."""
    ours, theirs = (sorted(word_edges(text)) for text in (old, new))
    words = [
        [text[start:end] for start, end in itertools.pairwise(edges)]
        for text, edges in ((old, ours), (new, theirs))
    ]
    for tag, first, last, new_first, new_last in _opcodes(*words):
        if tag == "replace":
            for at, to in zip(range(first, last), range(new_first, new_last), strict=True):
                yield range(ours[at], ours[at + 1]), range(theirs[to], theirs[to + 1])
        else:
            yield range(ours[first], ours[last]), range(theirs[new_first], theirs[new_last])


def _opcodes(old: list[str], new: list[str]) -> Iterator[tuple[str, int, int, int, int]]:
    """Keep as many words as possible, and edit what is between them at the least cost."""
    ours, theirs = ([at for at, word in enumerate(side) if word.strip()] for side in (old, new))
    blocks = Indel.editops(
        [old[at] for at in ours], [new[at] for at in theirs]
    ).as_matching_blocks()
    kept = [(ours[b.a + step], theirs[b.b + step]) for b in blocks for step in range(b.size)]
    for (start, new_start), (end, new_end) in itertools.pairwise(
        [(0, 0), *kept, (len(old), len(new))]
    ):
        for tag, a, b, c, d in Levenshtein.opcodes(
            old[start:end], new[new_start:new_end]
        ).as_list():
            yield tag, start + a, start + b, new_start + c, new_start + d
