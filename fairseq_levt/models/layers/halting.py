"""The policy that says, after each pass over a sentence, whether to stop."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class PassStates(NamedTuple):
    states: Tensor  # [B, L, D]
    present: Tensor  # [B, L]
    confidence: Tensor  # [B] the mean log-probability of the pass's tokens


class Halting(nn.Module):
    """A GRU that reads an attention-pooled summary of each pass, and predicts when to stop."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.Linear(width, 1, bias=False)
        self.cell = nn.GRUCell(width + 1, width)
        self.head = nn.Linear(width, 1)

    def forward(self, pass_states: PassStates, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the log-odds of halting `[B]`, and the hidden state `[B, D]` for the next pass."""
        states, present, confidence = pass_states
        weights = self.attention(states).masked_fill(~present[..., None], -torch.inf).softmax(1)
        summary = (weights * states).sum(1)
        hidden = self.cell(torch.cat([summary, confidence[:, None].to(summary.dtype)], 1), hidden)
        return self.head(hidden)[:, 0].float(), hidden
