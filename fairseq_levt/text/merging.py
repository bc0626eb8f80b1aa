"""A three-way merge of two texts that were changed from one base, as `diff3` makes.

Our side is a person's, and none of its words is dropped. Where both sides changed the same words,
ours stay. What we added follows its line when their side moves that line.
"""

import collections
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Indel

from fairseq_levt.text.splicing import line_ending

_ABSENT = re.compile("\ufdd0\\d+\ufdd0")  # Unicode reserves this character for internal use.
_LINE = re.compile(r"((?:[ \t]*\r?\n)*)((?:[^\r\n]|\r(?!\n))*)")
_BETWEEN_TAGS = re.compile(r"(?<=>)(?=<[^/])")
_TOKEN = re.compile(r"\w+|\W")
_MOST_COMPARISONS = 10_000  # between the changed lines of one stretch


class Merged(NamedTuple):
    text: str
    conflicts: list[str]  # their lines, where ours stayed instead


class _Line(NamedTuple):
    gap: str  # the line endings and blank lines before it
    text: str


class _Taken(NamedTuple):
    """A line of the result, with its number in each side that has it."""

    text: str
    ours: int | None
    theirs: int | None


def absent(number: int) -> str:
    """Return a stand-in for some text that our side lacks. No line that holds one is written."""
    return f"\ufdd0{number}\ufdd0"


def merge(
    base: str, ours: str, theirs: str, *, needed: Sequence[str] = (), splits_tags: bool = False
) -> Merged:
    """Apply their changes to our text, line by line and then word by word.

    Args:
        needed: new texts of theirs. A line that has one is added if it cannot be merged.
        splits_tags: also start a line between two tags, since a whole page may be one line.
    """
    if base == theirs:
        return Merged(ours, [])
    if base == ours and ("\r" in ours) == ("\r" in theirs) and not _ABSENT.search(theirs):
        return Merged(theirs, [])
    old, own, new = (_lines(text, splits_tags) for text in (base, ours, theirs))
    merger = _Merger(old, own, new, [line.text for t in needed for line in _lines(t, splits_tags)])
    return Merged(merger.text(line_ending(ours)), merger.conflicts)


class _Merger:
    def __init__(
        self, base: list[_Line], ours: list[_Line], theirs: list[_Line], needed: list[str]
    ) -> None:
        self.base, self.ours, self.theirs, self.needed = base, ours, theirs, needed
        self.in_ours, self.in_theirs = _counterparts(base, ours), _counterparts(base, theirs)
        self.in_theirs |= _moves(base, theirs, self.in_theirs)
        self.base_of_theirs = {at: old for old, at in self.in_theirs.items()}
        self.conflicts: list[str] = []

    def text(self, ending: str) -> str:
        lines = [_Taken("", -1, -1), *self._taken()]
        return "".join(
            self._gap(*pair, ending) + pair[1].text for pair in itertools.pairwise(lines)
        )

    def _taken(self) -> Iterator[_Taken]:
        added = self._our_additions()
        waiting, new = added[-1], list[_Taken]()
        for at, line in enumerate(self.theirs):
            if (old := self.base_of_theirs.get(at)) is None:
                new += [_Taken(line.text, None, at)] * (not _ABSENT.search(line.text))
                continue
            yield from self._both(waiting, new)
            waiting, new = added[old], []
            own, was = self.in_ours.get(old), self.base[old].text
            if own is None:
                is_merged = line.text == was
            else:
                text = _merged_line(was, self.ours[own].text, line.text)
                is_merged = text is not None
                yield _Taken(self.ours[own].text if text is None else text, own, at)
            if is_merged or _ABSENT.search(line.text):
                continue
            if any(each in line.text and each not in was for each in self.needed):
                new.append(_Taken(line.text, None, at))
            else:
                self.conflicts.append(line.text)

    def _our_additions(self) -> dict[int, list[_Taken]]:
        """Return our own lines, each under the last line before it that their side still has."""
        base_of = {at: old for old, at in self.in_ours.items()}
        added, anchor = collections.defaultdict[int, list[_Taken]](list), -1
        for at, line in enumerate(self.ours):
            old = base_of.get(at)
            if old is not None and old in self.in_theirs:
                anchor = old
            elif old is None or not _words(line.text) <= _words(self.base[old].text):
                added[anchor].append(_Taken(line.text, at, None))
        return added

    def _both(self, ours: list[_Taken], theirs: list[_Taken]) -> list[_Taken]:
        """Order what the two sides added at one place. A block that both added is written once."""
        if not (ours and theirs):
            return ours + theirs
        blocks: list[list[_Taken]] = [[]]
        for line in theirs:
            blocks += [[]] * _is_blank(self.theirs[line.theirs or 0].gap)
            blocks[-1].append(line)
        attached, *others = (block * (_framed(block) not in _framed(ours)) for block in blocks)
        # A new row of a table must come before a paragraph that we put after the table.
        is_apart = _is_blank(self.ours[ours[0].ours or 0].gap)
        return list(itertools.chain(*((attached, ours) if is_apart else (ours, attached)), *others))

    def _gap(self, first: _Taken, second: _Taken, ending: str) -> str:
        """Return what stands between two lines: what a side has there, or else the widest."""
        own_after, own = _gaps_between(self.ours, first.ours, second.ours)
        new_after, new = _gaps_between(self.theirs, first.theirs, second.theirs)
        are_their_neighbours = _follows(first.theirs, second.theirs)
        if _follows(first.ours, second.ours):
            old = self.base_of_theirs.get(second.theirs or 0)
            is_respaced = old is not None and _height(self.base[old].gap) == _height(own)
            if not (are_their_neighbours and is_respaced and _height(new) != _height(own)):
                return own
        elif first.ours == -1:  # the start of the text
            return own_after
        elif not second.text:  # its end
            return own
        widest = max(own_after, own, new_after, new, key=_height)
        return re.sub(r"\r?\n", ending, new if are_their_neighbours else widest)


