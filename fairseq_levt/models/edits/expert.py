"""Computes the expert's deletions and insertions from the edit oracle's alignment."""

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.ops import align
from fairseq_levt.text.symbols import PAD


def kept_positions(alignment: Tensor, targets: Tensor) -> Tensor:
    """Mark the positions of `targets` `[B, T]` that the expert's `alignment` `[B, L]` keeps."""
    # Deleted tokens land on position 0, which <s> holds anyway.
    return torch.zeros_like(targets, dtype=torch.bool).scatter(1, alignment.clamp(min=0), True)


def subsequence(targets: Tensor, survivors: Tensor) -> tuple[Tensor, Tensor]:
    """Keep the target tokens that `survivors` `[B, T]` marks. This synchronises with the GPU.

    Returns the sentences `[B, L]`, and the target position of each of their tokens `[B, L]`.
    """
    tokens, move = apply.delete(targets, ~survivors)
    tokens = apply.trim(tokens)
    return tokens, move(apply.positions(targets).expand_as(targets), -1)[:, : tokens.size(1)]


def expert_counts(kept: Tensor) -> Tensor:
    """Return the number of placeholders `[B, L - 1]` for each gap, from an alignment `[B, L]`.

    A gap next to a token that must be deleted gets none, because the deletion comes first.
    """
    left, right = kept[:, :-1], kept[:, 1:]
    return (right - left - 1) * ((left >= 0) & (right >= 0))


def edit_distances(tokens: Tensor, targets: Tensor) -> Tensor:
    """Return each sentence's distance to its target `[B]`, in insertions and deletions."""
    common = align(tokens, targets, PAD).ge(0).sum(1)
    return apply.lengths(tokens) + apply.lengths(targets) - 2 * common
