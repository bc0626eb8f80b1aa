"""Computes CTC alignments between the positions of a lattice and a target.

Both functions take:
    scores: `[B, T, U + 1]`, for each position the blank's score and then each target token's.
        They need not be normalised, since a position's normaliser is the same on every path.
    targets: `[B, U]` int64, right-padded. Only equality between neighbours matters.
    lengths, target_lengths: `[B]` int64, each row's positions and tokens.

A target with more tokens and repeats than there are positions has no alignment.
"""

import torch
from torch import Tensor

from fairseq_levt.ops.library import load_kernels

_ARGUMENTS = "(Tensor scores, Tensor targets, Tensor lengths, Tensor target_lengths)"
torch.library.define("fairseq_levt::ctc_best_path", f"{_ARGUMENTS} -> Tensor")
torch.library.define("fairseq_levt::ctc_occupancy", f"{_ARGUMENTS} -> (Tensor, Tensor)")


def best_path(scores: Tensor, targets: Tensor, lengths: Tensor, target_lengths: Tensor) -> Tensor:
    """Return the Viterbi path `[B, T]` as columns of `scores`; -1 for padding or no path."""
    arguments = _checked(scores, targets, lengths, target_lengths)
    return torch.ops.fairseq_levt.ctc_best_path.default(*arguments)


def posteriors(
    scores: Tensor, targets: Tensor, lengths: Tensor, target_lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Run the forward-backward algorithm. Both results are 0 and -inf if there is no path.

    Returns the posteriors `[B, T, U + 1]`, and the log of the sum over all paths `[B]`.
    """
    arguments = _checked(scores, targets, lengths, target_lengths)
    states, totals = torch.ops.fairseq_levt.ctc_occupancy.default(*arguments)
    return torch.cat([states[..., ::2].sum(2, keepdim=True), states[..., 1::2]], 2), totals


def _checked(
    scores: Tensor, targets: Tensor, lengths: Tensor, target_lengths: Tensor
) -> list[Tensor]:
    rows, _, columns = scores.shape
    has_a_length_for_each_row = lengths.shape == target_lengths.shape == (rows,)
    if targets.shape != (rows, columns - 1) or not has_a_length_for_each_row:
        raise ValueError(f"The targets or lengths do not fit scores of shape {list(scores.shape)}.")
    load_kernels(scores.device.type)
    integers = (part.to(scores.device, torch.int64) for part in (targets, lengths, target_lengths))
    return [part.contiguous() for part in (scores.detach().float(), *integers)]
