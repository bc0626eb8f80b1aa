"""Replaces the protected spans of a source with stand-ins for the model to translate around."""

import bisect
import collections
from collections.abc import Callable, Iterable, Mapping, Sequence

import regex

from fairseq_levt.text.markup.english import ENDINGS
from fairseq_levt.text.markup.nesting import margins
from fairseq_levt.text.markup.numbers import Key, blanked, find_numbers, values_of, with_unit
from fairseq_levt.text.markup.quantities import localised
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
_IN_A_NUMBER = regex.compile(r"(?<=\d[.,]?)\d|(?<=\d)[.,]\d|(?<=(?<!\w)-)\d")
_ENDING = regex.compile(rf"(?:{ENDINGS})\b")
_UNIT = regex.compile(r"[%\p{Sc}]")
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
        self.has_literals = "literals" in protection.kinds
        self.spans = protection.spans(source) if spans is None else spans
        self.margins = margins(source, self.spans) if can_read else (range(0), range(0))
        # The forms that each span may take in a translation, best first.
        self.spellings = [(self._localised(span), span.text) for span in self.spans]
        self.can_read, self.stand_ins = can_read, self._stand_ins(can_read)
        self.text, self.places = with_stand_ins(source, self.spans, self.stand_ins)
        self._kinds = {KIND_OF[span.subtype] for span in self.spans} - {"numbers", "literals"}

    def is_strict(self, subtype: str) -> bool:
        """Tell if a translation may hold only those spans of this subtype that the source has."""
        return KIND_OF[subtype] in self._kinds or self.named.covers(subtype)

    def is_masked(self, number: int) -> bool:
        return bool(ANY_MASK.match(self.stand_ins[number]))

    def unit(self, number: int) -> str:
        """Return the sign of a span that is a percentage or an amount, and otherwise nothing."""
        span = self.spans[number]
        sign = span.subtype == "number" and not span.is_given and _UNIT.search(span.text)
        return sign[0] if sign else ""

    def shown(self, span: range) -> range:
        """Return where these characters of the source, which are in no span, stand in `text`."""
        before = bisect.bisect_right(self.spans, span.start, key=lambda other: other.end)
        shift = self.places[before - 1].stop - self.spans[before - 1].end if before else 0
        return range(span.start + shift, span.stop + shift)

    def find_stand_ins(self, text: str, taken: Iterable[range] = ()) -> dict[int, range]:
        """Find the stand-ins in a text, outside the `taken` characters, by the span's index.

        A number that stands for itself is found by its value. An amount takes in its currency.
        """
        forms, values = dict[int, tuple[str, ...]](), {}
        for k, (span, stand_in) in enumerate(zip(self.spans, self.stand_ins, strict=True)):
            if self.is_masked(k):
                forms[k] = (stand_in[0],)
            elif stand_in and span.subtype == "number" and len(own := values_of(span.text)) == 1:
                forms[k], values[k] = () if span.text[-1].isdecimal() else self.spellings[k], own[0]
            elif stand_in:
                forms[k] = (stand_in, *self.spellings[k])
        found = find_forms(text, forms, taken := list(taken))
        if values := {k: value for k, value in values.items() if k not in found}:
            found |= find_numbers(text, values, [*taken, *found.values()])[0]
        for k in filter(self.unit, found):
            free = blanked(text, [*taken, *found.values()])
            found[k] = with_unit(free, found[k], self.unit(k), self.languages[1])[0]
        return found

    def _localised(self, span: Span) -> str:
        may_change = span.subtype in ("number", "literal") and not span.is_given
        return localised(self.source, *span[:2], self.languages) if may_change else span.text

    def _stand_ins(self, can_read: Callable[[str], bool] | None) -> list[str]:
        seen, stand_ins = collections.Counter[str](), []
        for number, span in enumerate(self.spans):
            is_apart = any(number in margin for margin in self.margins)
            if can_read and (is_apart or span.subtype in ("symbol", "break", "separator")):
                stand_ins.append("")
            elif subtype := self._mask_subtype(span, self.unit(number)):
                # A percentage is worded unlike a count, so the model is shown its sign.
                stand_ins.append(mask_of(subtype, seen[subtype]) + "%" * (self.unit(number) == "%"))
                seen[subtype] += 1
            elif can_read:
                text = without_accents(span.text) if span.subtype == "word" else span.text
                stand_ins.append(text if span.subtype not in TAGS and can_read(text) else "")
            else:
                stand_ins.append(span.text)
        return stand_ins

    def _mask_subtype(self, span: Span, unit: str) -> str | None:
        covers = self.trained.covers
        if span.subtype in TAGS:
            return span.subtype if all(map(covers, TAGS)) else None
        # A model reads digits better than another subtype's mask, and needs them for `1st`. An
        # amount passes for code, since a model would give a number a unit of its own choice.
        if span.subtype == "number" and unit in ("", "%"):
            is_inflected = _ENDING.match(self.source, span.end)
            return "number" if covers("number") and not is_inflected else None
        own = (span.subtype,) if span.subtype in _LIKE_A_WORD[:-1] else ()
        return next(filter(covers, (*own, *_LIKE_A_WORD)), None)


def without_gaps(text: str, places: Iterable[range]) -> str:
    """Remove the space that a hidden span, at one of these `places`, leaves before a stop."""
    stops = {p.start for p in places if not p and text.startswith(_CLINGS, p.start)}
    return (
        regex.sub(" ++", lambda gap: "" if gap.end() in stops else gap[0], text) if stops else text
    )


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
    text: str, forms: Mapping[Key, Sequence[str]], taken: Iterable[range] = ()
) -> dict[Key, range]:
    """Find one of the `forms` of each key in a text. Keys with the same form take turns.

    A form of only letters and digits must be a whole word, and none may be part of a number.
    """
    waiting = collections.defaultdict[str, list[Key]](list)
    for key, own in forms.items():
        for form in own:
            waiting[form].append(key)
    found: dict[Key, range] = {}
    text = blanked(text, taken) if waiting else text
    edges = word_edges(text) if any(map(str.isalnum, waiting)) else set()
    for form in sorted(waiting, key=len, reverse=True):
        keys, places, end = (key for key in dict.fromkeys(waiting[form]) if key not in found), [], 0
        while (start := text.find(form, end)) >= 0:
            end = start + len(form)
            is_part = _IN_A_NUMBER.match(text, start) or _IN_A_NUMBER.match(text, end)
            if not is_part and (not form.isalnum() or {start, end} <= edges):
                places.append(range(start, end))
        own_places = {key: place for place, key in zip(places, keys, strict=False)}
        found, text = found | own_places, blanked(text, own_places.values())
    return found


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
    return before + " " * before.endswith(tuple("%$<&{")) + after  # so that no new span forms
