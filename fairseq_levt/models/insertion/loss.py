"""The Insertion Transformer's loss, for one insertion step from a subsequence of the target."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply, expert, noise
from fairseq_levt.models.insertion.network import InsertionNetwork
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.text.symbols import EOS, PAD

ORDERS = ("tree", "uniform", "left_to_right")
SUBSETS = ("random", "grown")


class InsertionLabels(NamedTuple):
    """The insertions to learn. The weights add up to the number of sentences."""

    slots: Tensor  # [M] counted over all gaps of the batch, in order
    words: Tensor  # [M]
    weights: Tensor  # [M]


@dataclass(frozen=True, kw_only=True)
class InsertionObjective:
    order: str
    temperature: float = 1.0
    label_smoothing: float = 0.0
    draws: int = 1
    subsets: str = "random"
    equal_slots: bool = False  # weigh all slots equally, instead of all sentences

    def __call__(
        self, network: InsertionNetwork, encoded: EncoderOutput, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss with and without label smoothing, summed over `targets` `[B, T]`."""
        rows = apply.copies(targets, self.draws)
        targets = targets[rows]
        survivors = self.grown(targets) if self.subsets == "grown" else self.survivors(targets)
        canvas, labels = self.labels(targets, survivors, slots_end=network.config.slots_end)
        states = network.read(canvas, encoded.select(rows))
        nll, spread = (
            -(labels.weights * scores).sum() / self.draws
            for scores in states.of_insertions(labels.slots, labels.words)
        )
        return torch.lerp(nll, spread, self.label_smoothing), nll.detach()

    def grown(self, targets: Tensor) -> Tensor:
        """Return a mask `[B, T]` of the target words after some steps of parallel insertion.

        Each slot draws its word by weight. The draws of one sentence cover the depths evenly.
        """
        words, places = apply.is_word(targets), apply.positions(targets)
        strata = torch.arange(len(targets), device=targets.device) % self.draws
        progress = (strata + torch.rand(len(targets), device=targets.device)) / self.draws
        # A random tree is about one level deeper than a balanced tree.
        depths = (progress * ((words.sum(1) + 1).log2() + 2)).long()
        survivors = ~words
        for depth in range(int(depths.max())):
            left = (places * survivors).cummax(1).values
            right = places.where(survivors, places.size(1)).flip(1).cummin(1).values.flip(1)
            weights = self._weights(places - left - 1, right - left - 1) * ~survivors
            race = weights / torch.empty_like(weights).exponential_()
            winners = torch.zeros_like(race).scatter_reduce(1, left, race, "amax").gather(1, left)
            survivors = survivors | ((race == winners) & (depth < depths)[:, None])
        return survivors & (targets != PAD)

    def survivors(self, targets: Tensor) -> Tensor:
        """Return a mask `[B, T]` of the boundaries and k words, with k drawn uniformly."""
        dropped = noise.random_words(targets)
        if self.order == "left_to_right":
            first = apply.lengths(targets) - 1 - dropped.sum(1)
            dropped = apply.is_word(targets) & (apply.positions(targets) >= first[:, None])
        return ~dropped & (targets != PAD)

    def labels(
        self, targets: Tensor, survivors: Tensor, *, slots_end: bool
    ) -> tuple[Tensor, InsertionLabels]:
        """Return the sentences `[B, L]` that `survivors` `[B, T]` keeps, and their labels."""
        canvas, kept = expert.subsequence(targets, survivors)
        gaps, sizes = apply.is_gap(canvas), expert.expert_counts(kept)
        numbers = gaps.flatten().cumsum(0).view_as(gaps) - 1
        ended = gaps & (sizes == 0)
        if not slots_end:
            ended &= sizes.sum(1, keepdim=True) == 0
        trained = (ended | (sizes > 0)).sum(1).float()
        share = 1 / (trained.mean().expand_as(trained) if self.equal_slots else trained)

        rows, places = (apply.is_word(targets) & ~survivors).nonzero().T
        gap = survivors.cumsum(1)[rows, places] - 1
        slots = numbers[rows, gap]
        weights = self._weights(places - kept[rows, gap] - 1, sizes[rows, gap])
        totals = weights.new_zeros(gaps.numel()).index_add(0, slots, weights)
        end_slots = numbers[ended]
        return canvas, InsertionLabels(
            torch.cat([slots, end_slots]),
            torch.cat([targets[rows, places], torch.full_like(end_slots, EOS)]),
            torch.cat([weights / totals[slots] * share[rows], share[ended.nonzero()[:, 0]]]),
        )

    def _weights(self, offsets: Tensor, sizes: Tensor) -> Tensor:
        """Return unnormalised weights for the missing words at `offsets` in spans of `sizes`."""
        if self.order == "left_to_right":
            return (offsets == 0).float()
        if self.order == "uniform":
            return torch.ones_like(offsets).float()
        # The middle words get distance 0, so that their weight cannot underflow.
        distances = (2 * offsets - (sizes - 1)).abs() // 2
        return (-distances / self.temperature).exp()
