"""Writes a quantity in the target language's format, from the Unicode locale data in Babel."""

import datetime
from typing import TYPE_CHECKING

import regex

from fairseq_levt.text.languages import is_like, locale_of
from fairseq_levt.text.markup.english import FUNCTION_WORDS, LABELS, SCALES, UNITS
from fairseq_levt.text.markup.numbers import NUMBER, SPACED_NUMBER, values_of

if TYPE_CHECKING:
    from babel import Locale

CURRENCY = r"[A-Z]{0,2}\p{Sc}"
_CLOCK = r"(?<![\d:.])(1[0-2]|0?[1-9])(?:[:.]([0-5]\d))?(?::([0-5]\d))?"
TIME = rf"{_CLOCK}\s?([apAP])\.?[mM]\b"
# The first time of `7 to 9 p.m.` takes its half of the day from the second.
_TIMES = rf"(?|{TIME}\.?|{_CLOCK}()(?=(?: ?[-\u2013] ?| (?:to|and|or|until) ){TIME}))"
_MEASURE = rf"(?:{CURRENCY}|[^\w#\[{{.])*{SPACED_NUMBER}(?:[^\w:/]+{SPACED_NUMBER})*[^\d.]*"
_AFTER_MILLIONS = {"fr": {"$": "de dollars", "€": "d'euros", "£": "de livres", "¥": "de yens"}}


def localised(text: str, start: int, end: int, languages: tuple[str, str]) -> str:
    """Return the item `text[start:end]` as the target writes it. Only a quantity changes."""
    item = text[start:end]
    has_time = regex.match(r"(?i).{,24}?\d ?[ap]\.?m\b", text, pos=max(start - 1, 0))
    # `$1` and `$2` are fields in many programs.
    is_field = regex.fullmatch(r"\$\d", item) and regex.search(r"\$1(?![.,]?\d)", text)
    if is_field or not (has_time or (regex.fullmatch(_MEASURE, item) and not item.isdecimal())):
        return item
    own, other = map(locale_of, languages)
    if not (own and other) or is_like(*languages):
        return item
    times = regex.finditer(_TIMES, text, pos=start, endpos=end + 20) if has_time else ()
    for time in reversed([time for time in times if time.start() < end]):
        item = item[: time.start() - start] + _time(time, other) + item[time.end() - start :]
    if item != text[start:end] or not regex.fullmatch(_MEASURE, item):
        return item
    is_quantity = _is_quantity(text, start, end)
    item = regex.sub(NUMBER, lambda number: _number(number[0], own, other, is_quantity), item)
    return _with_sign(item, other)


def day_periods(item: str, language: str) -> tuple[list[str], list[str]]:
    """Return the phrases that translate a time's `a.m.` or `p.m.`, and those for either half."""
    if not ((time := regex.search(TIME, item)) and (locale := locale_of(language))):
        return [], []
    half = ("am", "morning") if time[4] in "aA" else ("pm", "afternoon", "evening")
    names = locale.day_periods["format"]["wide"].items()
    forms = [(key, form) for key, name in names for form in (name, name.replace("\u2019", "'"))]
    return [form for key, form in forms if key.startswith(half)], [form for _, form in forms]


def _time(time: regex.Match[str], locale: "Locale") -> str:
    from babel.dates import format_time

    hour, minute, second = (int(time[group] or 0) for group in (1, 2, 3))
    passes_twelve = not time[4] and hour % 12 > int(time[5]) % 12
    is_late = ((time[4] or time[8]) in "pP") != passes_twelve
    clock = datetime.time(hour % 12 + 12 * is_late, minute, second)
    return format_time(clock, "medium" if time[3] else "short", locale=locale)


def _is_quantity(text: str, start: int, end: int, depth: int = 9) -> bool:
    """Tell by its neighbours if a number is a quantity, and not a version or a section."""
    found = regex.match(r"[ -](\p{Ll}+|\p{Lu}{1,3}\b)", text, pos=end)
    after = found[1].lower() if found else "and"
    if regex.search(r"^[-\u2212]|[%°²³\p{Sc}]|\d\s?\p{L}", text[start:end]) or after in UNITS:
        return True
    words = regex.finditer(r"[\p{L}§]+|\d+\.\d+", text, pos=max(start - 40, 0), endpos=start)
    earlier = list(words)[-3:]
    before = earlier[-1][0] if earlier else "is"
    is_name = before.lower() not in FUNCTION_WORDS and before != before.lower()
    if (is_name and text[start - 2] != ",") or before.lower() in LABELS:
        return False
    numbers = [word for word in earlier[-2:] if word[0][0].isdecimal()]
    if numbers and depth:  # `Python 3.8 or 3.9`
        return _is_quantity(text, *numbers[-1].span(), depth - 1)
    is_labelled = any(word[0].lower() in LABELS for word in earlier)
    is_free = before.lower() in FUNCTION_WORDS - {"in", "since", "on"} and not is_labelled
    return is_free or after not in FUNCTION_WORDS


def _number(number: str, own: "Locale", other: "Locale", is_quantity: bool) -> str:
    """Give a number the target's separators. One that may be a version keeps its full stop."""
    from babel.numbers import get_decimal_symbol, get_group_symbol

    group, point = regex.escape(get_group_symbol(own)), get_decimal_symbol(own)
    whole = rf"[1-9]\d{{0,2}}(?:(?:{group}|\s)\d{{3}})+|\d+"
    parts = regex.fullmatch(rf"({whole})(?:{regex.escape(point)}(\d+))?", number)
    if not parts or not (is_quantity or point != "." or not parts[1].isdecimal()):
        return number
    # A plain no-break space is in more fonts and vocabularies than the narrow one.
    digits = regex.sub(r"\D", get_group_symbol(other).replace("\u202f", "\u00a0"), parts[1])
    return digits + (get_decimal_symbol(other) + parts[2] if parts[2] else "")


def _with_sign(item: str, locale: "Locale") -> str:
    """Put the sign of a percentage or of an amount where the target has it."""
    from babel.numbers import format_compact_decimal

    signs = set(regex.findall(rf"{CURRENCY}|%", item))
    bare = regex.sub(rf"\s?(?:{CURRENCY}|%)", "", item)
    shape = rf"([^\w\p{{Sc}}]*?(?:(?<=\S) )?) ?(\d(?:\P{{L}}*\d)?)[ -]?((?i:{'|'.join(SCALES)})?)"
    if len(signs) != 1 or not (parts := regex.fullmatch(shape, bare)):
        return item
    sign, number = signs.pop(), parts[2]
    if exponent := SCALES.get(parts[3].lower()):
        count = 1 if values_of(number)[-1].partition(".")[0] in ("0", "1") else 2
        compact = format_compact_decimal(count * 10**exponent, format_type="long", locale=locale)
        if not (scale := regex.fullmatch(rf"{count}\s(\D+)", compact)):
            return item  # The language does not count in thousands.
        number = f"{number} {scale[1]}"
        if exponent > 3 and (name := _AFTER_MILLIONS.get(locale.language, {}).get(sign)):
            return f"{parts[1]}{number} {name}"
    form = locale.percent_formats[None] if sign == "%" else locale.currency_formats["standard"]
    written = f"{form.prefix[0]}{number}{form.suffix[0]}".replace("\u202f", "\u00a0")
    return parts[1] + regex.sub("[¤%]", sign, written)