def _gaps_between(lines: list[_Line], first: int | None, second: int | None) -> tuple[str, str]:
    """Return the gap after one line of a side, and that before another, if it has them."""
    return "" if first is None else lines[first + 1].gap, "" if second is None else lines[
        second
    ].gap


def _lines(text: str, splits_tags: bool) -> list[_Line]:
    """Split a text into lines that are not blank, and one empty line at its end."""
    lines = []
    for gap, line in _LINE.findall(text):
        first, *others = _BETWEEN_TAGS.split(line) if splits_tags else [line]
        lines += [_Line(gap, first), *(_Line("", other) for other in others)]
        if not line:
            break
    return lines


def _counterparts(old: Sequence[_Line], new: Sequence[_Line]) -> dict[int, int]:
    """Pair the lines that are equal, and between them those that are alike, in order."""
    pairs, done = dict[int, int](), (0, 0)
    for at, to in equal_items(*([line.text for line in side] for side in (old, new))):
        removed, added = range(done[0], at), range(done[1], to)
        for number in removed if len(removed) * len(added) <= _MOST_COMPARISONS else ():
            scores = [(_likeness(old[number].text, new[k].text), -k) for k in added]
            if scores and (best := max(scores))[0] >= 0.5:
                pairs[number], added = -best[1], range(1 - best[1], to)
        pairs[at], done = to, (at + 1, to + 1)
    return pairs


def equal_items(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return the positions of a longest common subsequence in both lists."""
    blocks = Indel.opcodes(*_numbered(old, new)).as_matching_blocks()
    return [(block.a + k, block.b + k) for block in blocks for k in range(block.size)]


def _numbered(*sides: Sequence[Hashable]) -> list[list[int]]:
    """Number the items, because rapidfuzz would compare only their hashes."""
    numbers: dict[Hashable, int] = {}
    return [[numbers.setdefault(item, len(numbers)) for item in side] for side in sides]


def _moves(old: Sequence[_Line], new: Sequence[_Line], pairs: dict[int, int]) -> dict[int, int]:
    """Pair the other lines, where each side has just one with some text."""
    sides = [collections.defaultdict[str, list[int]](list) for _ in range(2)]
    for side, lines, taken in zip(sides, (old, new), (pairs, set(pairs.values())), strict=True):
        for at, line in enumerate(lines):
            side[line.text] += [at] * (at not in taken)
    return {
        places[0]: sides[1][text][0]
        for text, places in sides[0].items()
        if len(places) == len(sides[1][text]) == 1 and _words(text)
    }


def _likeness(old: str, new: str) -> float:
    if _ABSENT.findall(old) != _ABSENT.findall(new):
        return 0.0
    tokens = ([token for token in _TOKEN.findall(text) if token != " "] for text in (old, new))
    is_extended = _words(new) and old.startswith(new)  # as a heading is by its anchors
    return max(Indel.normalized_similarity(*tokens), 0.5 * bool(is_extended))


def _merged_line(base: str, ours: str, theirs: str) -> str | None:
    """Merge the words of one line, or return None if both sides changed the same ones."""
    if base == ours or ours == theirs:
        return theirs
    if base == theirs:
        return ours
    old, *sides = (_TOKEN.findall(text) for text in (base, ours, theirs))
    own, other = (_replacements(old, side) for side in sides)
    # What we deleted, such as a heading's anchor, stays deleted whatever they made of it.
    deleted = [(start, end) for start, end, new in own if not new]
    other = {each for each in other if not any(s <= each[0] and each[1] <= e for s, e in deleted)}
    text, done, last = "", 0, -1
    for start, end, new in sorted(own | other):
        if start < done or start == last:
            return None
        text, done, last = text + "".join(old[done:start]) + new, end, start
    return text + "".join(old[done:])


def _replacements(old: list[str], new: list[str]) -> set[tuple[int, int, str]]:
    changes, done = set(), (0, 0)
    for at, to in [*equal_items(old, new), (len(old), len(new))]:
        if (at, to) != done:
            changes.add((done[0], at, "".join(new[done[1] : to])))
        done = at + 1, to + 1
    return changes


def _framed(lines: list[_Taken]) -> str:
    return "\n".join(["", *(line.text for line in lines), ""])


def _follows(before: int | None, after: int | None) -> bool:
    return before is not None and after == before + 1


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _height(gap: str) -> int:
    return gap.count("\n")


def _is_blank(gap: str) -> bool:
    return _height(gap) > 1
