"""The roll-in of the model without a first pass: it chooses the sentences to learn on.

The insertion policies always learn on a subsequence of the target. That is held as a mask `[B, T]`
of the target tokens that are kept.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply, noise
from fairseq_levt.text.symbols import PAD


@dataclass(frozen=True, kw_only=True)
class RollIn:
    """The mixture of roll-ins. The first four fields are probabilities for each sentence."""

    alpha: float  # deletion learns on the initial sentence, if that has words
    beta: float  # insertion learns on the initial sentence after the expert's deletions
    draft_dropout: float  # the initial sentence is empty although there is a draft
    own_output: float  # insertion learns on the model's own guess after the expert's deletions
    glancing: float  # how many target tokens are revealed for each wrong guess
    paper: bool  # use neither of the last two, and let deletion learn on sampled tokens

    def initial(self, targets: Tensor, drafts: Tensor | None) -> Tensor:
        """Return the sentences `[B, L]` that editing starts from: drafts, or empty sentences."""
        empty = apply.empty_sentences(targets)
        if drafts is None:
            return empty
        return apply.choose(noise.coin(targets, self.draft_dropout), empty, drafts)

    def for_insertion(self, in_initial: Tensor, targets: Tensor) -> Tensor:
        """Choose the target tokens `[B, T]` that insertion starts from.

        Each row gets either those that the initial sentence has, `in_initial` `[B, T]`, or a
        random subset.
        """
        on_initial = noise.coin(targets, self.beta)[:, None]
        return torch.where(on_initial, in_initial, ~noise.random_words(targets))

    def after_guess(
        self, kept: Tensor, guess: Tensor, in_guess: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the target tokens `[B, T]` that the placeholder policy and the token policy see.

        `guess` `[B, T]` is the target with the model's tokens wherever `kept` `[B, T]` is false.
        `in_guess` `[B, T]` marks the target tokens that remain of it after the expert's deletions.
        """
        on_guess = noise.coin(targets, self.own_output)[:, None]
        kept = torch.where(on_guess, in_guess, kept)
        # Glancing (Qian et al., 2021): the worse the guess, the more of the target is revealed.
        counts = ((guess != targets).sum(1) * self.glancing).long()
        revealed = noise.random_words(targets.masked_fill(kept, PAD), counts)
        return kept, kept | (revealed & ~on_guess)

    def on_initial(self, initial: Tensor) -> Tensor:
        """Choose the rows `[B]` in which deletion learns on the `initial` sentence `[B, L]`."""
        return noise.coin(initial, self.alpha) & (apply.lengths(initial) > 2)
