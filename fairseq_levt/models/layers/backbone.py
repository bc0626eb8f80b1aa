"""The base of the non-autoregressive networks: embeddings, an encoder and a non-causal decoder."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.models.edits.apply import from_fairseq
from fairseq_levt.models.layers.embedding import Positions, token_table
from fairseq_levt.models.layers.encoder import Encoder, EncoderOutput
from fairseq_levt.models.layers.heads import tied_head
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.layers.transformer import (
    Layer,
    SelfView,
    SourceView,
    final_norm,
)


class Backbone(nn.Module):
    def __init__(self, config: NetworkConfig, decoder_layers: int, lattice_length: int = 0) -> None:
        """Build the stacks. The decoder gets at least `lattice_length` positions."""
        super().__init__()
        self.config = config
        self.embedding = token_table(config.target_vocabulary, config.decoder.width)
        self.encoder = Encoder(
            config.encoder,
            self.embedding
            if config.share_source_embedding
            else token_table(config.source_vocabulary, config.encoder.width),
            has_factors=config.has_factors,
        )
        longest = max(config.decoder.max_positions, lattice_length)
        self.positions = Positions(replace(config.decoder, max_positions=longest))
        self.layers = nn.ModuleList(
            Layer(config.decoder, config.encoder.width) for _ in range(decoder_layers)
        )
        self.norm = final_norm(config.decoder)

    def make_token_head(self) -> nn.Linear:
        if self.config.share_output_embedding:
            return tied_head(self.embedding)
        return tied_head(token_table(self.config.target_vocabulary, self.config.decoder.width))

    def source_sentences(self, sources: Tensor) -> Tensor:
        """Convert fairseq's `[B, S]` sources to the encoder's right-padded input."""
        sentences = from_fairseq(sources)
        return sentences if self.config.source_bos else sentences[:, 1:]

    def encode(self, sources: Tensor, *, static: bool = False) -> EncoderOutput:
        """Encode fairseq's `[B, S]` sources."""
        return self.encoder_output(*self.encoder(self.source_sentences(sources), static=static))

    def encoder_output(self, states: Tensor, layout: Layout) -> EncoderOutput:
        """Project the encoder's packed `states` `[N, D]` to each layer's keys and values."""
        keys_values = [layout.unpack(cast(Layer, layer).source_kv(states)) for layer in self.layers]
        return EncoderOutput(tuple(keys_values), layout.key_mask(states.dtype), (states, layout))

    def decode(
        self,
        vectors: Tensor,
        layout: Layout,
        encoded: EncoderOutput,
        route: Iterable[int] | None = None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """Decode packed `vectors` `[N, D]` to `[B, L, D]`, with all layers or those of `route`."""
        config = self.config.decoder
        x = self.positions(vectors, layout)
        view = SelfView.of(x, layout, config, source_length=encoded.mask.size(3))
        # The attention kernels do not return their weights.
        spans = None if view.spans is None or attention is not None else encoded.spans
        places = self.positions.places(layout) if config.positional_attention else None
        for index in range(len(self.layers)) if route is None else route:
            source = SourceView(encoded.keys_values[index], encoded.mask, spans)
            x = self.layers[index](x, view, source, attention, places)
        return layout.unpack(self.norm(x))


def gap_states(states: Tensor) -> Tensor:
    """Concatenate the two states around each gap: `[B, L, D]` to `[B, L - 1, 2 * D]`."""
    return torch.cat([states[:, :-1], states[:, 1:]], 2)
