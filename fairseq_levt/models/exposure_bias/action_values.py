"""Estimates the value of sampled tokens: with a metric, a critic or a discriminator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.losses.rewards import Reward

# Maps a context [B, S] and outputs [B, T] to a score [B, T] for each prefix of the outputs.
PrefixScorer = Callable[[Tensor, Tensor], Tensor]
# Scales a discriminator's probability to the range of the other rewards.
_PROBABILITY_SCALE = 10.0


class Samples(NamedTuple):
    sources: Tensor  # [N, S]
    targets: Tensor  # [N, R]
    outputs: Tensor  # [N, T]
    drawn: Tensor  # [N, T] the tokens that were sampled
    rewards: Tensor  # [N]


class Values(NamedTuple):
    q: Tensor  # [N, T], or [N, 1] for one value a sentence
    own_loss: Tensor  # the critic's or discriminator's loss, summed over samples


ValueEstimator = Callable[[Samples], Values]


def by_metric(samples: Samples) -> Values:
    """Give every token of a sample the reward of the whole sentence."""
    return Values(samples.rewards[:, None], samples.rewards.new_zeros(()))


@dataclass(frozen=True)
class ByCritic:
    """Values tokens with a critic, which sees the reference and predicts the future reward."""

    scorer: PrefixScorer
    reward: Reward

    def __call__(self, samples: Samples) -> Values:
        q = self.scorer(samples.targets, samples.outputs) * samples.drawn
        return Values(
            q.detach(), F.mse_loss(q[samples.drawn], self.gains(samples), reduction="sum")
        )

    def gains(self, samples: Samples) -> Tensor:
        """Return for each sampled token the final reward minus the reward of its prefix."""
        rows, places = samples.drawn.nonzero().T
        if not len(rows):
            return samples.rewards[rows]
        sentences = apply.from_fairseq(samples.outputs)[rows]
        before, _ = apply.delete(sentences, apply.positions(sentences) > places[:, None])
        return samples.rewards[rows] - self.reward(
            before, apply.from_fairseq(samples.targets)[rows]
        )


@dataclass(frozen=True)
class ByDiscriminator:
    """Values samples with a discriminator, which learns to tell them from references."""

    scorer: PrefixScorer

    def __call__(self, samples: Samples) -> Values:
        both = apply.stack([samples.outputs, samples.targets])
        odds = self.scorer(samples.sources.repeat(2, 1), both)
        fake, real = odds.gather(1, apply.lengths(both)[:, None] - 1)[:, 0].chunk(2)
        loss = (F.softplus(fake) + F.softplus(-real)) @ samples.drawn.any(1).float()
        return Values(torch.sigmoid(fake.detach())[:, None] * _PROBABILITY_SCALE, loss)
