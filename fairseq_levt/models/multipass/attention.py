"""Attention to the source and to the previous pass, whose states follow the source's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.models.layers.halting import PassStates


def append_pass(
    states: Tensor, padding: Tensor, previous: PassStates | None
) -> tuple[Tensor, Tensor]:
    """Put the `previous` pass after the source's `states` `[S, B, D]`, whose mask is `[B, S]`.

    Returns the states `[S + T, B, D]`, and the keys `[B, 2, S + T]` that each attention must skip.
    The first pass attends to one vector of zeros.
    """
    if previous is None:
        earlier, absent = torch.zeros_like(states[:1]), torch.zeros_like(padding[:, :1])
    else:
        earlier, absent = previous.states.transpose(0, 1).to(states.dtype), ~previous.present
    masks = [
        F.pad(padding, (0, absent.size(1)), value=True),
        F.pad(absent, (padding.size(1), 0), value=True),
    ]
    return torch.cat([states, earlier]), torch.stack(masks, 1)


class BothAttentions(nn.Module):
    """Adds up two of fairseq's attention modules, each with its mask from `append_pass`."""

    def __init__(self, to_source: nn.Module, to_previous: nn.Module) -> None:
        super().__init__()
        self.to_source, self.to_previous = to_source, to_previous

    def forward(self, key_padding_mask: Tensor, **arguments: Any) -> tuple[Tensor, None]:
        arguments |= {"need_weights": False, "need_head_weights": False}
        source, _ = self.to_source(key_padding_mask=key_padding_mask[:, 0], **arguments)
        previous, _ = self.to_previous(key_padding_mask=key_padding_mask[:, 1], **arguments)
        return source + previous, None
