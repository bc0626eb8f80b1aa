"""The names of languages, from the Unicode locale data in Babel."""

import contextlib
import functools
import re
from typing import TYPE_CHECKING

import regex

from fairseq_levt.text.words import base_language

if TYPE_CHECKING:
    import babel

_SAME_LANGUAGE = {"no": "nb", "iw": "he", "in": "id", "ji": "yi", "tl": "fil", "mo": "ro"}
_SCRIPT_MODIFIERS = {"latin": "Latn", "cyrillic": "Cyrl"}  # as in gettext's `sr@latin`
_SCRIPTS_OF = {"Hans": ["Han"], "Hant": ["Han"], "Jpan": ["Han", "Hira", "Kana"], "Kore": ["Hang"]}
_LABEL_AND_LANGUAGE = re.compile(
    r"(?i)(?:term|text|phrase|translation|source|target)s?[ _:(\[-]+(.+?)[)\]]?"
)
_LOCALE = re.compile(r"([a-z]{2,3})(?:[-_][a-z0-9]{2,4}){0,2}")


def english_name(language: str) -> str:
    """Return a language's English name, or an empty string if the code is not a language."""
    return _names_in("en").get(base_language(language), "")


def are_different_languages(first: str, second: str) -> bool:
    """Tell if both are real language codes, and differ in their languages or their scripts."""
    return bool(english_name(first) and english_name(second)) and not is_like(first, second)


def is_like(first: str, second: str) -> bool:
    """Tell if one locale serves for the other: `pt_BR` for `pt`, but not `zh_TW` for `zh_CN`."""
    bases = [base_language(code) for code in (first, second)]
    if len({_SAME_LANGUAGE.get(base, base) for base in bases}) > 1:
        return False
    is_open = any(code.lower() == base for code, base in zip((first, second), bases, strict=True))
    return is_open or _script_code(first) == _script_code(second)


@functools.cache
def locale_of(language: str) -> "babel.Locale | None":
    """Return Babel's data for a language code, or None if it has none."""
    import babel

    for code in (language.partition("@")[0].replace("-", "_"), base_language(language)):
        with contextlib.suppress(ValueError, babel.UnknownLocaleError):
            return babel.Locale.parse(code)
    return None


def usual_locale(language: str) -> str:
    """Add the likeliest region to a code that has none: `en` becomes `en-US`."""
    from babel.core import get_global

    likely = get_global("likely_subtags").get(language)
    return f"{language}-{likely.rpartition('_')[2]}" if likely else language


def script_of(language: str) -> regex.Pattern[str] | None:
    """Return a pattern for the letters of a language's script, or None if that is not known."""
    if not (code := _script_code(language)):
        return None
    return regex.compile("|".join(rf"\p{{scx={name}}}" for name in _SCRIPTS_OF.get(code, [code])))


def _script_code(language: str) -> str | None:
    """Return the ISO 15924 code of the script that a locale names, or is usually written in."""
    from babel.core import get_global

    locale, _, modifier = language.partition("@")
    base, *others = locale.replace("-", "_").split("_")
    named = [part.title() for part in others if len(part) == 4 and part.isalpha()]
    if script := _SCRIPT_MODIFIERS.get(modifier) or next(iter(named), None):
        return script
    likely = get_global("likely_subtags")
    full = likely.get("_".join([base.lower(), *map(str.upper, others)])) or likely.get(base.lower())
    return full.split("_")[1] if full else None


def language_named(heading: str, languages: tuple[str, str]) -> str | None:
    """Return the code of the language that a column `heading` names, or None.

    The heading may be a locale (`de-DE`), or a name (`German (Germany)`, `Deutsch`) in English or
    in one of the two `languages`. It may follow a label, as in `Term (EN)`.
    """
    if labelled := _LABEL_AND_LANGUAGE.fullmatch(heading):
        heading = labelled[1]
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
    return dict(locale.languages) if (locale := locale_of(language)) else {}
