"""A parallel model rescores a sentence by its pseudo-log-likelihood: it predicts each token while
that token is masked."""

from torch import Tensor

from fairseq_levt.decoding.base import MASKED_PASSES
from fairseq_levt.models.edits import apply


def masks(tokens: Tensor) -> list[Tensor]:
    """For each pass, `[B, L]`: the tokens that it masks."""
    turns = apply.positions(tokens) % MASKED_PASSES
    return [apply.is_word(tokens) & (turns == turn) for turn in range(MASKED_PASSES)]
