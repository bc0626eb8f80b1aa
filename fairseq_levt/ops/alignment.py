"""The edit oracle, which aligns hypotheses with their targets."""

import torch
from torch import Tensor

from fairseq_levt.errors import LevtError
from fairseq_levt.ops.library import load_kernels

MAX_WIDTH = 16384

torch.library.define(
    "fairseq_levt::align", "(Tensor hypotheses, Tensor targets, int pad_index) -> Tensor"
)


@torch.library.register_fake("fairseq_levt::align")
def _align_fake(hypotheses: Tensor, targets: Tensor, pad_index: int) -> Tensor:
    return hypotheses.new_empty(hypotheses.shape)


def align(hypotheses: Tensor, targets: Tensor, pad_index: int) -> Tensor:
    """Align each hypothesis with its target along a longest common subsequence.

    Ties go to the left: reading the hypothesis from its start, a token is kept whenever a longest
    subsequence still allows it, and takes the earliest target position that it can.

    Args:
        hypotheses: `[B, S]` int64, right-padded.
        targets: `[B, T]` int64, right-padded, on the same device.
        pad_index: the padding token, which matches nothing.

    Returns:
        `[B, S]` int64: the target position that each token keeps, or -1.
    """
    for name, tokens in (("hypotheses", hypotheses), ("targets", targets)):
        if tokens.dtype != torch.int64 or tokens.dim() != 2:
            raise LevtError(
                f"align: {name} must be int64 of shape [batch, length], "
                f"not {tokens.dtype} of shape {list(tokens.shape)}."
            )
        if tokens.size(1) > MAX_WIDTH:
            raise LevtError(f"align: {name} are {tokens.size(1)} wide; the limit is {MAX_WIDTH}.")
    if hypotheses.size(0) != targets.size(0):
        raise LevtError(
            f"align: {hypotheses.size(0)} hypotheses but {targets.size(0)} targets; give pairs."
        )
    if hypotheses.device != targets.device:
        raise LevtError(
            f"align: hypotheses are on {hypotheses.device} but targets on {targets.device}; "
            "move them to one device."
        )
    load_kernels(hypotheses.device.type)
    return torch.ops.fairseq_levt.align.default(hypotheses, targets, pad_index)
