"""The expert's labels, all read off the oracle's alignment."""

import torch
from torch import Tensor

from fairseq_levt.edits.apply import is_gap, is_word, lengths
from fairseq_levt.edits.symbols import PAD
from fairseq_levt.ops import align


def expert_deletions(tokens: Tensor, targets: Tensor) -> Tensor:
    """`[B, L]`: the words of `tokens` that the expert deletes on the way to `targets` `[B, T]`."""
    return (align(tokens, targets, PAD) < 0) & is_word(tokens)


def expert_survivors(tokens: Tensor, targets: Tensor) -> Tensor:
    """`[B, T]`: the target positions that `tokens` `[B, L]` holds after the expert's deletions."""
    kept = align(tokens, targets, PAD)
    # Deleted tokens land on position 0, which <s> holds anyway.
    return torch.zeros_like(targets, dtype=torch.bool).scatter(1, kept.clamp(min=0), True)


def expert_counts(tokens: Tensor, kept: Tensor) -> Tensor:
    """`[B, L - 1]`: the placeholders for each gap of a subsequence of the target.

    `kept` `[B, L]` is the target position of each token.
    """
    return (kept[:, 1:] - kept[:, :-1] - 1) * is_gap(tokens)


def edit_distances(tokens: Tensor, targets: Tensor) -> Tensor:
    """`[B]`: the fewest insertions and deletions that turn each sentence into its target."""
    common = align(tokens, targets, PAD).ge(0).sum(1)
    return lengths(tokens) + lengths(targets) - 2 * common
