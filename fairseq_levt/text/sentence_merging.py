"""Carries the change between two versions of a sentence over to a third, word by word.

This is the three-way merge of version control. The `old` and the `new` sentence are a model's
translations of two sources, and the `stored` one is a person's translation of the old source.
Words that all three have are anchors. Between two anchors, the stored words stay, unless the
meaning has changed there.
"""

import collections
import difflib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Postfix, Prefix

from fairseq_levt.text.markup.spans import ANY_MASK
from fairseq_levt.text.stems import fold
from fairseq_levt.text.words import is_unspaced, is_word, word_spans

# A difference between the model's two translations is noise, unless one of its words shifts by
# this much. A stored word is outdated if it loses the second amount.
_MEANINGFUL, _OUTDATED = 3.0, 5.0
_STEM = 5  # Words that agree in so many letters count as forms of one word.
_CONTENT = 4  # Shorter words are mostly grammar, which may come and go.
_LEAST_SHARED = 0.2  # of the stored words must be anchors
_REACH = 2  # A small word within so many anchors of a change belongs to it.
_LONGEST_RUN = 3  # The coarsest merge uses only runs of so many anchors.
# The stored words that are replaced may outnumber the model's, or fall short of them, by this many
# and this share.
_SLACK, _SLACK_SHARE = 2, 0.25
_QUOTES = str.maketrans("«»“”„", '"""""')


class Word(NamedTuple):
    """A word or a punctuation mark, with what is needed to join it to other words."""

    text: str
    number: int  # in its sentence
    space: str  # before it
    clings_left: bool  # as a comma does
    clings_right: bool  # as `l'` and `(` do
    # Its log-probability under the new source, minus that under the old. A word of the new sentence
    # with an infinite shift counts as added, even if the old one has it too.
    shift: float

    @property
    def key(self) -> str:
        return fold(self.text).translate(_QUOTES)

    @property
    def stem(self) -> str:
        return self.key[:_STEM]


Words = Sequence[Word]


class Merge(NamedTuple):
    words: Words
    is_sound: bool  # Its parts fit together, as far as counting words can tell.


class Region(NamedTuple):
    """The words of each sentence between two anchors."""

    stored: Words
    old: Words
    new: Words
    anchor: Words  # the stored word that follows, if any does
    removed: Words  # the old words that the new sentence lacks
    added: Words

    def evidence(self) -> float:
        """Return how strongly the model's two translations differ here in meaning."""
        return max([0, *(-word.shift for word in self.removed), *(w.shift for w in self.added)])


def split_words(text: str, shift_of: Callable[[range], float]) -> list[Word]:
    """Split a sentence into words. `shift_of` takes the characters of one."""
    words, done = list[Word](), 0
    for span in word_spans(text):
        word, space = text[span.start : span.stop], text[done : span.start] if done else " "
        clings_left = not (space or _is_solid(word[0]))
        clings_right = _is_solid(text[span.stop : span.stop + 1]) and not _is_solid(word[-1])
        words.append(Word(word, len(words), space, clings_left, clings_right, shift_of(span)))
        done = span.stop
    return words


def merge(stored: Words, old: Words, new: Words) -> Iterator[Merge]:
    """Yield versions of the `stored` sentence with the change, from the finest to the coarsest.

    There are none if the stored sentence is worded too differently for the change to find a place.
    """
    for shortest in range(1, _LONGEST_RUN + 1):
        regions = list(_regions(stored, old, new, shortest))
        if sum(len(region.anchor) for region in regions) < _LEAST_SHARED * len(stored):
            return
        changed = _choose(regions)
        taken = list(itertools.compress(regions, changed))
        options = [
            _updates(region) if is_changed else [region.stored]
            for region, is_changed in zip(regions, changed, strict=True)
        ]
        for rank in range(max(map(len, options))):
            pieces = zip(options, regions, strict=True)
            words = [w for own, r in pieces for w in (*own[min(rank, len(own) - 1)], *r.anchor)]
            words = _without_doubles(words, stored, new)
            if not _has_old_meaning(words, stored, old, new, taken):
                yield Merge(words, _is_balanced(taken) and _is_complete(words, stored, new))
        words = _substituted(stored, new, taken) if shortest == 1 else []
        if words and not _has_old_meaning(words, stored, old, new, taken):
            yield Merge(words, False)


def join(words: Words) -> str:
    """Join words from several sentences. A word keeps its own space, unless something clings."""
    text = words[0].text if words else ""
    for last, word in itertools.pairwise(words):
        is_unspaced_script = is_unspaced(last.text[-1]) or is_unspaced(word.text)
        is_joined = last.clings_right or word.clings_left or (is_unspaced_script and not word.space)
        text += ("" if is_joined else word.space or " ") + word.text
    return text


def _regions(stored: Words, old: Words, new: Words, shortest: int) -> Iterator[Region]:
    """Cut the sentences at their anchors, which are runs of at least `shortest` words."""
    in_stored = _links([word.stem for word in old], [word.stem for word in stored], shortest)
    keys = [word.key if word.shift < math.inf else "" for word in new]
    in_new = _links([word.key for word in old], keys, 1)
    anchors = [(in_stored[at], at, in_new[at]) for at in in_stored if at in in_new]
    sides, linked = (stored, old, new), set(in_new.values())
    for starts, stops in itertools.pairwise([(-1, -1, -1), *anchors, tuple(map(len, sides))]):
        own = [side[a + 1 : b] for side, a, b in zip(sides, starts, stops, strict=True)]
        removed = [word for word in own[1] if word.number not in in_new]
        added = [word for word in own[2] if word.number not in linked]
        yield Region(own[0], own[1], own[2], stored[stops[0] : stops[0] + 1], removed, added)


