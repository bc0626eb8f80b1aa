"""Replaces the protected spans of a source with stand-ins for the model to translate around."""

import bisect
import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import regex

from fairseq_levt.text.markup.nesting import margins
from fairseq_levt.text.markup.numbers import spellings
from fairseq_levt.text.markup.spans import (
    ANY_MASK,
    KIND_OF,
    TAGS,
    Protection,
    Span,
    gaps_between,
    mask_of,
)
from fairseq_levt.text.subwords.alphabet import without_accents
from fairseq_levt.text.words import is_word, rough_words, word_edges

# A span without masks of its own subtype takes those of the first of these that the model knows.
_LIKE_A_WORD = ("code", "field", "pattern", "url", "lone", "unnumbered", "number")
_IN_A_NUMBER = regex.compile(r"(?<=\d[.,]?)\d|(?<=\d)[.,]\d")
_CLINGS = tuple(".,;:!?)")  # to the word before it


class MaskedSource:
    """A source as the model sees it, with a stand-in for each protected span.

    The stand-in is a mask if the model knows one, and otherwise the span's own text. Some spans
    are *hidden*, which means that they have no stand-in: symbols, tags without masks, tags around
    the whole sentence, and text that the model cannot read.
    """

    def __init__(
        self,
        source: str,
        protection: Protection,
        trained: Protection,
        *,
        spans: Sequence[Span] | None = None,
        named: Protection | None = None,
        languages: tuple[str, str] = ("", ""),
        can_read: Callable[[str], bool] | None = None,
    ) -> None:
        """Mask a source.

        Args:
            source: one sentence.
            protection: finds spans, also in drafts and outputs.
            trained: the spans that the model has masks for.
            spans: those of the source, if they are not just what `protection` finds.
            named: the part of `protection` that the user asked for by name; by default, all.
            languages: of the source and the target, for the format of numbers.
            can_read: whether the model can read a text. Without it, no span is hidden.
        """
        self.source, self.protection, self.trained = source, protection, trained
        self.named, self.languages = protection if named is None else named, languages
        self.spans = protection.spans(source) if spans is None else spans
        self.margins = margins(source, self.spans) if can_read else (range(0), range(0))
        self.spellings = [spellings_of(span, source, languages) for span in self.spans]
        self.stand_ins = self._stand_ins(can_read)
        self.text, self.places = with_stand_ins(source, self.spans, self.stand_ins)
        self._kinds = {KIND_OF[span.subtype] for span in self.spans} - {"numbers"}

    def is_strict(self, subtype: str) -> bool:
        """Tell if a translation may hold only those spans of this subtype that the source has."""
        return KIND_OF[subtype] in self._kinds or self.named.covers(subtype)

    def is_masked(self, number: int) -> bool:
        return bool(ANY_MASK.fullmatch(self.stand_ins[number]))

    def shown(self, span: range) -> range:
        """Return where these characters of the source, which are in no span, stand in `text`."""
        before = bisect.bisect_right(self.spans, span.start, key=lambda other: other.end)
        shift = self.places[before - 1].stop - self.spans[before - 1].end if before else 0
        return range(span.start + shift, span.stop + shift)

    def without_gaps(self, text: str) -> str:
        """Remove from `text`, or a recased copy, the spaces that hidden spans leave by a stop."""
        if all(self.stand_ins):
            return text
        gaps = {p.start - 1 for p in self.places if not p and text.startswith(_CLINGS, p.start)}
        return "".join(c for at, c in enumerate(text) if c != " " or at not in gaps)

    def find_stand_ins(self, text: str, taken: Iterable[range] = ()) -> dict[int, range]:
        """Find the stand-ins in a text, outside the `taken` characters, by the span's index.

        A number that stands for itself is found in any of its spellings.
        """
        forms = {
            number: self.spellings[number] if stand_in == span.text else (stand_in,)
            for number, (span, stand_in) in enumerate(zip(self.spans, self.stand_ins, strict=True))
            if stand_in
        }
        return find_forms(text, forms, taken)

    def _stand_ins(self, can_read: Callable[[str], bool] | None) -> list[str]:
        seen, stand_ins = collections.Counter[str](), []
        for number, span in enumerate(self.spans):
            is_apart = any(number in margin for margin in self.margins)
            if can_read and (is_apart or span.subtype in ("symbol", "break")):
                stand_ins.append("")
            elif subtype := self._mask_subtype(span):
                stand_ins.append(mask_of(subtype, seen[subtype]))
                seen[subtype] += 1
            elif can_read:
                text = without_accents(span.text) if span.subtype == "word" else span.text
                stand_ins.append(text if span.subtype not in TAGS and can_read(text) else "")
            else:
                stand_ins.append(span.text)
        return stand_ins

    def _mask_subtype(self, span: Span) -> str | None:
        covers = self.trained.covers
        if span.subtype in TAGS:
            return span.subtype if all(map(covers, TAGS)) else None
        # A model that was trained on digits reads them better than another subtype's mask.
        others = () if span.subtype == "number" else _LIKE_A_WORD
        return next(filter(covers, (span.subtype, *others)), None)


