"""The ways to write a number in the target language, from the Unicode locale data in Babel."""

import functools
import re

from fairseq_levt.text.languages import locale_of

_SPACES = " \u00a0\u202f"
_CURRENCY_BEFORE = re.compile(r"[$€£¥]\s?$")
_UNIT_AFTER = re.compile(r"\s?[%$€£¥°]|\s(?:per ?cent|[mb]illion)")


def spellings(text: str, start: int, end: int, languages: tuple[str, str]) -> tuple[str, ...]:
    """Return the right ways to write the number `text[start:end]` in a translation, best first.

    The target's format comes first only if the number is clearly a quantity, since `3.11` may be
    a version or a section.
    """
    number = text[start:end]
    if number.isdecimal() and (len(number) < 4 or number[0] == "0"):
        return (number,)
    own, other = map(_separators, languages)
    if not (own and other) or own == other or not (parts := _grammar(*own).fullmatch(number)):
        return (number,)
    group, point = other
    digits = re.sub(r"\D", "", parts["whole"])
    fraction = point + parts["fraction"] if parts["fraction"] else ""
    thousands = [digits[max(0, at - 3) : at] for at in range(len(digits), 0, -3)][::-1]
    marks = [group, *(_SPACES if group in _SPACES else ())]
    grouped = [mark.join(thousands) + fraction for mark in marks]
    is_grouped = digits != parts["whole"]
    forms = [*grouped, digits + fraction] if is_grouped else [digits + fraction, *grouped]
    would_be_misread = own[1] == group and len(parts["fraction"] or "") == 3
    has_unit = _CURRENCY_BEFORE.search(text[max(0, start - 2) : start]) or _UNIT_AFTER.match(
        text, end
    )
    is_quantity = is_grouped or would_be_misread or has_unit
    return tuple(dict.fromkeys([*forms, number] if is_quantity else [number, *forms]))


@functools.cache
def _separators(language: str) -> tuple[str, str] | None:
    """Return the marks between thousands and before decimals, or None for an unknown language."""
    if (locale := locale_of(language)) is None:
        return None
    from babel import numbers

    # A plain no-break space is in more fonts and vocabularies than the narrow one.
    group = numbers.get_group_symbol(locale).replace("\u202f", "\u00a0")
    return group, numbers.get_decimal_symbol(locale)


@functools.cache
def _grammar(group: str, point: str) -> re.Pattern[str]:
    mark = f"[{_SPACES}]" if group in _SPACES else re.escape(group)
    whole = rf"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+|[0-9]+"
    return re.compile(rf"(?P<whole>{whole})(?:{re.escape(point)}(?P<fraction>[0-9]+))?")
