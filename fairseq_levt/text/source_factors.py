"""A source token carries its role in its high bits, and the encoder adds a vector for that."""

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from fairseq_levt.text.symbols import ROLE_SHIFT, TOKEN_BITS
from fairseq_levt.text.vocabulary import Vocabulary


class Role(enum.IntEnum):
    PLAIN = 0
    GLOSSED = 1  # a source word that has a term
    TERM = 2  # that term, to be written as it is
    LEMMA = 3  # that term, to be inflected
    SHARED = 4  # a word that the match's source has too
    NEW = 5  # a word that the match's source lacks
    GONE = 6  # a word that only the match's source has


class Gloss(NamedTuple):
    source: range  # positions in the source
    term: Sequence[int]
    role: Role = Role.TERM


def in_role(tokens: Iterable[int], role: Role) -> list[int]:
    return [token & TOKEN_BITS | role << ROLE_SHIFT for token in tokens]


def own_positions(source: Sequence[int]) -> list[int]:
    """Where the source's own tokens stand, among those that hints have added."""
    added = (Role.TERM, Role.LEMMA, Role.GONE)
    return [at for at, token in enumerate(source) if token >> ROLE_SHIFT not in added]


def without_factors(source: Sequence[int]) -> list[int]:
    return in_role((source[at] for at in own_positions(source)), Role.PLAIN)


def with_terms(source: Sequence[int], glosses: Iterable[Gloss]) -> list[int]:
    """Each term follows its source word (Dinu et al., 2019)."""
    marked, own = list(source), own_positions(source)
    for span, term, role in sorted(glosses, key=lambda gloss: -gloss.source.stop):
        for at in span:
            (marked[own[at]],) = in_role([source[own[at]]], Role.GLOSSED)
        end = own[span[-1]] + 1
        marked[end:end] = in_role(term, role)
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
        gone = [] if block.tag == "equal" else old[block.src_start : block.src_end]
        role = Role.SHARED if block.tag == "equal" else Role.NEW
        marked += in_role((token for word in gone for token in word), Role.GONE)
        marked += in_role(
            (t for word in new[block.dest_start : block.dest_end] for t in word), role
        )
    return marked
