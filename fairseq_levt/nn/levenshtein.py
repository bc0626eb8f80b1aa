"""The Levenshtein Transformer's network: an encoder, decoders and three policy heads."""

import enum
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.edits.apply import from_fairseq
from fairseq_levt.edits.symbols import PAD, PLACEHOLDER
from fairseq_levt.nn.config import LevenshteinConfig, decoder_depths
from fairseq_levt.nn.embedding import Positions, token_table
from fairseq_levt.nn.encoder import Encoder, Memory
from fairseq_levt.nn.layers import Layer, SourceView, final_norm, self_attention_mask
from fairseq_levt.nn.layout import Layout

MAX_INSERTIONS = 255  # in one gap, in one iteration


class Head(enum.IntEnum):
    DELETION = 0
    PLACEHOLDER = 1
    TOKEN = 2


class LevenshteinNetwork(nn.Module):
    def __init__(self, config: LevenshteinConfig) -> None:
        super().__init__()
        self.config = config
        width = config.decoder.width
        self.embedding = token_table(config.target_vocabulary, width)
        self.encoder = Encoder(
            config.encoder,
            self.embedding
            if config.share_source_embedding
            else token_table(config.source_vocabulary, config.encoder.width),
        )
        self.placeholder = nn.Parameter(torch.randn(width) * width**-0.5)
        # Marks a token that equals its left neighbour: the commonest fault of a parallel fill.
        self.repeat = nn.Parameter(torch.randn(width) * width**-0.5)
        self.positions = Positions(config.decoder)

        # All decoders' layers lie in one list; a route names those that one head reads.
        depths = decoder_depths(config.exits, config.decoders)
        self.routes = [
            range(sum(depths[:decoder]), sum(depths[:decoder]) + depth)
            for decoder, depth in zip(config.decoders, config.exits, strict=True)
        ]
        self.layers = nn.ModuleList(
            Layer(config.decoder, config.encoder.width) for _ in range(sum(depths))
        )
        self.norm = final_norm(config.decoder)

        self.deletion_head = nn.Linear(width, 2, bias=False)
        self.placeholder_head = nn.Linear(2 * width, MAX_INSERTIONS + 1, bias=False)
        self.token_head = (
            self.embedding
            if config.share_output_embedding
            else token_table(config.target_vocabulary, width)
        )

    def source_sentences(self, sources: Tensor) -> Tensor:
        """fairseq's `[B, S]` sources, padded on either side, as the encoder reads them."""
        sentences = from_fairseq(sources)
        return sentences if self.config.source_bos else sentences[:, 1:]

    def encode(self, sources: Tensor, *, static: bool = False) -> Memory:
        """Reads fairseq's `[B, S]` sources."""
        states, layout = self.encoder(self.source_sentences(sources), static=static)
        keys_values = [layout.unpack(cast(Layer, layer).source_kv(states)) for layer in self.layers]
        return Memory(tuple(keys_values), layout.key_mask(states.dtype))

    def states(
        self,
        head: Head,
        tokens: Tensor,
        memory: Memory,
        *,
        static: bool = False,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """One decoder pass: `[B, L]` sentences to the `[B, L, D]` states that `head` reads."""
        layout = Layout.of(tokens != PAD, static=static)
        x = self.positions(self._embed(tokens, layout), layout)
        mask = self_attention_mask(layout, self.config.decoder, x.dtype)
        for index in self.routes[head]:
            source = SourceView(memory.keys_values[index], memory.mask)
            x = self.layers[index](x, layout, mask, source, attention)
        return layout.unpack(self.norm(x))

    def _embed(self, tokens: Tensor, layout: Layout) -> Tensor:
        repeats = layout.pack(F.pad(tokens[:, 1:] == tokens[:, :-1], (1, 0)))[:, None]
        packed = layout.pack(tokens)
        words = self.embedding(packed.clamp(min=0)) + repeats * self.repeat
        return torch.where(packed[:, None] == PLACEHOLDER, self.placeholder, words)


def gap_states(states: Tensor) -> Tensor:
    """`[B, L, D]` to `[B, L - 1, 2 * D]`: each gap's two neighbours."""
    return torch.cat([states[:, :-1], states[:, 1:]], 2)
