"""Turns tokens into a stack's input."""

import torch
from torch import Tensor, nn

from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.layers.dropout import Dropout
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.native_weights import position_tables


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
        from_start, from_end = map(torch.tensor, position_tables(config, config.max_positions))
        if config.learned_positions:
            self.from_start = nn.Parameter(from_start)
        else:
            self.register_buffer("from_start", from_start, persistent=False)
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
