"""Reward fine-tuning of the Levenshtein Transformer on whole sampled trajectories of edits."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.backbone import gap_states
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.losses.cross_entropy import draw
from fairseq_levt.models.losses.policy_gradient import policy_gradient_loss
from fairseq_levt.models.losses.rewards import Reward
from fairseq_levt.text.symbols import PLACEHOLDER, UNK


@dataclass(frozen=True, kw_only=True)
class TrajectoryObjective:
    """Computes a policy-gradient loss from several sampled trajectories for each sentence."""

    reward: Reward
    samples: int
    iterations: int
    temperature: float

    def __call__(
        self, network: LevenshteinNetwork, encoded: EncoderOutput, initial: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Edit `initial` `[B, L]` by sampling, and compare the results with `targets` `[B, T]`.

        Returns the loss and the mean reward, each summed over the sentences.
        """
        rows = apply.copies(targets, self.samples)
        # Limit the length, so that one large sampled count cannot exhaust the memory.
        longest = network.config.decoder.max_positions
        limits = (2 * apply.lengths(targets) + 8).clamp(max=longest)[rows] - 2
        outputs, log_probabilities = self.roll_out(
            network, encoded.select(rows), initial[rows], limits
        )
        rewards = self.reward(outputs, targets[rows]).view(-1, self.samples)
        loss = policy_gradient_loss(log_probabilities.view(-1, self.samples), rewards)
        return loss, rewards.mean(1).sum()

    def roll_out(
        self, network: LevenshteinNetwork, encoded: EncoderOutput, tokens: Tensor, limits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Sample edits of `tokens` `[B, L]`, keeping each sentence within `limits` `[B]` tokens.

        Returns the final sentences `[B, L']`, and the log-probability `[B]` of each trajectory.
        """
        total = torch.zeros(len(tokens), device=tokens.device)

        def act(logits: Tensor, mask: Tensor) -> Tensor:
            """Sample an action from `logits` `[N, C]` at each of the `N` positions of `mask`."""
            nonlocal total
            scores = (logits.float() / self.temperature).log_softmax(1)
            actions = draw(scores.detach().exp())
            chosen_scores = scores.gather(1, actions[:, None])[:, 0]
            total = total.index_add(0, mask.nonzero()[:, 0], chosen_scores)
            return torch.zeros_like(mask, dtype=torch.long).masked_scatter(mask, actions)

        for _ in range(self.iterations):
            words = apply.is_word(tokens)
            states = network.states(Head.DELETION, tokens, encoded)[words]
            tokens = apply.trim(
                apply.delete(tokens, act(network.deletion_head(states), words) == 1)[0]
            )

            gaps = apply.is_gap(tokens)
            states = gap_states(network.states(Head.PLACEHOLDER, tokens, encoded))[gaps]
            counts = act(network.placeholder_head(states), gaps)
            tokens, _ = apply.insert(tokens, apply.fit_counts(tokens, counts, limits))

            empty = tokens == PLACEHOLDER
            states = network.states(Head.TOKEN, tokens, encoded)[empty]
            # Boundaries and padding come before <unk>, and are not words.
            chosen = act(network.token_head(states)[:, UNK:], empty) + UNK
            tokens = torch.where(empty, chosen, tokens)
        return tokens, total
