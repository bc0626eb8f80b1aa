"""pairs.py M2 SOURCES CORRECTIONS SEED: an M2 file as text, with a third of it as people type it.

M2 is tokenised. A model that never saw `don't` or `end.` would take them for errors.
"""

import random
import re
import sys

from fairseq_levt.files.corpus import Corpus

RULES = [
    (r" (n't|'(?:s|m|d|ll|re|ve)\b|[.,;:!?%)\]])", r"\1"),
    (r"([(\[$£€]) ", r"\1"),
    (r'" (.*?) "', r'"\1"'),
    (r"(?<=\w) ([-/]) (?=\w)", r"\1"),
    (r"\b([Cc]an) not\b", r"\1not"),
]


def untokenised(text, apostrophe):
    for pattern, replacement in RULES:
        text = re.sub(pattern, replacement, text)
    return text.replace("'", apostrophe)


draw = random.Random(int(sys.argv[4]))
with (
    open(sys.argv[2], "w", encoding="utf-8") as sources,
    open(sys.argv[3], "w", encoding="utf-8") as corrections,
):
    for pair in Corpus(sys.argv[1], ["src", "cor"]).rows():
        is_typed, apostrophe = draw.random() < 1 / 3, draw.choice("''\u2019")
        for text, file in zip(pair, (sources, corrections), strict=True):
            print(untokenised(text, apostrophe) if is_typed else text, file=file)
