"""What the decoder needs of a network, whether torch or the native runtime runs it."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from fairseq_levt.decoding.base import Tokens
from fairseq_levt.models.pretrained.config import Gap


class Reading(Protocol):
    """One pass over some sentences. Gaps come sorted by row."""

    deletion_logits: list[np.ndarray]  # [L] for each sentence, with its boundaries

    def states(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """`[S, D]` of the source, if it is read, and `[L, D]` of the sentence; no boundaries."""

    def count_logits(self, gaps: Sequence[Gap]) -> np.ndarray:
        """`[G, COUNTS]`"""

    def word_logits(
        self, gaps: Sequence[Gap], counts: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each placeholder: logits `[M, V]`, and the weight of likeness `[M, 1]`."""


# From sources without boundaries, and sentences with theirs.
Reader = Callable[[Sequence[Tokens], Sequence[Sequence[int]]], Reading]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def log_sigmoid(logits: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -logits)
