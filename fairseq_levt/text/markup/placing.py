"""Finds a place in an output for each protected span that it lacks, by word alignment."""

import bisect
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from fairseq_levt.text.diffs import Diff
from fairseq_levt.text.markup.drafts import MaskedDraft
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.markup.nesting import tag_pairs
from fairseq_levt.text.markup.spans import TAGS
from fairseq_levt.text.words import is_unspaced, is_word, rough_words, word_spans

# Takes the words of the masked source and of the output, as character ranges. Returns
# `[output words, source words]`: the probability that one translates the other.
Aligner = Callable[[Sequence[range], Sequence[range]], np.ndarray]
_LIKELY = 0.5


class Slot(NamedTuple):
    """The characters of an output that a span takes, and the spaces to add around it."""

    place: range
    before: str = ""
    after: str = ""


def diagonal(source: Sequence[range], output: Sequence[range]) -> np.ndarray:
    """Align words by their relative positions alone."""
    rows, columns = ((np.arange(len(side)) + 0.5) / len(side) for side in (output, source))
    closeness = np.exp(-2 * len(source) * abs(rows[:, None] - columns))
    return np.asarray(closeness / closeness.sum(1, keepdims=True))


def find_places(
    masked: MaskedSource,
    output: str,
    draft: MaskedDraft,
    missing: Collection[int],
    found: dict[int, range],
    terms: Sequence[range],
    align: Aligner,
) -> dict[int, Slot]:
    """Return a slot for each `missing` span. None cuts a span that was `found`, or a term."""
    slots = _carried(masked, draft, output, [*found.values(), *terms]) if draft.hidden else {}
    leading, trailing = masked.margins
    start, end = len(output) - len(output.lstrip()), len(output.rstrip())
    missing = {*missing, *draft.hidden}
    for number in missing - slots.keys():
        before, after = _spaces_around(masked, number)
        if number in leading:
            slots[number] = Slot(range(min(start, end), min(start, end)), after=after)
        elif number in trailing:
            slots[number] = Slot(range(end, end), before=before)
    if inner := sorted(missing - slots.keys()):
        slots |= _Placer(masked, output, found, terms, align).slots(inner)
    return slots


def _carried(
    masked: MaskedSource, draft: MaskedDraft, output: str, owned: Sequence[range]
) -> dict[int, Slot]:
    """Move the draft's hidden spans to the same words of the output, if those are still there."""
    diff, slots, done = Diff(draft.text, output), {}, 0
    inside = {at: place for place in owned for at in place[1:]}
    for number, old in draft.hidden.items():
        follows_space = not draft.text[max(old.start - 1, 0) : old.start].strip()
        subtype = masked.spans[number].subtype if number < len(masked.spans) else "symbol"
        with_next = subtype == "opening" or (follows_space and subtype != "closing")
        at = diff.moved(old.start, goes_with_next=with_next)
        if at in inside:
            at = inside[at].start if with_next else inside[at].stop
        at = max(at, done)
        done = at + (bool(old) and output[at : at + 1] == " ")
        lost_space = (
            follows_space and old.start and subtype == "symbol" and output[at - 1 : at].strip()
        )
        slots[number] = Slot(range(at, done), " " * bool(lost_space))
    for pair in (pair for pair in tag_pairs(masked.spans).items() if slots.keys() >= set(pair)):
        before = draft.text[draft.hidden[pair[0]].start : draft.hidden[pair[1]].start]
        after = output[slots[pair[0]].place.start : slots[pair[1]].place.start]
        if is_word(before) and not any(
            map(is_word, {*rough_words(before)} & {*rough_words(after)})
        ):
            del slots[pair[0]], slots[pair[1]]
    return slots


