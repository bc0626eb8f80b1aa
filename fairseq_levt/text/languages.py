"""The names of languages, from the Unicode locale data in Babel."""

import functools
import re

from fairseq_levt.text.words import base_language

_LOCALE = re.compile(r"([a-z]{2,3})(?:[-_][a-z0-9]{2,4}){0,2}")


def english_name(language: str) -> str:
    """Return a language's English name, or an empty string if the code is not a language."""
    return _names_in("en").get(base_language(language), "")


def are_different_languages(first: str, second: str) -> bool:
    """Whether both are real language codes, and differ in more than their regions."""
    are_codes = english_name(first) and english_name(second)
    return bool(are_codes) and base_language(first) != base_language(second)


def language_named(heading: str, languages: tuple[str, str]) -> str | None:
    """Return the code of the language that a column `heading` names, or None.

    The heading may be a locale (`de-DE`), or a name (`German (Germany)`, `Deutsch`) in English or
    in one of the two `languages`.
    """
    name = re.sub(r"\s*\(.*\)|[ _]+(term|text)s?$", "", heading.casefold()).strip()
    if name in map(str.casefold, languages):
        return base_language(name)
    if (locale := _LOCALE.fullmatch(name)) and len(locale[1]) == 2 and english_name(name):
        return locale[1]
    for writer in ("en", *map(base_language, languages)):
        for code, written in _names_in(writer).items():
            if written.casefold() == name:
                return base_language(code)
    return None


@functools.cache
def _names_in(language: str) -> dict[str, str]:
    import babel

    try:
        return dict(babel.Locale.parse(language).languages)
    except (ValueError, babel.UnknownLocaleError):
        return {}
