"""score.py MODEL DEV TEST TAGS: chooses thresholds on DEV, writes TEST's tags, and scores them.

DEV and TEST are prefixes of .src, .mt and .tags files. A line of tags starts with the gap before
the first word, and then has each word and the gap after it.
"""

import sys
from pathlib import Path

import numpy as np

import fairseq_levt
from fairseq_levt.text.lines import read_lines

THRESHOLDS = np.arange(0.01, 1, 0.01)


def judged(model, prefix):
    """For all tags in order: the probability of BAD, the truth, whether it is a word, its line."""
    sources, drafts, tags = (list(read_lines(Path(f"{prefix}.{s}"))) for s in ("src", "mt", "tags"))
    rows = []
    for line, (estimate, truth) in enumerate(
        zip(model.estimate(sources, drafts), tags, strict=True)
    ):
        own = [None] * (2 * len(estimate.words) + 1)
        own[::2], own[1::2] = estimate.gaps, estimate.words
        if len(own) != len(truth.split()):
            sys.exit(f"{prefix}.tags, line {line + 1} should have {len(own)} tags.")
        for at, (tag, wanted) in enumerate(zip(own, truth.split(), strict=True)):
            rows.append((tag.bad_probability, wanted == "BAD", at % 2 == 1, line))
    return list(map(np.array, zip(*rows, strict=True)))


def matthews(guess, truth):
    """For two classes, it is Pearson's correlation; and 0 if either side is constant."""
    return np.corrcoef(guess, truth)[0, 1] if guess.std() and truth.std() else 0.0


def best_threshold(probabilities, truth):
    return max(THRESHOLDS, key=lambda threshold: matthews(probabilities > threshold, truth))


model = fairseq_levt.load(sys.argv[1])
splits = {"dev": judged(model, sys.argv[2]), "test": judged(model, sys.argv[3])}
probabilities, truth, is_word, _ = splits["dev"]
of_words, of_gaps = (best_threshold(probabilities[s], truth[s]) for s in (is_word, ~is_word))
# Gaps are so rarely BAD that the score of all tags together wants a more cautious threshold.
beside_words = max(
    THRESHOLDS, key=lambda own: matthews(probabilities > np.where(is_word, of_words, own), truth)
)
print(f"Thresholds: words {of_words:.2f}, gaps {of_gaps:.2f}, gaps beside words {beside_words:.2f}")
for name, (probabilities, truth, is_word, _) in splits.items():
    guess = probabilities > np.where(is_word, of_words, beside_words)
    words = matthews(guess[is_word], truth[is_word])
    gaps = matthews(probabilities[~is_word] > of_gaps, truth[~is_word])
    print(f"{name}: words {words:.3f}, gaps {gaps:.3f}, both {matthews(guess, truth):.3f}")
*_, lines = splits["test"]
with open(sys.argv[4], "w", encoding="utf-8") as file:
    for line in range(lines[-1] + 1):
        print(*np.where(guess[lines == line], "BAD", "OK"), file=file)
