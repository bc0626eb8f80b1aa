"""The English words that native writers confuse, mostly because they sound alike."""

import random

import regex

# Any word of a group may be written for any other.
_GROUPS = """its it's; their there they're; then than; your you're; whose who's; a an;
affect effect; affects effects; affected effected; accept except; advice advise; lose loose;
losing loosing; weather whether; passed past; principal principle; quite quiet;
were we're where; led lead; chose choose; breath breathe; hear here; peace piece;
weak week; whole hole; brake break; site sight; though thought through; life live;
lets let's; allowed aloud; know now; new knew"""
# These are confused in one direction only.
_SLIPS = {
    "too": "to",
    "two": "to",
    "off": "of",
    "from": "form",
    "a lot": "alot",
    "supposed to": "suppose to",
    "used to": "use to",
    "doesn't": "don't",
    **{f"{verb} have": f"{verb} of" for verb in ("should", "could", "would", "must", "might")},
}
_MISTAKES = {
    word: [other for other in group if other != word]
    for group in map(str.split, _GROUPS.split(";"))
    for word in group
} | {right: [wrong] for right, wrong in _SLIPS.items()}
_CONFUSED = regex.compile(r"(?<![\w'\u2019-])\L<words>(?![\w'\u2019-])", regex.I, words=_MISTAKES)
# These words are so frequent that they would crowd out the others.
_SCALES = {"a": 0.1, "from": 0.1, "two": 0.1, "new": 0.1, "were": 0.3, "now": 0.3}


def confused(line: str, rate: float, draw: random.Random) -> str:
    """Replace each word of a line that is easily confused, with the probability `rate`."""

    def mistake(found: regex.Match[str]) -> str:
        word = found[0].lower()
        if word not in _MISTAKES or draw.random() >= rate * _SCALES.get(word, 1):
            return found[0]
        wrong = draw.choice(_MISTAKES[word])
        return wrong.capitalize() if found[0][0].isupper() else wrong

    return _CONFUSED.sub(mistake, line)
