"""Turns tokens into a stack's input."""

import math

import torch
from torch import Tensor, nn

from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.layers.dropout import Dropout
from fairseq_levt.models.layers.layout import Layout


def sinusoids(count: int, width: int) -> Tensor:
    """`[count, width]`: sines then cosines, counted from 2 as in fairseq's checkpoints."""
    half = width // 2
    rates = torch.exp(torch.arange(half) * (-math.log(10000) / (half - 1)))
    angles = torch.arange(2, count + 2)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)


def token_table(vocabulary: int, width: int) -> nn.Embedding:
    table = nn.Embedding(vocabulary, width)
    nn.init.normal_(table.weight, std=width**-0.5)
    return table


class Positions(nn.Module):
    """Scales token vectors and adds each one's place, counted from the start and from the end.

    The count from the end tells the length to the first token, and tells a placeholder how much
    room is left.
    """

    from_start: Tensor
    from_end: Tensor

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.scale = config.width**0.5 if config.scale_embedding else 1.0
        self.dropout = Dropout(config.dropout)
        table = sinusoids(config.max_positions, config.width)
        if config.learned_positions:
            self.from_start = nn.Parameter(table.clone())
        else:
            self.register_buffer("from_start", table, persistent=False)
        # Flipped, its fast waves use the channels where the other table barely moves; centred, its
        # slow waves add no offset.
        from_end = (table - sinusoids(32, config.width).mean(0)).flip(1) * config.end_positions
        self.register_buffer("from_end", from_end, persistent=False)

    def forward(self, vectors: Tensor, layout: Layout) -> Tensor:
        """`[N, D]` to `[N, D]`."""
        return self.dropout(torch.add(self.places(layout), vectors, alpha=self.scale))

    def places(self, layout: Layout) -> Tensor:
        """`[N, D]`: the position codes alone."""
        place = layout.present.cumsum(1)
        before, after = (place - 1).clamp(min=0), place[:, -1:] - place
        places = self.from_start.index_select(0, layout.pack(before))
        return places + self.from_end.index_select(0, layout.pack(after))
