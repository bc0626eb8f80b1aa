"""Likelihood on a prefix of the reference, and the policy gradient on samples that continue it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.exposure_bias.action_values import Samples, ValueEstimator
from fairseq_levt.models.exposure_bias.roll_in import continue_prefix, policy
from fairseq_levt.models.losses.autoregressive import Autoregressive, cross_entropy, picked, shifted
from fairseq_levt.models.losses.policy_gradient import policy_gradient_loss
from fairseq_levt.models.losses.rewards import Reward


@dataclass(frozen=True, kw_only=True)
class SequenceObjective:
    reward: Reward
    value: ValueEstimator
    samples: int
    temperature: float
    label_smoothing: float
    rest_weight: float  # the weight of the reference's cross-entropy after the prefix

    def __call__(
        self, model: Autoregressive, sources: Tensor, targets: Tensor, share: float, limits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and the mean reward, each summed over sentences.

        The prefix is a `share` of each target, and a sample has at most `limits` `[B]` words.
        """
        kept, rows = (apply.lengths(targets) * share).long(), apply.copies(targets, self.samples)
        outputs, drawn = continue_prefix(
            model.select(rows), targets[rows], kept[rows], limits[rows], self.temperature
        )
        rewards = self.reward(apply.from_fairseq(outputs), apply.from_fairseq(targets)[rows])
        values = self.value(Samples(sources[rows], targets[rows], outputs, drawn, rewards))

        both = apply.stack([targets, outputs])
        scores = model.select(torch.cat([apply.copies(targets, 1), rows])).scores(shifted(both))
        references, own = scores.split([len(targets), len(outputs)])
        likelihood = cross_entropy(references, both[: len(targets)], self.label_smoothing)
        in_prefix = apply.positions(likelihood) < kept[:, None]
        likelihood = (likelihood * torch.where(in_prefix, 1, self.rest_weight)).sum()

        actions = policy(own[apply.widen(drawn, both.size(1), 0)], self.temperature)
        chances = picked(actions[None], outputs[drawn][None])
        chances = chances.new_zeros(drawn.shape).masked_scatter(drawn, chances)
        shape = (len(targets), self.samples)
        gradient = policy_gradient_loss(chances.unflatten(0, shape), values.q.unflatten(0, shape))
        loss = likelihood + gradient + values.own_loss / self.samples
        return loss, rewards.sum() / self.samples
