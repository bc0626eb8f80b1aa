"""The Insertion Transformer's network. A slot is a gap, and `</s>` is the word that ends one."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_levt.edits.apply import is_gap
from fairseq_levt.edits.symbols import PAD
from fairseq_levt.nn.backbone import Backbone, gap_states
from fairseq_levt.nn.config import NetworkConfig
from fairseq_levt.nn.encoder import Memory
from fairseq_levt.nn.layers import linear
from fairseq_levt.nn.layout import Layout


@dataclass(frozen=True, kw_only=True)
class InsertionConfig(NetworkConfig):
    conditional: bool = False  # p(slot) p(word | slot) instead of one softmax over both
    vocabulary_bias: bool = False
    softmaxes: int = 1
    # Whether a slot learns to end by itself, or only once the whole sentence is there.
    slots_end: bool = True


class SlotScores(NamedTuple):
    """float32 log-probabilities, with a row for each gap of each sentence, in order."""

    slots: Tensor  # [N] log p(slot)
    words: Tensor  # [N, V] log p(word | slot)


class InsertionNetwork(Backbone):
    config: InsertionConfig

    def __init__(self, config: InsertionConfig) -> None:
        super().__init__(config, config.decoder.layers)
        width = config.decoder.width
        self.slot_projection = linear(2 * width, width, config.softmaxes)
        self.token_head = self.output_table()
        if config.conditional:
            self.slot_head = nn.Linear(2 * width, 1, bias=False)
        if config.softmaxes > 1:
            self.mixture_head = nn.Linear(2 * width, config.softmaxes, bias=False)
        if config.vocabulary_bias:
            self.bias_head = nn.Linear(2 * width, config.target_vocabulary, bias=False)
            nn.init.zeros_(self.bias_head.weight)

    def slots(self, tokens: Tensor, memory: Memory) -> SlotScores:
        """One decoder pass over sentences `[B, L]`."""
        config, layout, gaps = self.config, Layout.of(tokens != PAD), is_gap(tokens)
        every = gap_states(self.decode(self.embedding(layout.pack(tokens)), layout, memory))
        states = every[gaps]
        components = self.slot_projection(states).unflatten(1, (config.softmaxes, -1))
        logits = (components @ self.token_head.weight.T).float()  # [N, K, V]
        if config.vocabulary_bias:
            pooled = every.masked_fill(~gaps[..., None], -torch.inf).amax(1)
            logits = logits + self.bias_head(pooled)[gaps.nonzero()[:, 0], None]

        words = logits.log_softmax(2)
        # Each softmax's normaliser, read off one column. Over the slots it is the joint softmax.
        mass = logits[..., 0] - words[..., 0]
        if config.softmaxes > 1:
            shares = self.mixture_head(states).float().log_softmax(1)
            words, mass = (words + shares[..., None]).logsumexp(1), (mass + shares).logsumexp(1)
        else:
            words, mass = words.squeeze(1), mass.squeeze(1)
        if config.conditional:
            mass = self.slot_head(states).float().squeeze(1)
        spread = mass.new_full(gaps.shape, -torch.inf).masked_scatter(gaps, mass)
        return SlotScores(spread.log_softmax(1)[gaps], words)
