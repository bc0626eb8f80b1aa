"""The interface to the pretrained editor's network, which torch or the native runtime runs."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.models.pretrained.config import Gap


class Reading(Protocol):
    """The result of one pass over a batch. Its methods take gaps that are sorted by row."""

    deletion_logits: list[np.ndarray]  # [L] for each sentence, with its boundaries

    def states(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the states of the source `[S, D]` and sentence `[L, D]`, without boundaries."""

    def count_logits(self, gaps: Sequence[Gap]) -> np.ndarray:
        """Return the logits `[G, COUNTS]` of how many tokens each gap needs."""

    def word_logits(
        self, gaps: Sequence[Gap], counts: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each placeholder's logits `[M, V]`, and its weight of similarity `[M, 1]`."""


# Runs one pass, on sources without <s> and </s> and on sentences with them.
Reader = Callable[[Sequence[Tokens], Sequence[Sequence[int]]], Reading]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def log_sigmoid(logits: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -logits)
