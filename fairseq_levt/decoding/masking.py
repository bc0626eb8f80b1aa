"""A parallel model rescores a sentence by its pseudo-log-likelihood: it predicts each token while
that token is masked."""

from torch import Tensor

from fairseq_levt.edits import apply

# Each pass masks every third token, so that both neighbours of a masked token stay in view.
PASSES = 3


def masks(tokens: Tensor) -> list[Tensor]:
    """For each pass, `[B, L]`: the tokens that it masks."""
    return [apply.is_word(tokens) & (apply.positions(tokens) % PASSES == i) for i in range(PASSES)]