def _links(first: list[str], second: list[str], shortest: int) -> dict[int, int]:
    """Map positions in one list to those of the same words in the other, longest runs first."""
    blocks = difflib.SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    return {
        start + step: other + step
        for start, other, size in blocks
        if size >= shortest
        for step in range(size)
    }


def _choose(regions: Sequence[Region]) -> list[bool]:
    """Say of each region whether its meaning has changed."""
    changed = [
        region.evidence() > _MEANINGFUL or any(word.shift < -_OUTDATED for word in region.stored)
        for region in regions
    ]
    if not any(changed):  # The model cannot tell which difference matters, so all do.
        return [bool(region.removed or region.added) for region in regions]
    # Small words such as `ne` and `pas` come and go together, though one may shift too little.
    for at, region in enumerate(regions):
        fewer, more = sorted((region.removed, region.added), key=len)
        has_small_word = any(is_word(word.text) and not _content([word]) for word in more)
        if has_small_word and len(more) == len(fewer) + 1 <= 2:
            changed[at] = any(changed[max(at - _REACH, 0) : at + _REACH + 1])
    return changed


def _updates(region: Region) -> list[Words]:
    """List ways to update a region. If just one stretch differs, the rest can stay as stored."""
    stored, old, new, _, removed, added = region
    keys = [word.key for word in old], [word.key for word in new]
    before = Prefix.similarity(*keys)
    after = Postfix.similarity(keys[0][before:], keys[1][before:])
    is_one_stretch = len(new) - len(added) == len(old) - len(removed) == before + after
    if not (is_one_stretch and (removed or added)):
        return [new]
    stems = _content(removed).keys() | {word.stem for word in added}
    outdated = [at for at, w in enumerate(stored) if w.shift < -_MEANINGFUL or w.stem in stems]
    if outdated:
        start, stop = outdated[0] if before else 0, outdated[-1] + 1 if after else len(stored)
    elif not (removed or (before and after)):
        start = stop = len(stored) if before else 0
    else:
        return [new, *([] if removed else [[*added, *stored], [*stored, *added]])]
    # What stays should be about as long as the model's words that it stands for.
    is_even = abs(start - before) <= _SLACK and abs(len(stored) - stop - after) <= _SLACK
    fine = [*stored[:start], *added, *stored[stop:]]
    return [fine, new] if is_even else [new, fine]


def _without_doubles(merged: Words, stored: Words, new: Words) -> list[Word]:
    """Remove a word or a comma that stands twice where two pieces meet."""
    pairs = {(a.key, b.key) for side in (stored, new) for a, b in itertools.pairwise(side)}
    rest = (b for a, b in itertools.pairwise(merged) if a.key != b.key or (a.key, b.key) in pairs)
    return [*merged[:1], *rest]


def _substituted(stored: Words, new: Words, regions: Sequence[Region]) -> list[Word]:
    """Replace each run of stored words that lose by a run that gains, if the runs pair up."""
    surplus = _stems(stored) - _stems(new)
    gained = {word.number for r in regions for word in r.added if word.shift > _OUTDATED}
    lost = {word.number for word in stored if word.shift < -_OUTDATED and word.stem in surplus}
    runs = itertools.groupby(new, lambda word: word.number in gained)
    wanted, words = [list(run) for gains, run in runs if gains], list[Word]()
    for loses, run in itertools.groupby(stored, lambda word: word.number in lost):
        if loses and not wanted:
            return []
        words += wanted.pop(0) if loses else run
    return words if gained and not wanted else []


def _has_old_meaning(
    merged: Words, stored: Words, old: Words, new: Words, regions: Sequence[Region]
) -> bool:
    """Tell if what the change removes may still be there, in another place or in other words."""
    removed = (word for region in regions for word in region.removed if is_word(word.text))
    stems = {word.stem for word in removed if word.shift < -_MEANINGFUL}
    if stems and not any(word.shift < -_MEANINGFUL or word.stem in stems for word in stored):
        return True  # The stored words that say it were not found.
    got, ours, base, theirs = map(_stems, (merged, stored, old, new))
    return any(got[stem] > theirs[stem] + max(ours[stem] - base[stem], 0) for stem in stems)


def _is_balanced(regions: Sequence[Region]) -> bool:
    """Tell if some regions have about as many stored words as old ones."""
    stored, old = (
        sum(is_word(word.text) for region in regions for word in region[side]) for side in (0, 1)
    )
    return abs(stored - old) <= _SLACK + _SLACK_SHARE * max(stored, old)


def _is_complete(merged: Words, stored: Words, new: Words) -> bool:
    """Tell if a merge has lost and doubled nothing, which happens where word orders differ."""
    got, ours, theirs = map(_content, (merged, stored, new))
    return not (got - (ours | theirs) or (ours & theirs) - got)


def _stems(words: Words) -> collections.Counter[str]:
    return collections.Counter(word.stem for word in words)


def _content(words: Words) -> collections.Counter[str]:
    return collections.Counter(
        word.stem for word in words if len(word.text) >= _CONTENT or ANY_MASK.match(word.text)
    )


def _is_solid(character: str) -> bool:
    return is_word(character) or bool(ANY_MASK.match(character))
