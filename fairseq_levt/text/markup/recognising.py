"""Finds a source's spans in a person's translation, which may write a quantity in its own way."""

import collections
from collections.abc import Collection, Iterator, Mapping, Sequence

import regex

from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.markup import numbers
from fairseq_levt.text.markup.masking import MaskedSource, find_forms
from fairseq_levt.text.markup.numbers import SIGNED, Key, blanked, in_words, number_words
from fairseq_levt.text.markup.quantities import names_half_of_day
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
            best = masked.spellings[k][names_half_of_day(text, span.text, language)]
            wanted |= {(k, at): n for at, n in enumerate(SIGNED.findall(best.replace(":00", "")))}
    found, others = _numbers(masked, text, {k: numbers.values_of(n)[0] for k, n in wanted.items()})
    # A number that the source does not have is taken for one that the text lacks.
    lacking = (key for key in wanted if key not in found and key[0] not in settled)
    places = found | dict(zip(lacking, others, strict=False))
    for k in {k for k, _ in places}:
        own = sorted((key for key in places if key[0] == k), key=lambda key: places[key].start)
        place = range(places[own[0]].start, places[own[-1]].stop)
        outline = blanked(text, (places[key] for key in own), "\0")
        if not _LINKED.fullmatch(outline, place.start, place.stop):
            own, place = own[:1], places[own[0]]
        is_right = all(key in found for key in own)
        if sign := masked.unit(k):
            place, written = numbers.with_unit(text, place, sign, language)
            is_right = is_right and written == sign
        right = masked.spellings[k][0] if sign or own[1:] else wanted[own[0]]
        yield k, place, text[place.start : place.stop] if is_right else right


def _numbers(
    masked: MaskedSource, text: str, values: Mapping[Key, str]
) -> tuple[dict[Key, range], list[range]]:
    """Find `values`, in digits or in words. Also return the numbers that the source lacks."""
    (found, others), (own, language) = numbers.find_numbers(text, values), masked.languages
    if not masked.has_literals or len(found) == len(values):
        return found, others
    lacking = {key: in_words(value, language) for key, value in values.items() if key not in found}
    found |= find_forms(text, lacking)
    if not (others or number_words(own, 2).search(masked.source)):
        words = number_words(language, 2).finditer(blanked(text, found.values()))
        return found, [range(*each.span()) for each in words]
    forms = {place: in_words(text[place.start : place.stop], own) for place in others}
    in_source = find_forms(masked.source, forms)
    return found, [place for place in others if place not in in_source]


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
