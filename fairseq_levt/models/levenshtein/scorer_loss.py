"""The loss of a scorer. It changes no other part of the network."""

from dataclasses import replace

import torch
from torch import Tensor

from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.models.losses.softmax import SampledSoftmax, Softmax
from fairseq_levt.text.symbols import EOS, PAD

_WITHOUT_SOURCE = 0.15  # the share of the pairs that train the scorer as a language model


def scorer_loss(
    network: LevenshteinNetwork, softmax: Softmax, sources: Tensor, targets: Tensor
) -> HeadLoss:
    """Return the cross-entropy of each next token of `targets` `[B, L]`.

    Labels are not smoothed, since that would give all wrong words the same probability.
    `sources` `[B, S]` are fairseq's.
    """
    assert network.scorer
    if network.training:
        is_hidden = torch.rand(len(sources), 1, device=sources.device) < _WITHOUT_SOURCE
        sources = sources.masked_fill(is_hidden & (sources != EOS), PAD)
    layout = Layout.of(targets[:, 1:] != PAD)
    previous, labels = layout.pack_each(targets[:, :-1], targets[:, 1:])
    with torch.no_grad():
        states, source_layout = network.encoder(network.source_sentences(sources))
        vectors = network.embedding(previous)
    if isinstance(softmax, SampledSoftmax):
        softmax = replace(softmax, weight=softmax.weight.detach())
    batch, length = layout.present.shape
    sees = layout.present.new_ones(length, length).tril().expand(batch, -1, -1)
    source = network.scorer.keys_values(states, source_layout), source_layout.key_mask(states.dtype)
    return HeadLoss.of(
        softmax.predict(network.scorer(vectors, layout, sees, *source), labels), labels
    )
