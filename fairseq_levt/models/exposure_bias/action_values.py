"""How sampled tokens are weighed: by a metric, by a critic or by a discriminator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.losses.rewards import Reward

# Context [B, S] and outputs [B, T] to a number for each token, from the tokens up to it.
PrefixScorer = Callable[[Tensor, Tensor], Tensor]
# A discriminator's belief, from 0 to 1, gets the range of the other rewards.
_BELIEF_SCALE = 10.0


class Samples(NamedTuple):
    """A row for each sample."""

    sources: Tensor  # [N, S]
    targets: Tensor  # [N, R]
    outputs: Tensor  # [N, T]
    drawn: Tensor  # [N, T] the tokens that were sampled
    rewards: Tensor  # [N]


class Values(NamedTuple):
    q: Tensor  # [N, T], or [N, 1] for one value a sentence
    own_loss: Tensor  # what trains the scorer, summed over samples


ValueEstimator = Callable[[Samples], Values]


def by_metric(samples: Samples) -> Values:
    return Values(samples.rewards[:, None], samples.rewards.new_zeros(()))


@dataclass(frozen=True)
class ByCritic:
    """The critic sees the reference, and learns what the reward gains from each token on."""

    scorer: PrefixScorer
    reward: Reward

    def __call__(self, samples: Samples) -> Values:
        q = self.scorer(samples.targets, samples.outputs) * samples.drawn
        return Values(
            q.detach(), F.mse_loss(q[samples.drawn], self.gains(samples), reduction="sum")
        )

    def gains(self, samples: Samples) -> Tensor:
        """For each drawn token: the final reward, less that of the tokens before it."""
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
    """It sees the source, and learns to tell references from samples."""

    scorer: PrefixScorer

    def __call__(self, samples: Samples) -> Values:
        both = apply.stack([samples.outputs, samples.targets])
        odds = self.scorer(samples.sources.repeat(2, 1), both)
        fake, real = odds.gather(1, apply.lengths(both)[:, None] - 1)[:, 0].chunk(2)
        loss = (F.softplus(fake) + F.softplus(-real)) @ samples.drawn.any(1).float()
        return Values(torch.sigmoid(fake.detach())[:, None] * _BELIEF_SCALE, loss)