class _Placer:
    """Works on the words of both sides, where a stand-in or a term counts as one word."""

    def __init__(
        self,
        masked: MaskedSource,
        output: str,
        found: dict[int, range],
        terms: Sequence[range],
        align: Aligner,
    ) -> None:
        self.masked, self.output = masked, output
        shown = [place for k, place in enumerate(masked.places) if masked.stand_ins[k]]
        self.sources = _words(masked.text, shown)
        self.words = _words(output, [*found.values(), *terms])
        self.taken = {place.start for place in (*found.values(), *terms)}
        self.links = np.zeros((len(self.words), len(self.sources)))
        if self.links.size:
            self.links += align(self.sources, self.words)
        for number, place in found.items():
            if masked.stand_ins[number]:
                row = bisect.bisect_left(self.words, place.start, key=lambda word: word.start)
                self.links[row] = np.arange(len(self.sources)) == self._columns(number).start
        self.is_word = [is_word(self._text(w)) or w.start in self.taken for w in self.words]

    def slots(self, missing: Sequence[int]) -> dict[int, Slot]:
        masked, slots = self.masked, dict[int, Slot]()
        if not self.links.size:
            end = range(len(self.output), len(self.output))
            return {number: Slot(end, _spaces_around(masked, number)[0]) for number in missing}
        for number in missing:
            # The model writes nothing for a mask that it drops, but it misspells other stand-ins.
            is_spelt = masked.stand_ins[number] and not masked.is_masked(number)
            if is_spelt and (copy := self._misspelt_copy(number)):
                slots[number] = Slot(copy)
        slots |= self._around_words(set(missing))
        for number in missing:
            if masked.spans[number].subtype == "break":
                slots[number] = self._nearest_space(number)
            elif number not in slots:
                slots[number] = self._beside_a_word(number)
        return slots

    def _misspelt_copy(self, number: int) -> range | None:
        """Take the run of free words that is best aligned to a span's stand-in."""
        gains = self.links[:, self._columns(number).start] - _LIKELY
        gains[[word.start in self.taken for word in self.words]] = -np.inf
        run = _best_run(gains, range(len(self.words)))
        if gains[run.start] <= 0 or not any(self.is_word[row] for row in run):
            return None
        first, last = self.words[run.start], self.words[run[-1]]
        self.taken.add(first.start)
        self.words[run.start : run.stop] = [range(first.start, last.stop)]
        self.is_word[run.start : run.stop] = [True]
        self.links = np.delete(self.links, run[1:], axis=0)
        return range(first.start, last.stop)

    def _around_words(self, missing: set[int]) -> dict[int, Slot]:
        """Put each pair of tags around the translation of its words, inside the pair around it."""
        slots = {}
        # For each open pair: its closing tag, its words, and the words that its children took.
        stack = [(len(self.masked.spans), range(len(self.words)), set[int]())]
        for opening, closing in sorted(tag_pairs(self.masked.spans).items()):
            columns = range(self._columns(opening).stop, self._columns(closing).start)
            if not (columns and {opening, closing} <= missing):
                continue
            while stack[-1][0] < opening:
                stack.pop()
            _, rows, used = stack[-1]
            gains = self.links[:, columns.start : columns.stop].sum(1) - _LIKELY
            gains[list(used)] = -np.inf
            run = self._with_punctuation(_best_run(gains, rows), columns, rows)
            used.update(run)
            stack.append((closing, run, set()))
            start, end = self.words[run.start].start, self.words[run[-1]].stop
            inner = [_spaces_around(self.masked, number) for number in (opening, closing)]
            slots[opening] = Slot(range(start, start), after=inner[0][1] * bool(inner[0][0]))
            slots[closing] = Slot(range(end, end), before=inner[1][0] * bool(inner[1][1]))
        return slots

    def _with_punctuation(self, run: range, columns: range, rows: range) -> range:
        """End a `run` of words with punctuation if, and only if, its source `columns` end so."""
        last = self.sources[columns[-1]]
        stop = run.stop
        if self._is_source_word(last):
            while stop - 1 > run.start and self._text(self.words[stop - 1]) in ".,;:!?":
                stop -= 1
        elif self.is_word[stop - 1] and stop < rows.stop and not self.is_word[stop]:
            stop += 1
        return range(run.start, stop)

    def _beside_a_word(self, number: int) -> Slot:
        """Put a span after the translation of the word before it, or before that of the next."""
        before, after = _spaces_around(self.masked, number)
        columns, subtype = self._columns(number), self.masked.spans[number].subtype
        previous, following = columns.start - 1, columns.stop
        has_next = following < len(self.sources)
        leans_right = not after and (before or subtype == "opening")
        words_follow = any(map(self._is_source_word, self.sources[following:]))
        if previous < 0 or (leans_right and words_follow):
            row = int(self.links[:, following].argmax()) if has_next and previous >= 0 else 0
            at, slot = self.words[row].start, ("", after)
        else:
            row = len(self.words) - 1
            if words_follow:
                row = int(self.links[:, previous].argmax())
            elif has_next:  # It comes before the final punctuation.
                row = max((k for k, is_a_word in enumerate(self.is_word) if is_a_word), default=row)
            at, slot = self.words[row].stop, (before, "")
        left, right = self.output[max(at - 1, 0) : at], self.output[at : at + 1]
        if is_unspaced(left) or is_unspaced(right):
            return Slot(range(at, at))
        if self.masked.places[number] and not columns and right == " ":
            return Slot(range(at, at + 1))  # As in the source, it is all that parts two words.
        if subtype in (*TAGS, "symbol", "separator"):
            return Slot(range(at, at), *slot)
        return Slot(range(at, at), slot[0] or " " * is_word(left), slot[1] or " " * is_word(right))

    def _nearest_space(self, number: int) -> Slot:
        """Break a line at the same share of its length as in the source."""
        wanted = self.masked.places[number].start / len(self.masked.text) * len(self.output)
        gaps = [range(a.stop, b.start) for a, b in itertools.pairwise(self.words)]
        free = [gap for gap in gaps if -gap.start not in self.taken and self._may_break(gap)]
        end = range(len(self.output), len(self.output))
        gap = min(free, key=lambda gap: abs(gap.start - wanted), default=end)
        self.taken.add(-gap.start)  # Negative, since a word may start at the same offset.
        return Slot(gap)

    def _may_break(self, gap: range) -> bool:
        if self.output[gap.stop] in ":;!?»%" or self.output[gap.start - 1] == "«":
            return False  # French sets these off with a space, but keeps them on their word's line.
        return self._text(gap) == " " if gap else is_unspaced(self.output[gap.start])

    def _columns(self, number: int) -> range:
        """Return the source words that a span covers. A hidden span has none."""
        place = self.masked.places[number]
        first = bisect.bisect_right(self.sources, place.start, key=lambda word: word.stop)
        is_inside = first < len(self.sources) and self.sources[first].start < place.start
        if is_inside and self.masked.spans[number].subtype == "closing":
            first += 1
        return range(first, first + bool(self.masked.stand_ins[number]))

    def _text(self, word: range) -> str:
        return self.output[word.start : word.stop]

    def _is_source_word(self, word: range) -> bool:
        text = self.masked.text[word.start : word.stop]
        return is_word(text) or text in self.masked.stand_ins


