"""A masked language model with deletion, placeholder and token heads; see docs/pretrained.md."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.dropout import Dropout
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.layers.transformer import attention_kernels
from fairseq_levt.models.pretrained.config import (
    COUNTS,
    GAP_FEATURE_SCALE,
    MAX_DELETED,
    PretrainedConfig,
)
from fairseq_levt.text.symbols import PAD

_ALL = slice(None)


@dataclass(frozen=True)
class Pass:
    """The result of one pass over a batch. `T` is the length of source and sentence together."""

    states: Tensor  # [B, L, D] of the sentences; the source's last token is their left boundary
    source_states: Tensor  # [B, S, D]
    keys_values: list[Tensor]  # [B, T, 2 * D] for each layer
    present: Tensor  # [B, T]
    starts: Tensor  # [B] the position of each sentence's left boundary


class PostNormLayer(nn.Module):
    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()
        stack, width = config.decoder, config.decoder.width
        self.heads, self.dropout = stack.heads, Dropout(stack.dropout)
        self.self_qkv, self.self_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.self_norm = nn.LayerNorm(width, config.norm_epsilon)
        self.ffn_in = nn.Linear(width, stack.ffn_width)
        self.ffn_out = nn.Linear(stack.ffn_width, width)
        self.ffn_norm = nn.LayerNorm(width, config.norm_epsilon)

    def forward(
        self, x: Tensor, layout: Layout, visible: Tensor, context: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Apply the layer to packed `x` `[N, D]`. Also return its keys and values `[B, L, 2 * D]`.

        Args:
            layout: where the rows of `x` are.
            visible: `[B, L or 1, T + L]`, the keys that each row may attend to.
            context: `[B, T, 2 * D]`, the keys and values of earlier positions.
        """
        queries, own = layout.unpack(self.self_qkv(x)).tensor_split([x.size(1)], 2)
        keys, values = (own if context is None else torch.cat([context, own], 1)).chunk(2, 2)
        queries, keys, values = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (queries, keys, values)
        )
        mixed = _attend(queries, keys, values, visible[:, None])
        mixed = layout.pack(mixed.transpose(1, 2).flatten(2))
        x = self.self_norm(x + self.dropout(self.self_out(mixed)))
        return self.ffn_norm(x + self.dropout(self.ffn_out(F.gelu(self.ffn_in(x))))), own


