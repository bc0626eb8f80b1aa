"""Pairs the sentences of a source with those of its draft, or of its previous translation."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_levt.text.caching import cached
from fairseq_levt.text.markup.spans import ProtectedRange, Protection, Span
from fairseq_levt.text.sentence_alignment import Bead, align_sentences
from fairseq_levt.text.sentences import split_sentences

_NONE = range(0)


@dataclass(frozen=True)
class SplitText:
    """A text with the characters of its sentences."""

    text: str
    protected: Sequence[ProtectedRange]
    places: Sequence[range]
    spans: Sequence[Span]

    @classmethod
    def of(
        cls, text: str, protected: Sequence[ProtectedRange], language: str, protection: Protection
    ) -> "SplitText":
        spans = protection.spans(text, protected)
        return cls(text, protected, split_sentences(text, language, spans), spans)

    def __len__(self) -> int:
        return len(self.places)

    @cached
    def has_separators(self) -> bool:
        """Tell if something, such as tabs, stands between the sentences or around them."""
        return any(span.subtype == "separator" for span in self.spans)

    def has_markup(self, numbers: range) -> bool:
        return bool(protected_within(self._markup, self.place(numbers)))

    @cached
    def _markup(self) -> list[Span]:
        return [span for span in self.spans if span.is_syntax]

    def place(self, numbers: range) -> range:
        """Return the characters of these neighbouring sentences."""
        if not numbers:
            return _NONE
        return range(self.places[numbers[0]].start, self.places[numbers[-1]].stop)

    def text_of(self, numbers: range) -> str:
        place = self.place(numbers)
        return self.text[place.start : place.stop]

    def protected_in(self, numbers: range) -> list[ProtectedRange]:
        return protected_within(self.protected, self.place(numbers))

    def each(self) -> list[range]:
        """Return the number of each sentence, as a range."""
        return [range(number, number + 1) for number in range(len(self))]

    def space_before(self, number: int) -> str:
        """Return the white space and separators before a sentence, or after the last one."""
        start = self.places[number - 1].stop if number else 0
        return self.text[start : self.places[number].start if number < len(self) else None]


class Pair(NamedTuple):
    """The numbers of some sentences that belong together. The source or the target may be empty."""

    source: range
    target: range = _NONE
    old_source: range = _NONE  # what the target translates, if it is a previous translation


def pairs_of(beads: Sequence[Bead], target: SplitText, *, is_complete: bool) -> list[Pair]:
    """Turn the beads of a source and its `target` into pairs, joining those that cannot be alone.

    An added sentence cannot if it has markup, which must be checked against a source. If the
    target `is_complete`, a source sentence that seems left out is part of its neighbour.
    """

    def is_loose(pair: Pair) -> bool:
        return is_complete and not pair.target if pair.source else target.has_markup(pair.target)

    pairs: list[Pair] = []
    for bead in beads:
        pair = Pair(bead.left, bead.right)
        while pairs and (is_loose(pair) or is_loose(pairs[-1])):
            last = pairs.pop()
            pair = Pair(
                range(last.source.start, bead.left.stop), range(last.target.start, bead.right.stop)
            )
        pairs.append(pair)
    return pairs


def pair_with_previous(source: SplitText, old: SplitText, units: Sequence[Pair]) -> list[Pair]:
    """Pair a source's sentences with the translation of an `old` version of it.

    The `units` pair the old source with that translation. The translation of a sentence that was
    removed is in no pair. A sentence that the translator added has a pair without a source.
    """
    new_texts = list(map(source.text_of, source.each()))
    pairs = []
    for bead in align_sentences(new_texts, [old.text_of(unit.source) for unit in units]):
        own = units[bead.right.start : bead.right.stop]
        if bead.is_match:
            target = range(own[0].target.start, own[-1].target.stop)
            pairs.append(Pair(bead.left, target, range(own[0].source.start, own[-1].source.stop)))
        else:
            pairs += [unit for unit in own if not unit.source]
            pairs += [Pair(bead.left)] if bead.left else []
    return pairs


def protected_within(
    protected: Sequence[ProtectedRange] | Sequence[Span], place: range
) -> list[ProtectedRange]:
    """Return the ranges that start in these characters, counted from the first of them."""
    first, last = (
        bisect.bisect_left(protected, at, key=lambda given: given.start)
        for at in (place.start, place.stop)
    )
    return [
        ProtectedRange(given.start - place.start, given.end - place.start, given.subtype)
        for given in protected[first:last]
    ]
