"""A parallel model rescores a sentence by predicting each token while that one is hidden."""

from torch import Tensor

from fairseq_levt.edits import apply

# Each pass hides every third token, so that both neighbours of a hidden token stay in view.
PASSES = 3


def turns(tokens: Tensor) -> list[Tensor]:
    """For each pass, `[B, L]`: what it hides."""
    return [apply.is_word(tokens) & (apply.positions(tokens) % PASSES == i) for i in range(PASSES)]
