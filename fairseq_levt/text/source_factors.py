"""A source token carries its factor in its high bits, and the encoder adds a vector for that."""

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from fairseq_levt.text.symbols import FACTOR_SHIFT, TOKEN_BITS
from fairseq_levt.text.vocabulary import Vocabulary


class Factor(enum.IntEnum):
    PLAIN = 0
    HAS_TERM = 1  # a source word that has a term
    TERM = 2  # that term, to be written as it is
    LEMMA = 3  # that term, to be inflected
    SHARED = 4  # a word that the match's source has too
    NEW = 5  # a word that the match's source lacks
    REMOVED = 6  # a word that only the match's source has


class TermAnnotation(NamedTuple):
    source: range  # positions in the source
    term: Sequence[int]
    factor: Factor = Factor.TERM


def with_factor(tokens: Iterable[int], factor: Factor) -> list[int]:
    return [token & TOKEN_BITS | factor << FACTOR_SHIFT for token in tokens]


def own_positions(source: Sequence[int]) -> list[int]:
    """Where the source's own tokens stand, among those that hints have added."""
    added = (Factor.TERM, Factor.LEMMA, Factor.REMOVED)
    return [at for at, token in enumerate(source) if token >> FACTOR_SHIFT not in added]


def without_factors(source: Sequence[int]) -> list[int]:
    return with_factor((source[at] for at in own_positions(source)), Factor.PLAIN)


def with_terms(source: Sequence[int], annotations: Iterable[TermAnnotation]) -> list[int]:
    """Each term follows its source word (Dinu et al., 2019)."""
    marked, own = list(source), own_positions(source)
    for span, term, factor in sorted(annotations, key=lambda annotation: -annotation.source.stop):
        for at in span:
            (marked[own[at]],) = with_factor([source[own[at]]], Factor.HAS_TERM)
        end = own[span[-1]] + 1
        marked[end:end] = with_factor(term, factor)
    return marked


def with_differences(
    source: Sequence[int], match: Sequence[int], vocabulary: Vocabulary
) -> list[int]:
    """The source and its `match`'s source as one sequence, like a diff of their words."""
    old, new = (
        [tuple(tokens[word.start : word.stop]) for word in vocabulary.words(tokens)]
        for tokens in (match, source)
    )
    marked: list[int] = []
    for block in LCSseq.opcodes(old, new):
        removed = [] if block.tag == "equal" else old[block.src_start : block.src_end]
        factor = Factor.SHARED if block.tag == "equal" else Factor.NEW
        marked += with_factor((token for word in removed for token in word), Factor.REMOVED)
        marked += with_factor(
            (t for word in new[block.dest_start : block.dest_end] for t in word), factor
        )
    return marked
