"""The output of a first pass: a distribution over the tokens and the blank at each position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from fairseq_levt.decoding.distributions import mean_probability

_LOGITS_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class Lattices:
    """The lattices of a batch, kept as decoder states because all their logits would not fit."""

    states: Sequence[Tensor]  # [B, T, D] for each network of an ensemble
    heads: Sequence[Tensor]  # [V, D] for each
    lengths: list[int]

    def scores(self) -> Iterator[tuple[range, Tensor]]:
        """Yield groups of rows, each with its float32 log-probabilities `[N, V]`.

        The N positions are those of one sentence after those of another.
        """
        rows = range(len(self.lengths))
        size = max(1, _LOGITS_AT_ONCE // (max(self.lengths) * len(self.heads[0])))
        width = self.states[0].size(1)
        for start in range(0, len(rows), size):
            group = rows[start : start + size]
            at = [row * width + place for row in group for place in range(self.lengths[row])]
            each = [
                (states.flatten(0, 1)[at] @ head.T).float().log_softmax(1)
                for states, head in zip(self.states, self.heads, strict=True)
            ]
            yield group, mean_probability(each)
