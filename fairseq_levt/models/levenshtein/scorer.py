"""The scorer: a small causal decoder on the model's encoder, which rates whole sentences.

It shares the model's embeddings and token head. On an empty source it is a language model.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from fairseq_levt.models.layers.embedding import Positions
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.layers.transformer import Layer, SelfView, SourceView, final_norm, linear
from fairseq_levt.models.levenshtein.config import LevenshteinConfig


class Scorer(nn.Module):
    def __init__(self, config: LevenshteinConfig) -> None:
        super().__init__()
        stack = config.scorer
        self.positions = Positions(stack)
        self.layers = nn.ModuleList(Layer(stack, config.encoder.width) for _ in range(stack.layers))
        self.norm = final_norm(stack)
        # The token head was trained for other states, and may be frozen.
        self.output = linear(stack.width, stack.width)
        nn.init.eye_(self.output.weight)

    def keys_values(self, states: Tensor, layout: Layout) -> list[Tensor]:
        """Project the encoder's packed `states` `[M, D]` to each layer's `[B, S, 2 * D]`."""
        return [layout.unpack(cast(Layer, layer).source_kv(states)) for layer in self.layers]

    def forward(
        self,
        vectors: Tensor,
        layout: Layout,
        sees: Tensor,
        keys_values: Sequence[Tensor],
        source_mask: Tensor,
    ) -> Tensor:
        """Return the states `[N, D]` from which the token head predicts each next token.

        Args:
            vectors: `[N, D]` the packed embeddings of `[B, L]` tokens. Each row starts with `<s>`.
            layout: of those tokens.
            sees: `[B, L, L]` whether a token comes after another in its sentence, or is that one.
                A row may thus hold a tree of sentences that share their prefixes.
            keys_values: of each row's source.
            source_mask: `[B, 1, 1, S]` hides the sources' padding.
        """
        places = self.positions.from_start[layout.pack(sees.sum(2) - 1)]
        x = self.positions.dropout(torch.add(places, vectors, alpha=self.positions.scale))
        view = SelfView(
            layout, None, x.new_zeros(sees.shape).masked_fill(~sees, -torch.inf)[:, None]
        )
        for layer, own in zip(self.layers, keys_values, strict=True):
            x = layer(x, view, SourceView(own, source_mask, None))
        return self.output(self.norm(x))
