"""Finds a number in a text by its value, however the text's language writes it."""

import collections
import contextlib
import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import regex

from fairseq_levt.text.languages import locale_of
from fairseq_levt.text.words import base_language

Key = TypeVar("Key")
NUMBER = r"\d++(?:[.,]\d++|[\u00a0\u202f]\d{3}(?!\d))*+"
SPACED_NUMBER = rf"(?:\d{{1,3}}(?:\ \d{{3}}(?!\d))++(?:[.,]\d++)?|{NUMBER})"
SIGNED = regex.compile(rf"(?:(?<![\w%\p{{Co}}])[-\u2212\u2013])?{SPACED_NUMBER}")
_CURRENCIES = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY"}


def values_of(text: str) -> list[str]:
    """Return the numbers of a text in one form, whatever the language: `-1 000,50` is `-1000.5`."""
    values = []
    for number in SIGNED.findall(text):
        digits = regex.sub(r"\d", lambda digit: str(int(digit[0])), number.lstrip("-\u2212\u2013"))
        digits = regex.sub(r"(?<!^0)\D(?=\d{3}(?!\d))", "", digits).replace(",", ".")
        digits = regex.sub(r"^0+(?=\d)|(?<=^\d+)\.0+$|(?<=^\d+\.\d+)0+$", "", digits)
        values.append("-" * (not number[0].isdecimal()) + digits)
    return values


def find_numbers(
    text: str, wanted: Mapping[Key, str], taken: Iterable[range] = ()
) -> tuple[dict[Key, range], list[range]]:
    """Find the `wanted` values in a text. Return their places, and those of all other numbers."""
    waiting = collections.defaultdict[str, collections.deque[Key]](collections.deque)
    for key, value in wanted.items():
        waiting[value].append(key)
    found, others, text = {}, [], blanked(text, taken)
    # A number that stands by itself is found before one that is joined to a word.
    for whole in sorted(
        SIGNED.finditer(text), key=lambda n: text[n.start() - 1 : n.start()].isalpha()
    ):
        parts = list(regex.compile(r"[^ ]+").finditer(text, *whole.span()))
        is_several = not waiting[values_of(whole[0])[0]] and all(waiting[p[0]] for p in parts)
        for number in parts if is_several else [whole]:
            if keys := waiting[values_of(number[0])[0]]:
                found[keys.popleft()] = range(*number.span())
            else:
                others.append(range(*number.span()))
    return found, sorted(others, key=lambda place: place.start)


def blanked(text: str, places: Iterable[range], filler: str = "\ue000") -> str:
    """Replace each character of the `places` by one that no pattern looks for."""
    characters = list(text)
    for place in places:
        characters[place.start : place.stop] = filler * len(place)
    return "".join(characters)


def with_unit(text: str, number: range, sign: str, language: str) -> tuple[range, str]:
    """Extend a number's place over its `%`, or over any currency. Return it, and that sign."""
    names = _unit_names(language, is_currency=sign != "%")
    own = "%" if sign == "%" else r"\p{Sc}"
    if unit := regex.match(rf"(?i)\s?({own})|\s(\L<names>)\b", text, pos=number.stop, names=names):
        return range(number.start, unit.end()), unit[1] or names.get(unit[2].lower(), sign)
    unit = regex.match(rf"(?r)({own})", text, endpos=number.start)
    return (range(unit.start(), number.stop), unit[1]) if unit else (number, sign)


@functools.cache
def _unit_names(language: str, is_currency: bool) -> dict[str, str]:
    from babel import numbers, units

    locale = locale_of(language) or "en"
    if not is_currency:
        return {str(units.get_unit_name("concentr-percent", locale=locale)).lower(): "%"}
    names: dict[str, str] = {}
    for sign, code in _CURRENCIES.items():
        for count in (1, 2):
            words = regex.split(r"[\s-]", numbers.get_currency_name(code, count, locale).lower())
            names |= dict.fromkeys((code.lower(), words[0], words[-1]), sign)
    return names


@functools.lru_cache(1024)
def in_words(value: str, language: str) -> tuple[str, ...]:
    """Return the cardinal and ordinal forms of a whole number. An unknown language has none."""
    from unicode_rbnf import FormatPurpose, engine

    forms, is_whole = set[str](), value.isdecimal() and len(value) < 10
    for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL) if is_whole else ():
        with contextlib.suppress(ValueError, engine.RbnfError):
            spelled = _speller(base_language(language)).format_number(int(value), purpose)
            forms.update(spelled.text_by_ruleset.values())
    forms |= {form.replace("-", " ") for form in forms}
    return tuple(sorted(forms | {form.capitalize() for form in forms}))


@functools.cache
def _speller(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language)


@functools.cache
def number_words(language: str, least: int) -> regex.Pattern[str]:
    """Return a pattern for a number in words. In an unknown language, it matches nothing."""
    values = map(str, [*range(least, 20), *range(20, 101, 10), 200, 1000, 2_000_000])
    words = {form.split()[-1] for value in values for form in in_words(value, language)}
    return regex.compile(r"\b\L<words>(?:[ -]\L<words>)*\b", words=words or {"\0"})
