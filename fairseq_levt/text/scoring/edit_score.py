"""Precision and recall of word edits, as used to evaluate grammatical error correction."""

from collections.abc import Iterable
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from fairseq_levt.text.words import rough_words

WordEdit = tuple[int, int, tuple[str, ...]]  # a span of the draft's words, and what replaces it


class EditScore(NamedTuple):
    precision: float
    recall: float

    @classmethod
    def of_counts(cls, right: float, made: float, wanted: float) -> "EditScore":
        """Compute both in percent, from the numbers of correct, proposed and reference edits."""
        return cls(100 * right / made if made else 100.0, 100 * right / wanted if wanted else 100.0)

    @property
    def f_half(self) -> float:
        """Return F0.5, which weighs precision more than recall."""
        return 1.25 * self.precision * self.recall / (0.25 * self.precision + self.recall or 1)


def score_edits(
    drafts: Iterable[str], outputs: Iterable[str], references: Iterable[str]
) -> EditScore:
    counts = [count_edits(*line) for line in zip(drafts, outputs, references, strict=True)]
    return EditScore.of_counts(*map(sum, zip((0, 0, 0), *counts, strict=True)))


def count_edits(draft: str, output: str, reference: str) -> tuple[int, int, int]:
    """Count the output's right edits, all of its edits, and the reference's edits.

    An edit is right if the reference has the same words for the same span.
    """
    own, theirs = word_edits(draft, output), word_edits(draft, reference)
    return len(own & theirs), len(own), len(theirs)


def word_edits(draft: str, output: str) -> set[WordEdit]:
    """Find the edits that turn `draft` into `output`. Word-for-word changes count separately."""
    before, after = rough_words(draft), rough_words(output)
    edits, left, other_left = set[WordEdit](), 0, 0
    for right, other_right, size in LCSseq.editops(before, after).as_matching_blocks():
        words = after[other_left:other_right]
        if len(words) == right - left:
            edits |= {(at, at + 1, (word,)) for at, word in enumerate(words, left)}
        else:
            edits.add((left, right, tuple(words)))
        left, other_left = right + size, other_right + size
    return edits
