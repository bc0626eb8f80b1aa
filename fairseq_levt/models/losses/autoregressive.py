"""An autoregressive model as its objectives see it.

Outputs here are fairseq's: `[B, T]` tokens, `</s>`, then padding.
"""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.text.symbols import EOS, PAD


class IncrementalDecoder(Protocol):
    """Writes one token at a time, without gradients or dropout."""

    def next(self, inputs: Tensor) -> Tensor:
        """`[B, V]` log-probabilities after `inputs` `[B, t]`, which grow by one at each call."""

    def reorder(self, rows: Tensor) -> None:
        """Each row goes on from that of `rows` `[B]`, which has the same source."""


class Autoregressive(Protocol):
    """Bound to a batch of sources."""

    def select(self, rows: Tensor) -> "Autoregressive": ...

    def scores(self, inputs: Tensor) -> Tensor:
        """`[B, T, V]` float32 log-probabilities, with gradients, for `shifted` outputs."""

    def incremental_decoder(self) -> IncrementalDecoder: ...

    def candidates(self, lengths: Tensor, beam: int) -> Tensor:
        """`[B * beam, T]`: a beam search's outputs of exactly `lengths` `[B]`, `</s>` included."""


def shifted(outputs: Tensor) -> Tensor:
    """What a decoder reads to predict `outputs`. fairseq's start from `</s>`."""
    return F.pad(outputs[:, :-1], (1, 0), value=EOS).masked_fill(outputs == PAD, PAD)


def picked(scores: Tensor, outputs: Tensor) -> Tensor:
    """`[B, T]`: each token's entry of `scores` `[B, T, V]`; 0 for padding."""
    return scores.gather(2, outputs[..., None])[..., 0].masked_fill(outputs == PAD, 0)


def cross_entropy(scores: Tensor, outputs: Tensor, smoothing: float) -> Tensor:
    """`[B, T]`, smoothed as fairseq's criterion does: over every word but the label."""
    at_label = picked(scores, outputs)
    if not smoothing:
        return -at_label
    others = (scores.sum(2).masked_fill(outputs == PAD, 0) - at_label) / (scores.size(2) - 1)
    return -torch.lerp(at_label, others, smoothing)
