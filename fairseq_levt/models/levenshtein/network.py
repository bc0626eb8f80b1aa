"""The Levenshtein Transformer's network: an encoder, decoders and three policy heads."""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.models.layers.backbone import Backbone
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.layers.transformer import linear
from fairseq_levt.models.levenshtein.config import UPSAMPLING, Head, LevenshteinConfig
from fairseq_levt.models.levenshtein.scorer import Scorer
from fairseq_levt.text.symbols import PAD, PLACEHOLDER

MAX_INSERTIONS = 255  # in one gap, in one iteration
BLANK = PAD  # No sentence holds padding, so its row of the token head is free for CTC's blank.


class Upsampled(NamedTuple):
    """The input of a CTC first pass: the encoded source, stretched to more positions."""

    vectors: Tensor  # [B, T, D], where T is UPSAMPLING times the source's length
    present: Tensor  # [B, T] bool, false at padding


class LevenshteinNetwork(Backbone):
    """A Transformer without a causal mask, with deletion, placeholder and token heads."""

    config: LevenshteinConfig

    def __init__(self, config: LevenshteinConfig) -> None:
        super().__init__(config, config.all_layers, config.lattice_length)
        self.routes, self.first_pass_route = config.routes, config.first_pass_route
        width = config.decoder.width
        self.placeholder = nn.Parameter(torch.randn(width) * width**-0.5)
        # Marks a token that equals its left neighbour: the commonest fault of a parallel fill.
        self.repeat = nn.Parameter(torch.randn(width) * width**-0.5)
        self.deletion_head: nn.Module = nn.Linear(width, 2, bias=False)
        self.placeholder_head: nn.Module = nn.Linear(2 * width, MAX_INSERTIONS + 1, bias=False)
        self.token_head = self.make_token_head()
        if config.ctc:
            self.upsample = linear(width, width, UPSAMPLING)
        self.scorer = Scorer(config) if config.scorer_layers else None

    def encoder_output(self, states: Tensor, layout: Layout) -> EncoderOutput:
        """Add the scorer's keys and values after the decoder's. Its loss computes its own."""
        encoded = super().encoder_output(states, layout)
        if not self.scorer or self.training:
            return encoded
        keys_values = (*encoded.keys_values, *self.scorer.keys_values(states, layout))
        return replace(encoded, keys_values=keys_values)

    def encode_and_upsample(
        self, sources: Tensor, *, static: bool = False
    ) -> tuple[EncoderOutput, Upsampled]:
        """Encode `sources` `[B, S]`, and also return the input of the first pass."""
        sentences = self.source_sentences(sources)
        states, layout = self.encoder(sentences, static=static)
        # Scale the encoder's states down to the norm of an embedding.
        projected = self.upsample(states) * self.config.decoder.width**-0.5
        words = self.encoder.embed(layout.pack(sentences)).repeat(1, UPSAMPLING)
        vectors = layout.unpack(projected + words).unflatten(2, (UPSAMPLING, -1)).flatten(1, 2)
        present = layout.present[..., None].expand(-1, -1, UPSAMPLING).flatten(1)
        return self.encoder_output(states, layout), Upsampled(vectors, present)

    def first_pass_states(
        self, upsampled: Upsampled, encoded: EncoderOutput, *, static: bool = False
    ) -> Tensor:
        """Run the first pass. The token head turns each state `[B, T, D]` into a token or blank."""
        layout = Layout.of(upsampled.present, static=static)
        return self.run_first_pass(upsampled.vectors, layout, encoded)

    def run_first_pass(self, vectors: Tensor, layout: Layout, encoded: EncoderOutput) -> Tensor:
        """Run the first pass on `vectors` `[B, T, D]` whose layout is known already."""
        return self.decode(layout.pack(vectors), layout, encoded, self.first_pass_route)

    def states(
        self,
        head: Head,
        tokens: Tensor,
        encoded: EncoderOutput,
        *,
        static: bool = False,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """Run the decoder on sentences `[B, L]`, and return the states `[B, L, D]` for `head`."""
        layout = Layout.of(tokens != PAD, static=static)
        vectors = self._embed(tokens, layout)
        return self.decode(vectors, layout, encoded, self.routes[head], attention)

    def _embed(self, tokens: Tensor, layout: Layout) -> Tensor:
        """Embed `tokens` `[B, L]`, which may hold placeholders, as packed vectors `[N, D]`."""
        repeats = layout.pack(F.pad(tokens[:, 1:] == tokens[:, :-1], (1, 0)))[:, None]
        packed = layout.pack(tokens)
        words = self.embedding(packed.clamp(min=0)) + repeats * self.repeat
        return torch.where(packed[:, None] == PLACEHOLDER, self.placeholder, words)
