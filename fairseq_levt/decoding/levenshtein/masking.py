"""The input and the output of the token policy when it predicts masked tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from fairseq_levt.decoding.backend import MASKED_PASSES, Tokens


class MaskedSentence(NamedTuple):
    """A sentence in which some positions are to be replaced by placeholders."""

    source: Tokens
    tokens: Tokens
    positions: Sequence[int]


class Prediction(NamedTuple):
    """What the token policy predicts for one masked position."""

    score: float  # the log-probability of the token that was masked
    best_token: int
    best_score: float
    attention: Sequence[float]  # [S + 1], if it is asked for


def in_passes(source: Tokens, sentence: Tokens, positions: Sequence[int]) -> list[MaskedSentence]:
    """Spread the positions over a few passes, so that no two neighbours are masked together."""
    turns = ([at for at in positions if at % MASKED_PASSES == n] for n in range(MASKED_PASSES))
    return [MaskedSentence(source, sentence, turn) for turn in turns if turn]
