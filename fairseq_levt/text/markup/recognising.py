"""Finds a source's spans in a person's translation, which may write a quantity in its own way."""

import collections
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import regex
from rapidfuzz.distance import OSA

from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.markup import numbers
from fairseq_levt.text.markup.conversions import is_converted
from fairseq_levt.text.markup.masking import MaskedSource, find_forms
from fairseq_levt.text.markup.numbers import SIGNED, Key, blanked, in_words, number_words
from fairseq_levt.text.markup.quantities import day_periods
from fairseq_levt.text.markup.spans import ProtectedRange, Span

_LINKED = regex.compile(r"\0+(?:[^\d\p{Co}\0]{1,12}\0+)*")  # as in `10 à 15` and `3 avril 2025`
_QUANTITY = regex.compile(r"(?:\W|\p{Lu}{1,2}\p{Sc})*\d")


def recognise(
    masked: MaskedSource,
    text: str,
    markup: Sequence[ProtectedRange] = (),
    known: Mapping[int, range] = {},
    settled: Collection[int] = (),
    *,
    is_source: bool = False,
) -> tuple[list[Span], dict[int, int], dict[int, str]]:
    """Return the spans of a text, the source's span for each, and how the text writes those.

    Args:
        masked: the source.
        text: its translation, or another source if it `is_source`.
        markup: the text's own protected ranges, if they are known.
        known: the places of some of the source's spans.
        settled: the spans for which a wrong number is not to be corrected.
    """
    forms = {}
    for k, span in enumerate(masked.spans):
        has_pattern = is_source or span.is_syntax or SIGNED.fullmatch(span.text)
        is_sought = span.subtype in ("word", "symbol") or not (has_pattern or span.text.isspace())
        if k not in known and (not markup if span.is_given else is_sought):
            forms[k] = (*masked.spellings[k], plain_spaced(masked.spellings[k][0]))
    sought = "\0".join(masked.spans[k].text for k in forms)
    syntax = [
        range(span.start, span.end)
        for span in masked.protection.spans(text, markup)
        if span.is_given or (span.is_syntax and span.text not in sought)
    ]
    places = {**known, **find_forms(text, forms, [*syntax, *known.values()])}
    spelled = {k: text[place.start : place.stop] for k, place in places.items()}
    free = blanked(text, [*syntax, *places.values()])
    for k, place, spelling in () if is_source else _by_value(masked, free, places, settled):
        places[k], spelled[k] = place, spelling
    ranges = [ProtectedRange(p.start, p.stop, masked.spans[k].subtype) for k, p in places.items()]
    spans = masked.protection.spans(text, sorted([*ranges, *markup]))
    starts = {place.start: k for k, place in places.items()}
    paired = {own: starts[span.start] for own, span in enumerate(spans) if span.start in starts}
    sides = dict(enumerate(spans)), dict(enumerate(masked.spans))
    return spans, counterparts(*sides, paired, ("text",)), spelled


def _by_value(
    masked: MaskedSource, text: str, known: Collection[int], settled: Collection[int]
) -> Iterator[tuple[int, range, str]]:
    """Find the source's other quantities by their numbers. Yield each with its right text."""
    wanted, language = dict[tuple[int, int], str](), masked.languages[1]
    for k, span in enumerate(masked.spans):
        if _QUANTITY.match(span.text) and not (k in known or span.is_given or span.is_syntax):
            has_period = any(name in text for name in day_periods(span.text, language)[0])
            best = span.text if has_period else masked.spellings[k][0]
            wanted |= {(k, at): n for at, n in enumerate(SIGNED.findall(best.replace(":00", "")))}
    found, others = _numbers(masked, text, {k: numbers.values_of(n)[0] for k, n in wanted.items()})
    # A number that the source does not have is taken for one that the text lacks.
    converted = {k for k, _ in wanted if is_converted(masked.source, masked.spans[k].start, text)}
    lacking = [key for key in wanted if key not in found and key[0] not in {*settled, *converted}]
    suspects = _most_similar(text, others, [wanted[key] for key in lacking])
    places = found | dict(zip(lacking, suspects, strict=False))
    for k in {k for k, _ in places}:
        own = sorted((key for key in places if key[0] == k), key=lambda key: places[key].start)
        place = range(places[own[0]].start, places[own[-1]].stop)
        outline = blanked(text, (places[key] for key in own), "\0")
        if not _LINKED.fullmatch(outline, place.start, place.stop):
            own, place = own[:1], places[own[0]]
        is_right = all(key in found for key in own)
        whole, agrees = _with_signs(masked, k, text, place)
        right = (
            masked.spellings[k][0] if whole != place or own[1:] or not agrees else wanted[own[0]]
        )
        yield k, whole, text[whole.start : whole.stop] if is_right and agrees else right