def spellings_of(span: Span, text: str, languages: tuple[str, str]) -> tuple[str, ...]:
    """Return the forms that a span of `text` may take in a translation, best first."""
    is_number = span.subtype == "number" and not span.is_given
    return spellings(text, span.start, span.end, languages) if is_number else (span.text,)


def with_stand_ins(
    text: str, spans: Sequence[Span], stand_ins: Sequence[str]
) -> tuple[str, list[range]]:
    """Replace each span by its stand-in. Return the new text, and each stand-in's place in it.

    A hidden span that was all that parted two words leaves a space, which is then its place.
    """
    between = [text[start:end] for start, end in gaps_between(spans, len(text))]
    pieces, places, length, last = [between[0]], [], len(between[0]), between[0][-1:]
    for span, stand_in, after in zip(spans, stand_ins, between[1:], strict=True):
        parts_words = span.subtype not in TAGS and last.strip() and is_word(after[:1])
        if not stand_in and (span.subtype == "break" or (parts_words and is_word(last))):
            stand_in = " "
        places.append(range(length, length + len(stand_in)))
        pieces.append(stand_in + after)
        length, last = length + len(pieces[-1]), pieces[-1][-1:] or last
    return "".join(pieces), places


def find_forms(
    text: str, forms: Mapping[int, Sequence[str]], taken: Iterable[range] = ()
) -> dict[int, range]:
    """Find one of the `forms` of each key in a text. Keys with the same form take turns.

    A form of only letters must be a whole word, and one that starts with a digit a whole
    number. A number that is a word by itself is found before one that is joined to letters.
    """
    waiting = collections.defaultdict[str, collections.deque[int]](collections.deque)
    for key, own in forms.items():
        for form in own:
            waiting[form].append(key)
    if not waiting:
        return {}
    blocked = {at for place in taken for at in place}
    places = (place for form in waiting for place in _occurrences(form, text))
    free, done = [], 0
    for place in sorted(places, key=lambda place: (place.start, -place.stop)):
        if done <= place.start and blocked.isdisjoint(place):
            free.append(place)
            done = place.stop
    edges = word_edges(text) if any(text[place.start].isalnum() for place in free) else set()

    def is_whole(place: range) -> bool:
        is_a_word = text[place.start : place.stop].isalnum() or text[place.start].isdecimal()
        return not is_a_word or edges.issuperset((place.start, place.stop))

    joined = [place for place in free if not is_whole(place) and text[place.start].isdecimal()]
    found: dict[int, range] = {}
    for place in (*filter(is_whole, free), *joined):
        keys = waiting[text[place.start : place.stop]]
        while keys and keys[0] in found:
            keys.popleft()
        if keys:
            found[keys.popleft()] = place
    return found


def _occurrences(form: str, text: str) -> Iterator[range]:
    end = 0
    while (start := text.find(form, end)) >= 0:
        end = start + len(form)
        is_part = _IN_A_NUMBER.match(text, start) or _IN_A_NUMBER.match(text, end)
        if not (form[0].isdecimal() and is_part):
            yield range(start, end)


def outline(text: str, spans: Sequence[Span]) -> list[str]:
    """Split a text into words, with each span replaced by a space and its subtype."""
    units = []
    for number, (start, end) in enumerate(gaps_between(spans, len(text))):
        units += rough_words(text[start:end])
        units += [f" {span.subtype}" for span in spans[number : number + 1]]
    return units


def close_gap(before: str, after: str) -> str:
    """Join the texts on both sides of a removed span, without leaving an extra space."""
    if not after or after[0] in " .,)":
        return before.removesuffix(" ") + (after if before else after.removeprefix(" "))
    return before + after
