"""The interface through which losses use an autoregressive model.

Outputs are in fairseq's form, `[B, T]`: the tokens, `</s>`, then padding.
"""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.text.symbols import EOS, PAD


class IncrementalDecoder(Protocol):
    """Writes one token at a time, without gradients or dropout."""

    def next(self, inputs: Tensor) -> Tensor:
        """Return next-token log-probabilities `[B, V]`. `inputs` `[B, t]` grow by one a call."""

    def reorder(self, rows: Tensor) -> None:
        """Continue each row from the row that `rows` `[B]` names, which has the same source."""


class Autoregressive(Protocol):
    """An autoregressive model together with a batch of sources."""

    def select(self, rows: Tensor) -> "Autoregressive": ...

    def scores(self, inputs: Tensor) -> Tensor:
        """Return float32 log-probabilities `[B, T, V]` for `shifted` outputs, with gradients."""

    def incremental_decoder(self) -> IncrementalDecoder: ...

    def candidates(self, lengths: Tensor, beam: int) -> Tensor:
        """Return beam search outputs `[B * beam, T]` of exactly `lengths` `[B]`, with `</s>`."""


def shifted(outputs: Tensor) -> Tensor:
    """Shift `outputs` right to make the decoder's input, which starts with `</s>` in fairseq."""
    return F.pad(outputs[:, :-1], (1, 0), value=EOS).masked_fill(outputs == PAD, PAD)


def picked(scores: Tensor, outputs: Tensor) -> Tensor:
    """Return each token's score `[B, T]` from `scores` `[B, T, V]`, with 0 for padding."""
    return scores.gather(2, outputs[..., None])[..., 0].masked_fill(outputs == PAD, 0)


def cross_entropy(scores: Tensor, outputs: Tensor, smoothing: float) -> Tensor:
    """Return each token's cross-entropy `[B, T]`, with label smoothing as in fairseq."""
    at_label = picked(scores, outputs)
    if not smoothing:
        return -at_label
    others = (scores.sum(2).masked_fill(outputs == PAD, 0) - at_label) / (scores.size(2) - 1)
    return -torch.lerp(at_label, others, smoothing)
