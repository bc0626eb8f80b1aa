"""The source encoder, and what decoders keep of its output."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.layers.embedding import Positions, token_table
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.layers.transformer import Layer, SelfView, final_norm
from fairseq_levt.text.caching import cached
from fairseq_levt.text.symbols import FACTOR_SHIFT, FACTORS, PAD, TOKEN_BITS


@dataclass(frozen=True)
class EncoderOutput:
    """The source's keys and values for every decoder layer, computed once a sentence."""

    keys_values: tuple[Tensor, ...]  # each [B, S, 2 * D]
    mask: Tensor  # [B, 1, 1, S]
    packed: tuple[Tensor, Layout] | None = None  # the encoder's states; `select` drops them

    @property
    def states(self) -> Tensor:
        """The encoder's states `[B, S, D]`, with zeros at padding."""
        assert self.packed, "Only the output for a whole batch keeps the encoder's states."
        states, layout = self.packed
        return layout.unpack(states)

    @cached
    def spans(self) -> Tensor:
        """Return `[B, 2]` with each source's first row in the flat keys, and its length."""
        lengths = (self.mask == 0).flatten(1).sum(1)
        firsts = torch.arange(len(lengths), device=lengths.device) * self.mask.size(3)
        return torch.stack([firsts, lengths], 1)

    def select(self, rows: Tensor) -> "EncoderOutput":
        return EncoderOutput(
            tuple(layer.index_select(0, rows) for layer in self.keys_values),
            self.mask.index_select(0, rows),
        )


class Encoder(nn.Module):
    def __init__(self, config: StackConfig, embedding: nn.Embedding, *, has_factors: bool) -> None:
        super().__init__()
        self.config = config
        self.embedding = embedding
        self.positions = Positions(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.norm = final_norm(config)
        # The embeddings of source factors, under the name that stored models use.
        self.roles = token_table(FACTORS, config.width) if has_factors else None

    def embed(self, tokens: Tensor) -> Tensor:
        """Embed `tokens` `[N]` as `[N, D]`, adding the embeddings of their source factors."""
        if self.roles is None:
            return self.embedding(tokens)
        factors = tokens >> FACTOR_SHIFT
        return self.embedding(tokens & TOKEN_BITS) + self.roles(factors) * (factors > 0)[:, None]

    def forward(self, sources: Tensor, *, static: bool = False) -> tuple[Tensor, Layout]:
        """Encode right-padded `sources` `[B, S]`. Return packed states `[N, D]` and the layout."""
        layout = Layout.of(sources != PAD, static=static)
        x = self.positions(self.embed(layout.pack(sources)), layout)
        view = SelfView.of(x, layout, self.config)
        for layer in self.layers:
            x = layer(x, view)
        return self.norm(x), layout