def _most_similar(text: str, places: Sequence[range], wanted: Sequence[str]) -> list[range]:
    """Choose as many `places` as there are `wanted` numbers, by their digits. Keep their order."""

    def similarity(place: range) -> float:
        own = text[place.start : place.stop]
        return max((OSA.normalized_similarity(own, number) for number in wanted), default=0)

    chosen = sorted(places, key=similarity, reverse=True)[: len(wanted)]
    return sorted(chosen, key=lambda place: place.start)


def _with_signs(masked: MaskedSource, k: int, text: str, place: range) -> tuple[range, bool]:
    """Extend the place of span `k`'s numbers over their signs. Tell if those are the source's."""
    span, language = masked.spans[k], masked.languages[1]
    if sign := masked.unit(k):
        whole, written = numbers.with_unit(text, place, sign, language)
        return whole, written == sign
    if periods := day_periods(span.text, language)[1]:
        clock = r"(?:[:.]00)?(?:\s?(?:h|heures?|Uhr)\b)?(?:\s\L<periods>)?"
        tail = regex.match(clock, text, pos=place.stop, periods=periods)
        return range(place.start, tail.end() if tail else place.stop), True
    if span.subtype != "literal":
        return place, True
    unit = "".join(filter(str.isalpha, span.text)) or "\0"
    head = regex.match(r"(?r)[!\p{Sm}]+\s?", text, endpos=place.start)
    tail = regex.match(rf"\s?(?:°\p{{L}}?|{unit}\p{{No}}?)(?!\p{{L}})", text, pos=place.stop)
    whole = range(head.start() if head else place.start, tail.end() if tail else place.stop)
    written, wanted = (
        regex.sub(r"[\s\d.,]", "", s) for s in (text[whole.start : whole.stop], span.text)
    )
    # A unit may be in words, but an operator must be there.
    return whole, written == wanted or (whole == place and span.text[0].isdecimal())


def _numbers(
    masked: MaskedSource, text: str, values: Mapping[Key, str]
) -> tuple[dict[Key, range], list[range]]:
    """Find `values`, in digits or in words. Also return the numbers that the source lacks."""
    (found, others), (own, language) = numbers.find_numbers(text, values), masked.languages
    if not masked.has_literals or len(found) == len(values):
        return found, others
    lacking = {key: in_words(value, language) for key, value in values.items() if key not in found}
    found |= find_forms(text, lacking)
    for key, place in itertools.product(lacking.keys() - found.keys(), others):
        if place not in found.values() and _is_scaled(text, place, values[key]):
            found[key] = place
    others = [place for place in others if place not in found.values()]
    if not (others or number_words(own, 2).search(masked.source)):
        words = number_words(language, 2).finditer(blanked(text, found.values()))
        return found, [range(*each.span()) for each in words]
    forms = {place: in_words(text[place.start : place.stop], own) for place in others}
    in_source = find_forms(masked.source, forms)
    return found, [place for place in others if place not in in_source]


def _is_scaled(text: str, number: range, value: str) -> bool:
    """Tell if a number gives a value on another scale: `1,5 million`, or `80` for `1980s`."""
    (own,) = numbers.values_of(text[number.start : number.stop])
    if regex.match(r"(?i)\s[mb]il", text, pos=number.stop):
        return own.replace(".", "").strip("0") == value.strip("0")
    return bool(regex.fullmatch(r"(?:19|20)(\d0) \1|(\d0) (?:19|20)\2", f"{own} {value}"))


def counterparts(
    spans: Mapping[int, Span],
    others: Mapping[int, Span],
    known: Mapping[int, int],
    keys: Sequence[str] = ("text", "subtype", "family"),
) -> dict[int, int]:
    """Pair more of the `spans`, each with the first free one of the `others` with an equal key."""
    paired = dict(known)
    for key in keys:
        free = collections.defaultdict[str, collections.deque[int]](collections.deque)
        for number in sorted(others.keys() - paired.values()):
            free[getattr(others[number], key)].append(number)
        for number, span in spans.items():
            if number not in paired and (own := free[getattr(span, key)]):
                paired[number] = own.popleft()
    return paired
