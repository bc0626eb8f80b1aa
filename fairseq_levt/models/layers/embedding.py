"""Turns tokens into a stack's input."""

import math

import torch
from torch import Tensor, nn

from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.layers.dropout import Dropout
from fairseq_levt.models.layers.layout import Layout


def sinusoids(count: int, width: int) -> Tensor:
    """Return sinusoidal position embeddings `[count, width]`, counted from 2 as in fairseq."""
    half = width // 2
    rates = torch.exp(torch.arange(half) * (-math.log(10000) / (half - 1)))
    angles = torch.arange(2, count + 2)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)


def token_table(vocabulary: int, width: int) -> nn.Embedding:
    table = nn.Embedding(vocabulary, width)
    nn.init.normal_(table.weight, std=width**-0.5)
    return table


class Positions(nn.Module):
    """Scales token embeddings, and adds positions counted from the start and from the end.

    The position from the end tells each token how many tokens follow it.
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
        # Flipping puts the high frequencies in the channels where the other table hardly changes.
        # Centring keeps the low frequencies from adding a constant offset.
        from_end = (table - sinusoids(32, config.width).mean(0)).flip(1) * config.end_positions
        self.register_buffer("from_end", from_end, persistent=False)

    def forward(self, vectors: Tensor, layout: Layout) -> Tensor:
        """Scale packed embeddings `[N, D]`, add their positions, and apply dropout."""
        return self.dropout(torch.add(self.places(layout), vectors, alpha=self.scale))

    def places(self, layout: Layout) -> Tensor:
        """Return the position embeddings `[N, D]` of the packed tokens."""
        place = layout.present.cumsum(1)
        before, after = (place - 1).clamp(min=0), place[:, -1:] - place
        places = self.from_start.index_select(0, layout.pack(before))
        return places + self.from_end.index_select(0, layout.pack(after))
