"""The Insertion Transformer's network. A slot is a gap; it predicts `</s>` when it is finished."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_levt.errors import LevtError
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.models.edits.apply import is_gap
from fairseq_levt.models.layers.backbone import Backbone, gap_states
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.layers.transformer import linear
from fairseq_levt.models.losses.cross_entropy import log_normalisers
from fairseq_levt.text.symbols import PAD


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


@dataclass(frozen=True)
class SlotStates:
    """The decoder's output for each slot. The logits of its K softmaxes are `vectors @ table.T`."""

    gaps: Tensor  # [B, L - 1]
    vectors: Tensor  # [N, K, E]
    table: Tensor  # [V, E]
    shares: Tensor  # [N, K] the log mixture weights
    slot_logits: Tensor | None  # [N] unless one softmax covers both words and slots

    def scores(self) -> SlotScores:
        logits = (self.vectors @ self.table.T).float()
        words = logits.log_softmax(2)
        slots = self._slot_scores(logits[..., 0] - words[..., 0])
        if words.size(1) == 1:
            return SlotScores(slots, words.squeeze(1))
        return SlotScores(slots, (words + self.shares[..., None]).logsumexp(1))

    def of_insertions(self, slots: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """Return log p(word, slot) for `slots` and `words` `[M]`, and its mean over all words.

        For a mixture of softmaxes, the mean is replaced by a lower bound.
        """
        normalisers = log_normalisers(self.vectors.flatten(0, 1), self.table).view_as(self.shares)
        at_slot, shares = self._slot_scores(normalisers)[slots], self.shares[slots]
        vectors, normalisers = self.vectors[slots].float(), normalisers[slots]
        chosen = (vectors * self.table[words, None]).sum(2) - normalisers
        mean = (vectors * self.table.float().mean(0)).sum(2) - normalisers
        return at_slot + (shares + chosen).logsumexp(1), at_slot + (shares.exp() * mean).sum(1)

    def _slot_scores(self, normalisers: Tensor) -> Tensor:
        """Return log p(slot) `[N]`, from the slot logits or from the `normalisers` `[N, K]`."""
        mass = self.slot_logits
        if mass is None:
            mass = (normalisers + self.shares).logsumexp(1)
        spread = mass.new_full(self.gaps.shape, -torch.inf).masked_scatter(self.gaps, mass)
        return spread.log_softmax(1)[self.gaps]


class InsertionNetwork(Backbone):
    config: InsertionConfig

    def __init__(self, config: InsertionConfig) -> None:
        super().__init__(config, config.decoder.layers)
        width = config.decoder.width
        self.slot_projection = linear(2 * width, width, config.softmaxes)
        self.token_head = self.make_token_head()
        if config.conditional:
            self.slot_head = nn.Linear(2 * width, 1, bias=False)
        if config.softmaxes > 1:
            self.mixture_head = nn.Linear(2 * width, config.softmaxes, bias=False)
        if config.vocabulary_bias:
            self.bias_head = nn.Linear(2 * width, config.target_vocabulary, bias=False)
            nn.init.zeros_(self.bias_head.weight)

    def slots(self, tokens: Tensor, encoded: EncoderOutput) -> SlotScores:
        return self.read(tokens, encoded).scores()

    def read(self, tokens: Tensor, encoded: EncoderOutput) -> SlotStates:
        """Run the decoder once over the sentences `[B, L]`."""
        config, layout, gaps = self.config, Layout.of(tokens != PAD), is_gap(tokens)
        every = gap_states(self.decode(self.embedding(layout.pack(tokens)), layout, encoded))
        states = every[gaps]
        vectors = self.slot_projection(states).unflatten(1, (config.softmaxes, -1))
        table = _matrix_of(self.token_head)
        if config.vocabulary_bias:
            pooled = every.masked_fill(~gaps[..., None], -torch.inf).amax(1)[gaps.nonzero()[:, 0]]
            vectors = torch.cat([vectors, pooled[:, None].expand(-1, config.softmaxes, -1)], 2)
            table = torch.cat([table, _matrix_of(self.bias_head)], 1)
        shares = states.new_zeros(len(states), 1, dtype=torch.float32)
        if config.softmaxes > 1:
            shares = self.mixture_head(states).float().log_softmax(1)
        slot_logits = self.slot_head(states).float().squeeze(1) if config.conditional else None
        return SlotStates(gaps, vectors, table, shares, slot_logits)


def _matrix_of(head: nn.Module) -> Tensor:
    """Return the weight of a head over the vocabulary, which is never called as a module."""
    if type(head) is not nn.Linear or head.bias is not None:
        raise LevtError("The Insertion Transformer's word heads must be nn.Linear, without a bias.")
    return head.weight