class PretrainedNetwork(nn.Module):
    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()
        self.config, width = config, config.decoder.width
        self.embedding = nn.Embedding(config.target_vocabulary, width)
        self.placeholder = nn.Parameter(torch.empty(width))
        self.positions = nn.Parameter(torch.empty(config.positions, width))
        self.segments = nn.Parameter(torch.empty(2, width))
        self.input_norm = nn.LayerNorm(width, config.norm_epsilon)
        self.dropout = Dropout(config.decoder.dropout)
        self.layers = nn.ModuleList(PostNormLayer(config) for _ in range(config.decoder.layers))
        self.word_transform = nn.Linear(width, width)
        self.word_norm = nn.LayerNorm(width, config.norm_epsilon)
        self.word_bias = nn.Parameter(torch.zeros(config.target_vocabulary))
        for table in (self.embedding.weight, self.placeholder, self.positions, self.segments):
            nn.init.normal_(table, std=0.02)
        # The new heads start as constants, so that they do not disturb the pretrained model.
        self.deletion_head = _constant_linear(width, 1, -2.5)
        self.count_head = _constant_linear(3 * width, COUNTS, 0)
        self.count_prior = nn.Parameter(_count_prior())
        self.hint = _constant_linear(3 * width, width, 0)  # projects a gap's features
        self.likeness_gate = _constant_linear(width, 1, 1)  # weighs spelling similarity

    def read(self, sources: Tensor, sentences: Tensor) -> Pass:
        """Encode `sources` `[B, S]` and `sentences` `[B, L]`, with boundaries and right padding."""
        if self.config.sentence_alone:
            sources = sentences[:, :1]
        tokens, width = torch.cat([sources, sentences[:, 1:]], 1), sources.size(1)
        present = tokens != PAD
        in_sentence = (apply.positions(tokens) >= width).expand_as(tokens)[present]
        x = self._inputs(
            self.embedding(tokens[present]), (present.cumsum(1) - 1)[present], in_sentence
        )
        keys_values, layout = [], Layout.of(present)
        for layer in self.layers:
            x, own = layer(x, layout, present[:, None])
            keys_values.append(own)
        states, starts = layout.unpack(x), apply.lengths(sources) - 1
        boundary = states[torch.arange(len(starts), device=starts.device), starts]
        of_sentences = torch.cat([boundary[:, None], states[:, width:]], 1)
        return Pass(of_sentences, states[:, :width], keys_values, present, starts)

    def deletion_logits(self, read: Pass) -> Tensor:
        """Return the logit `[B, L]` of deleting each token."""
        return self.deletion_head(read.states)[..., 0].float()

    def gap_features(self, read: Pass, gaps: Tensor) -> Tensor:
        """Return `[G, 3 * D]` for `gaps` `[G, 3]`: the left, mean deleted and right states."""
        rows, left, right = gaps.unbind(1)
        states, first = read.states.flatten(0, 1), rows * read.states.size(1)
        sums = read.states.float().cumsum(1).flatten(0, 1)
        deleted = sums.index_select(0, first + right - 1) - sums.index_select(0, first + left)
        deleted = (deleted / (right - left - 1).clamp(min=1)[:, None]).to(states.dtype)
        ends = [states.index_select(0, first + side) for side in (left, right)]
        return torch.cat([ends[0], deleted, ends[1]], 1)

    def count_logits(self, features: Tensor, gaps: Tensor) -> Tensor:
        """Return logits `[G, COUNTS]` for the number of placeholders in each gap."""
        deleted = (gaps[:, 2] - gaps[:, 1] - 1).clamp(max=MAX_DELETED)
        return self.count_head(features).float() + F.embedding(deleted, self.count_prior).float()

    def word_logits(
        self, read: Pass, features: Tensor, gaps: Tensor, counts: Tensor, tokens: slice = _ALL
    ) -> tuple[Tensor, Tensor]:
        """Return logits `[M, V]` of the `tokens`, and a similarity gate `[M, 1]`, by placeholder.

        The gaps must be sorted by row. A placeholder attends to the whole pass, including deleted
        tokens, and to the other placeholders of its gap.
        """
        owners = torch.repeat_interleave(counts)
        rows, order = gaps[owners, 0], torch.arange(len(owners), device=owners.device)
        in_gap = order - (counts.cumsum(0) - counts)[owners]
        places = read.starts[rows] + gaps[owners, 1] + 1 + in_gap
        x = self._inputs(
            self.placeholder + GAP_FEATURE_SCALE * self.hint(features[owners]),
            places.clamp(max=self.config.positions - 1),
            torch.ones_like(places, dtype=torch.bool),
        )
        totals = torch.bincount(rows, minlength=len(read.starts))
        present = torch.arange(int(totals.max()), device=rows.device) < totals[:, None]
        layout = Layout.of(present)
        gap_of = layout.unpack(owners[:, None] + 1)
        context = read.present[:, None].expand(-1, present.size(1), -1)
        visible = torch.cat([context, gap_of == gap_of.transpose(1, 2)], 2)
        for layer, keys_values in zip(self.layers, read.keys_values, strict=True):
            x, _ = layer(x, layout, visible, keys_values)
        words = self.word_norm(F.gelu(self.word_transform(x)))
        logits = F.linear(words, self.embedding.weight[tokens], self.word_bias[tokens])
        return logits.float(), self.likeness_gate(x).float()

    def _inputs(self, vectors: Tensor, places: Tensor, in_sentence: Tensor) -> Tensor:
        segments = in_sentence.long() * (not self.config.sentence_alone)
        x = vectors + F.embedding(places, self.positions) + F.embedding(segments, self.segments)
        return self.dropout(self.input_norm(x))


def _attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
    if not queries.is_cpu:
        with attention_kernels(queries.device):
            return F.scaled_dot_product_attention(queries, keys, values, visible)
    # On a CPU in bfloat16, the fused kernel's backward pass would take a quarter of an update.
    scores = (queries @ keys.mT).float() * queries.size(3) ** -0.5
    return scores.masked_fill(~visible, -torch.inf).softmax(3).to(values.dtype) @ values


def _constant_linear(inputs: int, outputs: int, bias: float) -> nn.Linear:
    linear = nn.Linear(inputs, outputs)
    nn.init.zeros_(linear.weight)
    nn.init.constant_(linear.bias, bias)
    return linear


def _count_prior() -> Tensor:
    """Return initial count logits for each number of deleted tokens; with none, 0 is favoured."""
    deleted, counts = torch.arange(MAX_DELETED + 1.0)[:, None], torch.arange(float(COUNTS))
    distance = (counts - (deleted + 1) / 2).abs()
    return -3 * distance.log1p() - 4 * ((deleted == 0) & (counts > 0)) - counts / 32
