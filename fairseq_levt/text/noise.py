"""Makes synthetic drafts by adding errors to clean text. The errors are learned from that text."""

import collections
import itertools
import random
from collections.abc import Iterable
from dataclasses import dataclass

import regex

from fairseq_levt.text import confusions
from fairseq_levt.text.stems import are_forms, stemmer

# A unit is a word or a punctuation mark, with the space before it.
_UNIT = regex.compile(r"\s*(?:[\p{L}\p{M}\p{N}]+(?:['\u2019]\p{L}+)*|\S)")
_APOSTROPHE = regex.compile(r"(?<=\w)['\u2019]")
_FUNCTION_WORDS = 40  # This many of the most frequent units count as function words.
_SHORTEST_MISSPELT = 4
_RAREST_MISSPELT = 3  # occurrences; errors in rarer words would teach a model to change names


@dataclass(frozen=True)
class Rates:
    """For each kind of error, the probability that an eligible word gets it."""

    spelling: float = 0.04
    apostrophes: float = 0.1
    inflection: float = 0.03
    function_words: float = 0.05
    order: float = 0.005
    capitals: float = 0.0
    confusions: float = 0.0


class Noise:
    """Adds random errors to a line, using word and letter statistics from `lines`."""

    def __init__(self, lines: Iterable[str], language: str, rates: Rates, seed: int) -> None:
        self.rates, self.random, self.stem = rates, random.Random(seed), stemmer(language)
        pairs = collections.Counter(
            pair for line in lines for pair in itertools.pairwise([*_units(line), ""])
        )
        counts = collections.Counter[str]()
        for (unit, _), count in pairs.items():
            counts[unit] += count
        self.common = {u.strip() for u, count in counts.items() if count >= _RAREST_MISSPELT}
        self.function_words = {unit for unit, _ in counts.most_common(_FUNCTION_WORDS)}
        # A function word that also occurs before the next word makes a more realistic error.
        self.before = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        for (unit, following), count in pairs.items():
            if unit in self.function_words:
                self.before[following][unit] = count
        self.forms = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        self.between = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        for unit, count in counts.items():
            if (word := unit.strip()).isalpha():
                self.forms[self.stem(word)][word] += count
                for left, letter, right in zip(word, word[1:], word[2:] + " ", strict=False):
                    self.between[left + right][letter] += 1

    def __call__(self, line: str) -> str:
        if self.rates.confusions:
            line = confusions.confused(line, self.rates.confusions, self.random)
        units = _units(line)
        if self.rates.capitals and self._happens(self.rates.capitals):
            units = [unit.lower() if self._is_plain(unit) else unit for unit in units]
        noisy = [self._corrupted(*pair) for pair in itertools.pairwise([*units, ""])]
        for at in range(len(noisy) - 1):
            are_words = all(u[:1] == " " and u[1:].isalpha() for u in noisy[at : at + 2])
            if are_words and self._happens(self.rates.order):
                noisy[at : at + 2] = noisy[at + 1], noisy[at]
        return "".join(noisy).strip() or line

    def _corrupted(self, unit: str, following: str) -> str:
        word, rates = unit.strip(), self.rates
        space = unit.removesuffix(word)
        if unit in self.function_words and self._happens(rates.function_words * 2 / 3):
            other = self._other(self.before[following], unit)
            is_alike = other.strip().isalpha() == word.isalpha()
            return (
                other if is_alike and self._happens(0.5) else "" if following[:1] == " " else unit
            )
        if rates.apostrophes and _APOSTROPHE.search(word) and self._happens(rates.apostrophes):
            word = _APOSTROPHE.sub("", word)
        elif word.isalpha() and self._happens(rates.inflection):
            forms = self.forms[self.stem(word)].items()
            related = {form: count for form, count in forms if are_forms(form, word, self.stem)}
            word = self._other(related, word) or word
        elif self._may_be_misspelt(word) and self._happens(rates.spelling):
            word = self._misspelt(word)
        spare = space and self._happens(rates.function_words / 6)
        return (self._other(self.before[unit], "") if spare else "") + space + word

    def _is_plain(self, unit: str) -> bool:
        """Return whether a word is common, and has no capital after its first letter."""
        return unit.strip() in self.common and unit[2:] == unit[2:].lower()

    def _may_be_misspelt(self, word: str) -> bool:
        return word.isalpha() and len(word) >= _SHORTEST_MISSPELT and word in self.common

    def _misspelt(self, word: str) -> str:
        at = self.random.randrange(1, len(word))
        start, letter, rest = word[:at], word[at], word[at + 1 :]
        choices = [
            start + rest,
            start + self._other(self.between[start[-1] + (rest + " ")[0]], letter) + rest,
            start + self._other(self.between[start[-1] + letter], "") + letter + rest,
            self.random.choice([start + letter * 2 + rest, start + rest[:1] + letter + rest[1:]]),
        ]
        choices += [regex.sub(r"(.)\1", r"\1", word, count=1)] * 2
        return self.random.choice([choice for choice in choices if choice != word])

    def _other(self, counts: dict[str, int], itself: str) -> str:
        """Draw a key other than `itself` by its frequency, or return an empty string."""
        others = {key: count for key, count in counts.items() if key != itself}
        return self.random.choices(list(others), list(others.values()))[0] if others else ""

    def _happens(self, chance: float) -> bool:
        return self.random.random() < chance


def _units(line: str) -> list[str]:
    return _UNIT.findall(" " + line) if line else []
