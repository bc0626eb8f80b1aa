"""Aligns the words of training pairs, with IBM Model 1 in both directions."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fairseq_levt.text.ibm1 import Sentences, train_ibm1
from fairseq_levt.text.subwords.vocabulary import Vocabulary

Word = tuple[int, ...]
_MAX_CELLS = 12_000_000  # pairs of a source and a target word; this bounds time and memory
_LONGEST = 60  # Sentences with more words are not used for training.
_ROUNDS = 5
_MIN_LINK_SCORE = 0.12  # for the geometric mean of the two translation probabilities


class Link(NamedTuple):
    """The token positions of a source word or phrase, and of its translation."""

    source: range
    target: range


class WordAligner:
    """A bilingual dictionary learned from `pairs`, for aligning the words of a pair."""

    def __init__(
        self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]], vocabulary: Vocabulary
    ) -> None:
        self.vocabulary = vocabulary
        sentences, cells = [], 0
        for pair in pairs:
            source, target = (self._words(tokens)[1] for tokens in pair)
            if source and target and max(len(source), len(target)) <= _LONGEST:
                sentences.append((source, target))
                if (cells := cells + len(source) * len(target)) > _MAX_CELLS:
                    break
        self.source_counts = Counter(word for source, _ in sentences for word in source)
        self.target_counts = Counter(word for _, target in sentences for word in target)
        self.scores: dict[Word, dict[Word, float]] = defaultdict(dict)
        if sentences:
            self._learn(sentences)

    def links(self, source: Sequence[int], target: Sequence[int]) -> list[Link]:
        """Link each pair of words that are each other's best translation, in source order.

        A link also covers the neighbouring words that have the same best translation.
        """
        (source_spans, ours), (target_spans, theirs) = self._words(source), self._words(target)
        candidates = [
            # Of two equal words, the one nearer the diagonal wins.
            (known[other] * (1 - 0.5 * abs(i / len(ours) - j / len(theirs))), i, j)
            for i, word in enumerate(ours)
            if (known := self.scores.get(word))
            for j, other in enumerate(theirs)
            if other in known
        ]
        candidates.sort()
        forward, backward = {i: j for _, i, j in candidates}, {j: i for _, i, j in candidates}
        return [
            Link(_run(source_spans, forward, i), _run(target_spans, backward, j))
            for i, j in sorted(forward.items())
            if backward[j] == i
        ]

    def _words(self, tokens: Sequence[int]) -> tuple[list[range], list[Word]]:
        spans = self.vocabulary.words(tokens)
        return spans, [tuple(tokens[span.start : span.stop]) for span in spans]

    def _learn(self, sentences: list[tuple[list[Word], list[Word]]]) -> None:
        words = [list(self.source_counts), list(self.target_counts)]
        numbers = [dict(zip(side, itertools.count())) for side in words]
        sources, targets = (
            [[numbers[side][word] for word in pair[side]] for pair in sentences] for side in (0, 1)
        )
        forward, backward = _likely(sources, targets), _likely(targets, sources)
        for (source, target), probability in forward.items():
            score = math.sqrt(probability * backward.get((target, source), 0))
            if score > _MIN_LINK_SCORE:
                self.scores[words[0][source]][words[1][target]] = score


def _likely(sources: Sentences, targets: Sentences) -> dict[tuple[int, int], float]:
    """Train IBM Model 1, and return the probabilities that are high enough to give a link."""
    # Without smoothing, a rare word would be linked to every word of its few sentences.
    table = train_ibm1(sources, targets, rounds=_ROUNDS, smoothing=1)
    is_likely = table.probabilities > _MIN_LINK_SCORE**2
    given, translations, probabilities = (column[is_likely].tolist() for column in table)
    return dict(zip(zip(given, translations, strict=True), probabilities, strict=True))


def _run(spans: list[range], choices: dict[int, int], word: int) -> range:
    """Return the token range of a word together with its neighbours that have the same link."""
    first = last = word
    while choices.get(first - 1) == choices[word]:
        first -= 1
    while choices.get(last + 1) == choices[word]:
        last += 1
    return range(spans[first].start, spans[last].stop)
