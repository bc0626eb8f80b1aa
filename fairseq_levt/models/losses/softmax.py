"""A candidate vocabulary for each batch (Jean et al., 2015), which makes the softmax cheaper."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.losses.cross_entropy import Prediction, likeliest, predict
from fairseq_levt.text.symbols import UNK


@dataclass(frozen=True)
class SampledSoftmax:
    """The token head's classes for one update: all tokens, or only some candidates.

    Its methods take and return tokens of the whole vocabulary in both cases.
    """

    weight: Tensor  # [C, D]
    tokens: Tensor | None = None  # [C], ascending; None for the whole vocabulary
    log_counts: Tensor | None = None  # [C] the logarithm of how many tokens each class stands for

    @classmethod
    def sample(cls, weight: Tensor, required: Tensor, samples: int) -> "SampledSoftmax":
        """Choose the special symbols, the `required` tokens, and `samples` random others.

        Each random token stands for several that were left out, so the softmax's denominator is
        right on average. `weight` is `[V, D]`. With no `samples`, all tokens are used.
        """
        if not samples:
            return cls(weight)
        chosen = torch.zeros(len(weight), dtype=torch.bool, device=weight.device)
        chosen[: UNK + 1] = True
        chosen[required] = True
        others = (~chosen).nonzero()[:, 0]
        if len(others) <= samples:
            return cls(weight)
        drawn = others[torch.randperm(len(others), device=weight.device)[:samples]]
        log_counts = torch.zeros_like(chosen, dtype=torch.float32)
        chosen[drawn], log_counts[drawn] = True, math.log(len(others) / samples)
        tokens = chosen.nonzero()[:, 0]
        return cls(F.embedding(tokens, weight), tokens, log_counts[tokens])

    def vectors(self, tokens: Tensor) -> Tensor:
        """Return the weights `[..., D]` of `tokens`, which must be candidates."""
        return F.embedding(self._classes(tokens), self.weight)

    def predict(self, states: Tensor, labels: Tensor, *, smoothing: float) -> Prediction:
        """Compute the cross-entropy of `states` `[N, D]` for `labels` `[N]`."""
        found = predict(
            states,
            self.weight,
            self._classes(labels),
            smoothing=smoothing,
            log_counts=self.log_counts,
        )
        best = self._tokens(found.best)
        return found._replace(best=best, sampled=best)

    def likeliest_words(self, states: Tensor) -> Tensor:
        """Return the best token `[N]` for `states` `[N, D]`, other than padding or a boundary."""
        return self._tokens(likeliest(states, self.weight[UNK:]) + UNK)

    def _classes(self, tokens: Tensor) -> Tensor:
        if self.tokens is None:
            return tokens
        return torch.searchsorted(self.tokens, tokens.contiguous())

    def _tokens(self, classes: Tensor) -> Tensor:
        return classes if self.tokens is None else self.tokens[classes]
