"""The expert's labels, all read off the oracle's alignment."""

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.ops import align
from fairseq_levt.text.symbols import PAD


def expert_survivors(tokens: Tensor, targets: Tensor) -> Tensor:
    """`[B, T]`: the target positions that `tokens` `[B, L]` holds after the expert's deletions."""
    kept = align(tokens, targets, PAD)
    # Deleted tokens land on position 0, which <s> holds anyway.
    return torch.zeros_like(targets, dtype=torch.bool).scatter(1, kept.clamp(min=0), True)


def subsequence(targets: Tensor, survivors: Tensor) -> tuple[Tensor, Tensor]:
    """The sentences `[B, L]` that `survivors` `[B, T]` leave of the targets, and their alignment.

    Waits for the device.
    """
    tokens, move = apply.delete(targets, ~survivors)
    tokens = apply.trim(tokens)
    return tokens, move(apply.positions(targets).expand_as(targets), -1)[:, : tokens.size(1)]


def expert_counts(kept: Tensor) -> Tensor:
    """`[B, L - 1]`: the placeholders for each gap, from an alignment `[B, L]`.

    Beside a token that must go there are none: its replacement waits for the deletion.
    """
    left, right = kept[:, :-1], kept[:, 1:]
    return (right - left - 1) * ((left >= 0) & (right >= 0))


def edit_distances(tokens: Tensor, targets: Tensor) -> Tensor:
    """`[B]`: the fewest insertions and deletions that turn each sentence into its target."""
    common = align(tokens, targets, PAD).ge(0).sum(1)
    return apply.lengths(tokens) + apply.lengths(targets) - 2 * common
