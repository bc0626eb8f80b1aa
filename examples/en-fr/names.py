"""Find the names in a corpus, and put others in their place, so that a model learns to copy."""

import collections
import random
import re
from collections.abc import Sequence

from cleaning import Pair

CAPITALISED = re.compile(r"[A-Z](?<=[ '(].)[a-zà-ž]{2,}\b(?!-)")
TITLED = re.compile(r"\b(Mrs?) ([A-Z][a-zà-ž]{2,})\b")
MEN = """John David Michael James Robert Paul Mark Peter Tom Chris Steve Kevin Brian Jason Daniel
Matthew Richard George Bill Joe Tony Ryan Scott Greg Jeff Nick Sam Ben Luke Carlos Juan Luis Marco
Pierre Jacques Mohammed Karim Sergei Vladimir Viktor Jan Klaus Lars Wei Kenji Raj Kofi""".split()
WOMEN = """Mary Sarah Jennifer Lisa Karen Susan Laura Jane Kate Julia Rachel Rebecca Michelle Nancy
Linda Jessica Megan Claire Sophie Marie Maria Carmen Lucia Fatima Leila Natalia Katja Mei Keiko
Priya Grace Diana Caroline Nicole Kim Beth""".split()
STARTS = """Ash Black Brad Brook Carl Clay Craw Dal Ed Fair Gold Green Hart Hill John Kings Lang Mar
Mont New North Oak Pen Red Rich Rock Sand Spring Stan Thorn Wash Water West White Wil
Wood""".split()
ENDS = """son ton ford field wood ley man well berg stein ville land worth by er ins more
dale""".split()


def onset(name: str) -> str:
    """The class of a name's first letter, which decides between `de` and `d'` before it."""
    return "vowel" if name[0] in "AEIOU" else "either" if name[0] in "HY" else "consonant"


class Names:
    """The words of a corpus that translators copy, and that are too rare to be worth knowing."""

    def __init__(self, pairs: Sequence[Pair], draw: random.Random) -> None:
        self.draw = draw
        seen: collections.Counter[str] = collections.Counter()
        copied: collections.Counter[str] = collections.Counter()
        surnames, ordinary = set(), set()
        for english, french in pairs:
            found = CAPITALISED.findall(english)
            seen.update(found)
            copied.update(word for word in found if word in french)
            if "Mr" in english:
                surnames.update(name for _, name in TITLED.findall(english))
        for english, _ in pairs[::4]:
            ordinary.update(english.split())
        rare = max(3, len(pairs) // 20_000)
        self.known = {
            word
            for word, count in seen.items()
            if copied[word] >= 0.9 * count
            and word.lower() not in ordinary
            and (count <= rare or word in surnames)
        }
        self.by_onset = collections.defaultdict(list)
        for name in sorted(self.known | {start + end for start in STARTS for end in ENDS}):
            self.by_onset[onset(name)].append(name)

    def like(self, name: str) -> str:
        """Another name, real or made up, that French elides before as it does before `name`."""
        pool, chance = self.by_onset[onset(name)], self.draw.random()
        if chance < 0.15:
            start = self.draw.choice([start for start in STARTS if onset(start) == onset(name)])
            return start + self.draw.choice(ENDS)
        first, second = self.draw.choices(pool, k=2)
        if chance < 0.5:
            return first[: len(first) // 2 + 1] + second[len(second) // 2 :]
        return first

    def person(self, is_woman: bool) -> str:
        """A full name. It starts with a consonant, as `M.` and `Mme` do."""
        first = self.draw.choice(WOMEN if is_woman else MEN)
        if self.draw.random() < 0.3:
            first = self.like(first)
        return f"{first} {self.like(self.draw.choice('BBBBBBAH'))}"

    def swapped(self, english: str, french: str) -> Pair:
        """The pair with other names."""
        for name in CAPITALISED.findall(english):
            if name in self.known and english.count(name) == french.count(name):
                other = self.like(name)
                english, french = english.replace(name, other), french.replace(name, other)
        return english, french

    def untitled(self, english: str, french: str) -> Pair:
        """The pair with a full name for `Mr Smith`, since news seldom gives titles."""
        for title, name in TITLED.findall(english):
            titled, titré = f"{title} {name}", f"{'M.' if title == 'Mr' else 'Mme'} {name}"
            if name in self.known and english.count(titled) == french.count(titré):
                person = self.person(title == "Mrs")
                english, french = english.replace(titled, person), french.replace(titré, person)
        return english, french
