"""Finds word boundaries in any script, by Unicode's rules (Standard Annex 29).

These never separate a letter from its combining marks, or the digits of `3.5`. In scripts without
spaces, they put a boundary between all characters except katakana.
"""

import regex

_EDGE = regex.compile(r"(?V1w)\b")
_WORD = regex.compile(r"[\p{L}\p{N}]")
_UNSPACED_SCRIPTS = (
    r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=Complex_Context}\p{Tibetan}"
    r"\uff10-\uff19\uff21-\uff3a\uff41-\uff5a"  # full-width digits and letters
)
_UNSPACED = regex.compile(rf"[{_UNSPACED_SCRIPTS}]")
_UNIT = regex.compile(rf"[{_UNSPACED_SCRIPTS}]\p{{M}}*|[^\W{_UNSPACED_SCRIPTS}]+|\S")
_UNSPACED_LANGUAGES = frozenset({"bo", "ja", "km", "lo", "my", "th", "yue", "zh"})
# Unicode keeps an elided word with the next (`l'objet`), and a possessive with its noun.
_ELISION = regex.compile(r"(?i)\b(?:[cdjlmnst]|\p{L}*(?:qu|ll)|un)['\u2019](?=\p{L}{2})")
_POSSESSIVE = regex.compile(r"(?i)(?<=\p{L})['\u2019]s\b")
# Unicode separates the signs of `C++` and `C#` from the letter.
_SIGNS_OF_A_NAME = regex.compile(r"(?<=\p{L})(?:\+\+|#)(?!\w)")
# The joiners, and a zero-width space in a script without spaces, are part of the spelling.
_INVISIBLE = regex.compile(
    r"(?V1)[\p{Default_Ignorable_Code_Point}--[\u200b-\u200d\p{Mongolian}]]"
    rf"|(?<![{_UNSPACED_SCRIPTS}])\u200b|(?<=\p{{Latin}})[\u200c\u200d]"
)


def without_invisibles(text: str) -> str:
    """Remove soft hyphens, direction marks and other characters that have no shape."""
    return text if text.isascii() else _INVISIBLE.sub("", text)


def word_edges(text: str) -> set[int]:
    """Return the character offsets of word boundaries, where a term may start or end."""
    text = text.replace("\u202f", " ")  # Unicode sees no boundary at this French space.
    text = text.replace("\u200b", "\u2060")  # An invisible space does not part a word.
    edges = {0, len(text), *(edge.start() for edge in _EDGE.finditer(text))}
    if "'" in text or "\u2019" in text:
        edges.update(elision.end() for elision in _ELISION.finditer(text))
        edges.update(possessive.start() for possessive in _POSSESSIVE.finditer(text))
    if "+" in text or "#" in text:
        for signs in _SIGNS_OF_A_NAME.finditer(text):
            edges.difference_update(range(*signs.span()))
    return edges


def word_spans(text: str) -> list[range]:
    """Return the character range of each word and each punctuation mark."""
    edges = sorted(word_edges(text))
    return [s for s in map(range, edges, edges[1:]) if text[s.start : s.stop].strip()]


def extends_a_word(text: str) -> bool:
    """Tell if `text` would become part of a word if it were written directly after a letter."""
    if text[:1].isascii() and text[:1].isalnum():  # a shortcut for most of a vocabulary
        return True
    return bool(text) and 1 not in word_edges(f"a{text}")


def is_word(text: str) -> bool:
    return bool(_WORD.search(text))


def is_unspaced(character: str) -> bool:
    """Return whether a character belongs to a script that has no spaces between words."""
    return bool(_UNSPACED.match(character))


def rough_words(text: str) -> list[str]:
    """Split text into words and punctuation, faster but less exactly than `word_spans`."""
    return list(_UNIT.findall(text))


def base_language(language: str) -> str:
    """Remove the region from a language code: `pt_BR` and `PT-br` become `pt`."""
    return language.replace("-", "_").replace("@", "_").partition("_")[0].lower()


def writes_spaces(language: str) -> bool:
    return base_language(language) not in _UNSPACED_LANGUAGES
