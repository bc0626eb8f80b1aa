"""The demo's corpus: numbers below a million, in English and German words.

German puts units before tens and joins them with "und", so order and length both differ.
"""

import random
from pathlib import Path

_EN_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
_EN_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_DE_SMALL = (
    "null ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn "
    "fünfzehn sechzehn siebzehn achtzehn neunzehn"
).split()
_DE_TENS = "zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig".split()


def english(number: int) -> str:
    for scale, name in ((1000, "thousand"), (100, "hundred")):
        if number >= scale:
            rest = f" {english(number % scale)}" if number % scale else ""
            return f"{english(number // scale)} {name}{rest}"
    if number < 20:
        return _EN_SMALL[number]
    return _EN_TENS[number // 10 - 2] + (f" {_EN_SMALL[number % 10]}" if number % 10 else "")


def german(number: int, *, last: bool = True) -> str:
    for scale, name in ((1000, "tausend"), (100, "hundert")):
        if number >= scale:
            rest = f" {german(number % scale, last=last)}" if number % scale else ""
            return f"{german(number // scale, last=False)} {name}{rest}"
    if number < 20:
        return "eins" if number == 1 and last else _DE_SMALL[number]
    return (f"{_DE_SMALL[number % 10]} und " if number % 10 else "") + _DE_TENS[number // 10 - 2]


def write_corpus(folder: Path, sizes: dict[str, int]) -> None:
    """Write the files `{split}.{en,de}`. No number occurs twice, so the test set is unseen."""
    generator = random.Random(1)
    drawn: dict[int, None] = {}
    while len(drawn) < sum(sizes.values()):
        drawn[generator.randrange(10 ** generator.randint(3, 6))] = None
    numbers = list(drawn)
    generator.shuffle(numbers)
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in sizes.items():
        chosen, numbers = numbers[:size], numbers[size:]
        for language, spell in (("en", english), ("de", german)):
            lines = "".join(f"{spell(number)}\n" for number in chosen)
            (folder / f"{split}.{language}").write_text(lines, encoding="utf-8")
