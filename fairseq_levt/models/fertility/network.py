"""The fertility model's network: copy the source's tokens, then translate each copy at once."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.models.edits import apply
from fairseq_levt.models.fertility.copying import copy, even_counts
from fairseq_levt.models.layers.backbone import Backbone
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.layers.heads import tied_head
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.text.symbols import PAD

FERTILITIES = 50
# Uniform copying predicts the target's length less the source's, from -128 to 127.
LENGTH_OFFSETS = 256


@dataclass(frozen=True, kw_only=True)
class FertilityConfig(NetworkConfig):
    uniform: bool = False  # predict a length instead of fertilities


@dataclass(frozen=True)
class EncodedSource:
    """The encoder's output for a batch of sources, with the predicted fertilities."""

    tokens: Tensor  # [B, S] right-padded
    memory: EncoderOutput
    # [B, S, C] float32 log-probabilities of each token's fertility, or [B, 1, C] of the length.
    scores: Tensor
    decides: Tensor  # [B, S] or [B, 1]: a mask of the valid rows of `scores`

    def select(self, rows: Tensor) -> "EncodedSource":
        memory = self.memory.select(rows)
        return EncodedSource(self.tokens[rows], memory, self.scores[rows], self.decides[rows])


class FertilityNetwork(Backbone):
    config: FertilityConfig

    def __init__(self, config: FertilityConfig) -> None:
        super().__init__(config, config.decoder.layers)
        classes = LENGTH_OFFSETS if config.uniform else FERTILITIES
        self.count_head = nn.Linear(config.encoder.width, classes)
        self.token_head = tied_head(self.embedding)  # The decoder reads no target token.

    def read(self, sources: Tensor) -> EncodedSource:
        """Encode fairseq's `[B, S]` sources, and predict their fertilities or lengths."""
        tokens = self.source_sentences(sources)
        packed, layout = self.encoder(tokens)
        states, decides = layout.unpack(packed), apply.is_word(tokens)
        if self.config.uniform:  # The state of </s> stands for the sentence.
            ends = (apply.lengths(tokens) - 1)[:, None, None].expand(-1, 1, states.size(2))
            states, decides = states.gather(1, ends), torch.ones_like(decides[:, :1])
        scores = self.count_head(states).float().log_softmax(2)
        return EncodedSource(tokens, self.encoder_output(packed, layout), scores, decides)

    def counts(self, encoded: EncodedSource, classes: Tensor) -> Tensor:
        """Convert predicted `classes` to the number of copies `[B, S]` of each source token."""
        if not self.config.uniform:
            return classes * encoded.decides
        lengths = classes[:, 0] - self.length_class(encoded, 0)
        return even_counts(encoded.tokens, lengths.clamp(min=0))

    def length_class(self, encoded: EncodedSource, lengths: Tensor | int) -> Tensor:
        """Convert target lengths to length classes `[B]`, which may be out of range."""
        return lengths - (apply.lengths(encoded.tokens) - 1) + LENGTH_OFFSETS // 2

    def states(self, encoded: EncodedSource, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Decode the copied tokens. Return packed states `[N, D]`, and their mask `[B, T]`."""
        copies = copy(encoded.tokens, counts)
        layout = Layout.of(copies != PAD)
        vectors = self.encoder.embedding(layout.pack(copies))
        return layout.pack(self.decode(vectors, layout, encoded.memory)), layout.present
