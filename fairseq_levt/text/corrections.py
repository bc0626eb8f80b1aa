"""Describes the difference between a text and its corrected version as edits of whole words."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from rapidfuzz.distance import Indel, Opcode

from fairseq_levt.text.phrases import overlap
from fairseq_levt.text.words import word_edges


class Replacing(Protocol):
    """Anything that replaces the characters from `start` to `end` of a text."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...

    @property
    def replacement(self) -> str: ...


class Correction(NamedTuple):
    start: int
    end: int
    replacement: str


def find_corrections(old: str, new: str, protected: Sequence[range] = ()) -> list[Correction]:
    """List the edits that turn `old` into `new`, in order, leaving out those of `protected` text.

    Changed words that stand side by side are one edit, since one may need the other. An insertion
    includes a word next to it, so that a reader has something to point at.
    """
    (before, edges), (after, _) = _units(old), _units(new)
    corrections: list[Correction] = []
    for first, last, words in _changed_runs(before, after):
        if not "".join(before[first:last]).strip():
            done = corrections[-1].end if corrections else 0
            left, right = _with_neighbour(before, edges, first, last, [*protected, range(done)])
            words = [*before[left:first], *words, *before[last:right]]
            first, last = left, right
        start, end = edges[first], edges[last]
        if not any(place.start < end and start < place.stop for place in protected):
            corrections.append(Correction(start, end, "".join(words)))
    return corrections


def apply_corrections(text: str, corrections: Iterable[Replacing]) -> str:
    """Apply corrections that are in order, and do not overlap."""
    parts, done = [], 0
    for correction in corrections:
        parts += [text[done : correction.start], correction.replacement]
        done = correction.end
    return "".join(parts) + text[done:]


def _units(text: str) -> tuple[list[str], list[int]]:
    """Split a text into words, punctuation and spaces. Also return the offsets between them."""
    # Unicode keeps `'s` with its word, and so must a correction.
    edges = sorted(at for at in word_edges(text) if not _is_inside_word(text, at))
    return [text[start:end] for start, end in itertools.pairwise(edges)], edges


def _is_inside_word(text: str, at: int) -> bool:
    pairs = (text[start : start + 3] for start in (at - 2, at - 1) if start >= 0)
    return any(len(p) == 3 and p[1] in "'\u2019" and p[::2].isalpha() for p in pairs)


def _changed_runs(before: list[str], after: list[str]) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the start and end of each run of changed units, and the units that replace it."""
    blocks = Indel.opcodes(before, after)

    def is_kept(block: Opcode) -> bool:
        return block.tag == "equal" and any(map(str.strip, before[block.src_start : block.src_end]))

    for kept, group in itertools.groupby(blocks, is_kept):
        run = list(group)
        first, last = run[0].src_start, run[-1].src_end
        words = after[run[0].dest_start : run[-1].dest_end]
        while words and first < last and before[first] == words[0]:
            first, words = first + 1, words[1:]
        while words and first < last and before[last - 1] == words[-1]:
            last, words = last - 1, words[:-1]
        if not kept and (words or first < last):
            yield first, last, words


def _with_neighbour(
    units: list[str], edges: list[int], first: int, last: int, taken: Sequence[range]
) -> tuple[int, int]:
    """Widen an empty or blank run of units to the word before it, or else to the word after it."""
    left, right = first - 1, last + 1
    while left > 0 and units[left].isspace():
        left -= 1
    while right < len(units) and units[right - 1].isspace():
        right += 1
    for start, end in ((left, last), (first, right)):
        exists = start >= 0 and end <= len(units)
        if exists and not any(overlap(range(edges[start], edges[end]), each) for each in taken):
            return start, end
    return first, last
