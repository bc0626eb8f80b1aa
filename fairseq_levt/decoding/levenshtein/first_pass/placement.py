"""Writes a prefix and terms into a lattice's path, where they cost the least probability."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_levt.decoding.marks import JOINED, TERM_END, TERM_START, UNPLACED
from fairseq_levt.models.levenshtein.network import BLANK
from fairseq_levt.text.subword_info import SubwordInfo


class Token(NamedTuple):
    """A token of a first pass, with its log-probability and its marks."""

    token: int
    score: float
    marks: int = 0
    given: bool = False  # the user's, rather than the lattice's


class Path(NamedTuple):
    """One CTC path through a lattice."""

    labels: list[int]  # for each position, the token that starts there, or the blank
    scores: list[float]  # its log-probability
    total: float = 0.0  # what a search ranks it by

    def emissions(self) -> list[tuple[int, Token]]:
        """Return the tokens that the path writes, each with its position."""
        steps = enumerate(zip(self.labels, self.scores, strict=True))
        return [(at, Token(label, score)) for at, (label, score) in steps if label != BLANK]


def place(
    given: Sequence[Token],
    path: Path,
    regrets: Sequence[Sequence[float]],
    subword_info: SubwordInfo,
) -> tuple[list[Token], float] | None:
    """Write the `given` tokens into a path, in their order.

    Return the sentence and its total, or None if the tokens do not fit.
    `regrets[position]` holds what it costs there to take the blank instead of the path's label, and
    then each given token. Only a prefix, whose first token is JOINED, is tied to the start.
    """
    is_tied = [_is_tied(token, subword_info) for token in given]
    cost, positions = _cheapest_positions(is_tied, regrets)
    if cost == math.inf:
        return None
    labels = list(path.labels)
    for token, tied, earlier, position in zip(
        given, is_tied, [-1, *positions], positions, strict=False
    ):
        if tied:
            labels[earlier + 1 : position] = [BLANK] * (position - earlier - 1)
        # A token that lasts for two positions is this token, and no second one.
        for beside in range(max(position - 1, 0), min(position + 2, len(labels))):
            if beside == position or labels[beside] == token.token:
                labels[beside] = BLANK
    placed = [
        (position, token._replace(marks=token.marks & ~UNPLACED))
        for position, token in zip(positions, given, strict=True)
    ]
    ordered = sorted(placed + path._replace(labels=labels).emissions())
    return [token for _, token in ordered], path.total - cost


def within_limit(tokens: list[Token], limit: int, subword_info: SubwordInfo) -> list[Token]:
    """Drop the model's last tokens to fit the `limit`, and any that would stick to a term."""
    room = itertools.count(limit - sum(token.given for token in tokens), -1)
    tokens = [token for token in tokens if token.given or next(room) > 0]
    for glues, edge in (
        (subword_info.sticks_left, TERM_END),
        (subword_info.unfinished, TERM_START),
    ):
        kept: list[Token] = []
        for token in tokens:
            if token.given or not (kept and kept[-1].marks & edge and glues[token.token]):
                kept.append(token)
        tokens = kept[::-1]  # The second sweep runs from the right, and turns them back.
    return tokens


def _is_tied(token: Token, subword_info: SubwordInfo) -> bool:
    """Return whether nothing may come between this token and the one before it."""
    if token.marks & JOINED:
        return True
    starts_term = token.marks & (TERM_START | UNPLACED)
    return not starts_term and subword_info.continues[token.token]


def _cheapest_positions(
    is_tied: Sequence[bool], regrets: Sequence[Sequence[float]]
) -> tuple[float, tuple[int, ...]]:
    """Find the cheapest positions of the given tokens by Viterbi, with their total cost."""
    count = len(is_tied)
    best: list[tuple[float, tuple[int, ...]]] = [(0.0, ()), *[(math.inf, ())] * count]
    for position, costs in enumerate(regrets):
        for placed in range(min(count, position + 1), -1, -1):
            total, positions = best[placed]
            if placed < count and is_tied[placed]:  # Only a blank or a repeat may wait here.
                total += min(costs[0], costs[placed])
            if placed and (arriving := best[placed - 1][0] + costs[placed]) < total:
                total, positions = arriving, (*best[placed - 1][1], position)
            best[placed] = total, positions
    return best[count]
