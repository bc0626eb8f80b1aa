"""Source factors, which mark the terms and the differences from a fuzzy match in a source.

A factor is stored in the high bits of its token. The encoder adds an embedding for each factor.
"""

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import FACTOR_SHIFT, TOKEN_BITS


class Factor(enum.IntEnum):
    PLAIN = 0
    HAS_TERM = 1  # a source word that has a glossary term
    TERM = 2  # the target term, to be copied exactly
    LEMMA = 3  # the target term, to be inflected
    SHARED = 4  # a word that is also in the match's source
    NEW = 5  # a word that is not in the match's source
    REMOVED = 6  # a word that is only in the match's source


class TermAnnotation(NamedTuple):
    """A target term for some source words, to be inserted after them."""

    source: range  # positions in the source
    term: Sequence[int]
    factor: Factor = Factor.TERM


def with_factor(tokens: Iterable[int], factor: Factor) -> list[int]:
    return [token & TOKEN_BITS | factor << FACTOR_SHIFT for token in tokens]


def own_positions(source: Sequence[int]) -> list[int]:
    """Return the positions of the original source tokens, skipping terms and removed words."""
    added = (Factor.TERM, Factor.LEMMA, Factor.REMOVED)
    return [at for at, token in enumerate(source) if token >> FACTOR_SHIFT not in added]


def without_factors(source: Sequence[int]) -> list[int]:
    return with_factor((source[at] for at in own_positions(source)), Factor.PLAIN)


def with_terms(source: Sequence[int], annotations: Iterable[TermAnnotation]) -> list[int]:
    """Insert each target term after its source words, with factors (Dinu et al., 2019)."""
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
    """Merge a source and its match's source into one word-level diff, marked by factors."""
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
