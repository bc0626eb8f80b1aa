"""The softmax over a head's classes, as the losses use it.

`ModuleSoftmax` calls the head, and defines the right result. A head that is only a matrix gets
`SampledSoftmax`, which never holds all logits, and can leave out most of the vocabulary.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.models.layers.heads import linear_weight
from fairseq_levt.models.losses.cross_entropy import Prediction, draw, likeliest, predict
from fairseq_levt.text.symbols import UNK


@dataclass(frozen=True)
class ModuleSoftmax:
    """The softmax over the logits that any module returns."""

    head: nn.Module

    def sampled(self, required: Tensor, samples: int) -> "ModuleSoftmax":
        """Return the whole softmax, since a module cannot compute only some of its logits."""
        return self

    def predict(
        self, states: Tensor, labels: Tensor, *, smoothing: float = 0.0, sample: bool = False
    ) -> Prediction:
        """Compute the cross-entropy of `states` `[N, D]` for `labels` `[N]`."""
        logits = self.head(states).float()
        loss = F.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
        scores, best = logits.detach().log_softmax(1), logits.argmax(1)
        nll = F.nll_loss(scores, labels, reduction="sum")
        return Prediction(loss, nll, best, draw(scores.exp()) if sample else best)

    def logits_of(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Return the logits `[B, T, U]` that `states` `[B, T, D]` give to `tokens` `[B, U]`."""
        return self.head(states).gather(2, tokens[:, None].expand(-1, states.size(1), -1))

    def likeliest(self, states: Tensor, first: int = 0) -> Tensor:
        """Return the best token `[N]` for `states` `[N, D]`, from the token `first` on."""
        return self.head(states)[:, first:].argmax(1) + first

    def margins(self, states: Tensor, special: int, tokens: Tensor) -> Tensor:
        """Return by how much `[N]` the logit of a `special` symbol exceeds that of `tokens`."""
        logits = self.head(states)
        return logits[:, special] - logits.gather(1, tokens[:, None])[:, 0]


@dataclass(frozen=True)
class SampledSoftmax:
    """The same for a matrix, over all its classes or a sample of them (Jean et al., 2015).

    Its methods take and return tokens of the whole vocabulary in both cases.
    """

    weight: Tensor  # [C, D]
    tokens: Tensor | None = None  # [C], ascending; None for the whole vocabulary
    log_counts: Tensor | None = None  # [C] the logarithm of how many tokens each class stands for

    def sampled(self, required: Tensor, samples: int) -> "SampledSoftmax":
        """Keep the special symbols, the `required` tokens, and `samples` random others.

        Each random token stands for several that were left out, so the softmax's denominator is
        right on average. With no `samples`, all tokens are kept.
        """
        if not samples:
            return self
        weight = self.weight
        chosen = torch.zeros(len(weight), dtype=torch.bool, device=weight.device)
        chosen[: UNK + 1] = True
        chosen[required] = True
        others = (~chosen).nonzero()[:, 0]
        if len(others) <= samples:
            return self
        drawn = others[torch.randperm(len(others), device=weight.device)[:samples]]
        log_counts = torch.zeros_like(chosen, dtype=torch.float32)
        chosen[drawn], log_counts[drawn] = True, math.log(len(others) / samples)
        tokens = chosen.nonzero()[:, 0]
        return SampledSoftmax(F.embedding(tokens, weight), tokens, log_counts[tokens])

    def predict(
        self, states: Tensor, labels: Tensor, *, smoothing: float = 0.0, sample: bool = False
    ) -> Prediction:
        found = predict(
            states,
            self.weight,
            self._classes(labels),
            smoothing=smoothing,
            sample=sample,
            log_counts=self.log_counts,
        )
        return found._replace(best=self._tokens(found.best), sampled=self._tokens(found.sampled))

    def logits_of(self, states: Tensor, tokens: Tensor) -> Tensor:
        return states @ self._vectors(tokens).mT

    def likeliest(self, states: Tensor, first: int = 0) -> Tensor:
        return self._tokens(likeliest(states, self.weight, first))

    def margins(self, states: Tensor, special: int, tokens: Tensor) -> Tensor:
        return (states * (self.weight[special] - self._vectors(tokens))).sum(1)

    def _vectors(self, tokens: Tensor) -> Tensor:
        return F.embedding(self._classes(tokens), self.weight)

    def _classes(self, tokens: Tensor) -> Tensor:
        if self.tokens is None:
            return tokens
        return torch.searchsorted(self.tokens, tokens.contiguous())

    def _tokens(self, classes: Tensor) -> Tensor:
        return classes if self.tokens is None else self.tokens[classes]


Softmax = ModuleSoftmax | SampledSoftmax


def softmax_of(head: nn.Module) -> Softmax:
    """Return the softmax over all classes of `head`, in the fastest form that it allows."""
    weight = linear_weight(head)
    return ModuleSoftmax(head) if weight is None else SampledSoftmax(weight)
