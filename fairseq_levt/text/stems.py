"""Compares words regardless of case and inflection, with the Snowball stemmers."""

import functools
import unicodedata
from collections.abc import Callable

from fairseq_levt.text.languages import english_name

Stem = Callable[[str], str]
_LONGEST_ENDING = 4  # Snowball also stems `organisation` to `organ`, a different word.
_SHORTEST_WORD = 3


def fold(word: str) -> str:
    """Normalise a word's case, Unicode form and apostrophes, for comparison."""
    return unicodedata.normalize("NFC", word).casefold().replace("\u2019", "'")


@functools.cache
def stemmer(language: str) -> Stem:
    """Return a language's stemmer. If Snowball lacks the language, it only folds the case."""
    import snowballstemmer

    name = english_name(language).lower().partition(" ")[0]
    if name not in snowballstemmer.algorithms():
        return fold

    @functools.lru_cache(1 << 16)
    def stem(word: str) -> str:
        # A stemmer has state, and a lock around a shared one could hang a forked child.
        return str(snowballstemmer.stemmer(name).stemWord(fold(word)))

    return stem


def are_forms(first: str, second: str, stem: Stem) -> bool:
    """Return whether two words are forms of the same word, ignoring case and inflection."""
    if fold(first) == fold(second):
        return True
    shorter, longer = sorted((len(first), len(second)))
    is_near = shorter >= _SHORTEST_WORD and longer - shorter <= _LONGEST_ENDING
    return is_near and stem(first) == stem(second)