def _words(text: str, wholes: Sequence[range]) -> list[range]:
    """Split a text into words and punctuation, with each of the `wholes` as one word."""
    words, done = [], 0
    for whole in [*sorted(filter(None, wholes), key=lambda p: p.start), range(len(text), 0)]:
        words += [
            range(done + w.start, done + w.stop) for w in word_spans(text[done : whole.start])
        ]
        words.append(whole)
        done = whole.stop
    return words[:-1]


def _best_run(gains: np.ndarray, rows: range) -> range:
    """Return the run of `rows`, at least one long, whose gains have the highest sum."""
    best, highest, start, total = rows[:1], -np.inf, rows.start, 0.0
    for row, gain in zip(rows, gains[rows.start : rows.stop].tolist(), strict=True):
        if total <= 0:
            start, total = row, 0.0
        total += gain
        if total > highest:
            best, highest = range(start, row + 1), total
    return best


def _spaces_around(masked: MaskedSource, number: int) -> tuple[str, str]:
    """Return the white space on each side of a span in the source, as one character or none."""
    span, source = masked.spans[number], masked.source
    sides = source[max(span.start - 1, 0) : span.start], source[span.end : span.end + 1]
    before, after = (c if c in "\u00a0\u202f" else " " * c.isspace() for c in sides)
    return before, after
