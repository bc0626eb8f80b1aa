"""Which words of a training pair translate each other, by IBM Model 1 in both directions."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fairseq_levt.text.vocabulary import Vocabulary

Word = tuple[int, ...]
_MOST_CELLS = 12_000_000  # pairs of a source and a target word; this bounds time and memory
_LONGEST = 60  # words in a sentence that it learns from
_ROUNDS = 5
_SURE = 0.12  # the geometric mean of the two translation probabilities


class Link(NamedTuple):
    """Token positions of a word or a phrase on each side."""

    source: range
    target: range


class Lexicon:
    def __init__(
        self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]], vocabulary: Vocabulary
    ) -> None:
        self.vocabulary = vocabulary
        sentences, cells = [], 0
        for pair in pairs:
            source, target = (self._words(tokens)[1] for tokens in pair)
            if source and target and max(len(source), len(target)) <= _LONGEST:
                sentences.append((source, target))
                if (cells := cells + len(source) * len(target)) > _MOST_CELLS:
                    break
        self.source_counts = Counter(word for source, _ in sentences for word in source)
        self.target_counts = Counter(word for _, target in sentences for word in target)
        self.scores: dict[Word, dict[Word, float]] = defaultdict(dict)
        if sentences:
            self._learn(sentences)

    def links(self, source: Sequence[int], target: Sequence[int]) -> list[Link]:
        """In the source's order. Two words are linked if each is the other's best choice, and a
        neighbour with the same choice joins them."""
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
        # Each side's words, end to end, and the place among them of each cell's two words.
        text = [np.array([numbers[k][w] for pair in sentences for w in pair[k]]) for k in (0, 1)]
        rows, columns, row, column = [], [], 0, 0
        for source, target in sentences:
            rows.append(np.arange(row, row := row + len(source)).repeat(len(target)))
            columns.append(np.tile(np.arange(column, column := column + len(target)), len(source)))
        places = [np.concatenate(rows), np.concatenate(columns)]
        keys = text[0][places[0]] * len(words[1]) + text[1][places[1]]
        keys, entries = np.unique(keys, return_inverse=True)
        sides = np.divmod(keys, len(words[1]))
        forward = _model_one(entries, sides[0], places[1])
        scores = np.sqrt(forward * _model_one(entries, sides[1], places[0]))
        for entry in np.flatnonzero(scores > _SURE):
            self.scores[words[0][sides[0][entry]]][words[1][sides[1][entry]]] = float(scores[entry])


def _model_one(entries: np.ndarray, given: np.ndarray, explained: np.ndarray) -> np.ndarray:
    """Each entry's probability, given its word on one side.

    For each cell, `entries` names its pair of words, and `explained` its place on the other side.
    """
    probabilities = np.ones(len(given))
    for _ in range(_ROUNDS):
        weights = probabilities[entries]
        counts = np.bincount(entries, weights / np.bincount(explained, weights)[explained])
        # Without the smoothing, a rare word would claim every word of its few sentences.
        probabilities = counts / (np.bincount(given, counts)[given] + 1)
    return probabilities


def _run(spans: list[range], choices: dict[int, int], word: int) -> range:
    """The tokens of a word, and of the neighbours that make the same choice."""
    first = last = word
    while choices.get(first - 1) == choices[word]:
        first -= 1
    while choices.get(last + 1) == choices[word]:
        last += 1
    return range(spans[first].start, spans[last].stop)
