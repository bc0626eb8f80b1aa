"""The output of a first pass: a distribution over the tokens and the blank at each position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fairseq_levt.decoding.distributions import mean_probability

# The host waits for a GPU after each group of lattices, so the groups are larger there.
_LOGITS_AT_ONCE, _LOGITS_AT_ONCE_ON_GPU = 1 << 23, 1 << 27


@dataclass(frozen=True)
class Lattices:
    """The lattices of a batch, kept as decoder states because all their logits would not fit."""

    states: Sequence[Tensor]  # [B, T, D] for each network of an ensemble
    heads: Sequence[nn.Module]  # the token head of each
    lengths: list[int]
    vocabulary: int

    def select(self, rows: list[int]) -> "Lattices":
        states, lengths = [each[rows] for each in self.states], [self.lengths[row] for row in rows]
        return replace(self, states=states, lengths=lengths)

    def scores(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield groups of rows, each with its float32 log-probabilities `[N, V]`.

        The N positions are those of one sentence after those of another.
        """
        logits = _LOGITS_AT_ONCE_ON_GPU if self.states[0].is_cuda else _LOGITS_AT_ONCE
        size = max(1, logits // (max(self.lengths) * self.vocabulary))
        present = torch.arange(self.states[0].size(1)) < torch.tensor(self.lengths)[:, None]
        for start in range(0, len(self.lengths), size):
            rows = slice(start, start + size)
            at = present[rows].flatten().nonzero()[:, 0].to(self.states[0].device)
            each = [
                head(states[rows].flatten(0, 1)[at]).float().log_softmax(1)
                for states, head in zip(self.states, self.heads, strict=True)
            ]
            yield rows, mean_probability(each)
