"""Where words start and end, in any script.

The edges are Unicode's (Standard Annex 29), which never part a letter from its combining marks or
the digits of `3.5`, and which in scripts without spaces fall between all characters but katakana.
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
# It parts the signs from `C++` and `C#`.
_SIGNS_OF_A_NAME = regex.compile(r"(?<=\p{L})(?:\+\+|#)(?!\w)")


def word_edges(text: str) -> set[int]:
    """The offsets at which a term may start or end."""
    text = text.replace("\u202f", " ")  # Unicode joins words over it, but French has it before `!`.
    edges = {0, len(text), *(edge.start() for edge in _EDGE.finditer(text))}
    if "'" in text or "\u2019" in text:
        edges.update(elision.end() for elision in _ELISION.finditer(text))
        edges.update(possessive.start() for possessive in _POSSESSIVE.finditer(text))
    if "+" in text or "#" in text:
        for signs in _SIGNS_OF_A_NAME.finditer(text):
            edges.difference_update(range(*signs.span()))
    return edges


def word_spans(text: str) -> list[range]:
    """Each stretch between two edges that is not white space: a word, or a sign."""
    edges = sorted(word_edges(text))
    return [s for s in map(range, edges, edges[1:]) if text[s.start : s.stop].strip()]


def extends_a_word(text: str) -> bool:
    """Whether `text` would become part of a word of letters that it is written straight after."""
    if text[:1].isascii() and text[:1].isalnum():  # This spares most of a vocabulary the search.
        return True
    return bool(text) and 1 not in word_edges(f"a{text}")


def is_word(text: str) -> bool:
    return bool(_WORD.search(text))


def is_unspaced(character: str) -> bool:
    """Whether it is of a script that puts no spaces between words."""
    return bool(_UNSPACED.match(character))


def rough_words(text: str) -> list[str]:
    """Runs of letters, signs, and single characters where a script has no spaces. This is far
    quicker than finding edges, and enough to measure similarity."""
    return list(_UNIT.findall(text))


def base_language(language: str) -> str:
    """`pt` for `pt_BR` or `PT-br`."""
    return language.replace("-", "_").partition("_")[0].lower()


def writes_spaces(language: str) -> bool:
    return base_language(language) not in _UNSPACED_LANGUAGES
