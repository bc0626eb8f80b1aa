"""Order pairs by what a model that will see few of them can learn from each."""

import collections
import itertools
import re
from array import array
from collections.abc import Sequence

import numpy as np

WORD = re.compile("[A-Za-zÀ-ž]+")
ENOUGH = 12  # A word that has been seen so often is worth half as much as a new one.
OVERHEAD = 2  # What a pair costs besides its words; this keeps fragments from winning.
NARRATIVE = """he she his her him they their said says told was were had did been ago yesterday
last year years old according after when while police people man woman men women children family
city home killed died went came took found began became left percent million company""".split()
PROCEDURE = """president madam commissioner rapporteur amendment amendments gentlemen parliament
commission council directive resolution report committee voted proposal congratulate paragraph
member european union presidency regulation""".split()


def style(word: str) -> float:
    """How much a word suggests a story (above zero) or parliamentary procedure (below)."""
    if word in PROCEDURE:
        return -0.07
    if word in NARRATIVE:
        return 0.07
    return 0.015 if word.endswith("ed") else 0.0


def ranked(sentences: Sequence[str]) -> list[int]:
    """The sentences' indices, with those first that bring the most new words for their length."""
    vocabulary: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    numbers, sizes = array("i"), array("i")
    for sentence in sentences:
        # The empty word keeps a sentence of digits from having no entry.
        found = WORD.findall(sentence) or [""]
        numbers.extend(map(vocabulary.__getitem__, found))
        sizes.append(len(found))
    words, lengths = np.asarray(numbers), np.asarray(sizes)

    # A word that the corpus has only once or twice is a misprint, or cannot be learnt.
    totals = np.bincount(words)
    worth = np.minimum(np.log(totals) / np.log(30), 1).astype(np.float32)
    worth *= np.array([1 if word.islower() else 0.4 for word in vocabulary], np.float32)
    styles = np.array([style(word.lower()) for word in vocabulary], np.float32)

    seen = np.zeros(len(vocabulary), np.float32)
    left = np.arange(len(sentences))
    order: list[int] = []
    while len(left):
        values = worth / (1 + seen / ENOUGH) + styles
        scores = np.add.reduceat(values[words], np.cumsum(lengths) - lengths)
        scores /= lengths + OVERHEAD
        scores -= 0.0004 * np.maximum(lengths - 25, 0) + 0.005 * np.maximum(4 - lengths, 0)
        # The words' values change ever more slowly, so ever more pairs can be taken at once.
        step = max(len(sentences) // 200, len(order) // 5, 1)
        best = np.argsort(-scores, kind="stable")[:step]
        order += left[best].tolist()
        taken = np.zeros(len(left), bool)
        taken[best] = True
        is_taken = np.repeat(taken, lengths)
        seen += np.bincount(words[is_taken], minlength=len(seen))
        words, lengths, left = words[~is_taken], lengths[~taken], left[~taken]
    return order
