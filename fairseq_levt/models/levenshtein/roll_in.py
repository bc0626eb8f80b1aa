"""Which states the policies learn on.

A state for insertion is a subsequence of the target, so it is held as a `[B, T]` mask of the
target's positions that survive.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply, expert, noise
from fairseq_levt.text.symbols import PAD


@dataclass(frozen=True, kw_only=True)
class RollIn:
    alpha: float  # deletion learns on the initial sentence, if that has words
    beta: float  # insertion learns on the initial sentence after the expert's deletions
    draft_dropout: float  # the initial sentence is empty although there is a draft
    own_output: float  # insertion learns on the model's own guess after the expert's deletions
    glancing: float  # placeholders revealed for each wrong guess
    paper: bool  # none of the last two, and deletion learns on sampled fills

    def initial(self, targets: Tensor, drafts: Tensor | None) -> Tensor:
        empty = apply.empty_sentences(targets)
        if drafts is None:
            return empty
        return apply.choose(noise.coin(targets, self.draft_dropout), empty, drafts)

    def survivors(self, initial: Tensor, targets: Tensor) -> Tensor:
        on_initial = noise.coin(targets, self.beta)[:, None]
        dropped = noise.random_words(targets)
        return torch.where(on_initial, expert.expert_survivors(initial, targets), ~dropped)

    def after_guess(
        self, survivors: Tensor, guess: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The survivors for the placeholder policy and for the token policy, once the model has
        made a `guess` `[B, T]` at the missing words."""
        own = noise.coin(targets, self.own_output)[:, None]
        survivors = torch.where(own, expert.expert_survivors(guess, targets), survivors)
        # The worse the guess, the more of the answer the token policy gets to see.
        hints = ((guess != targets).sum(1) * self.glancing).long()
        revealed = noise.random_words(targets.masked_fill(survivors, PAD), hints)
        return survivors, survivors | (revealed & ~own)

    def on_initial(self, initial: Tensor) -> Tensor:
        """`[B]`: the rows whose deletion policy learns on the initial sentence."""
        return noise.coin(initial, self.alpha) & (apply.lengths(initial) > 2)
