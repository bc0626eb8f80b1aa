"""Runs the scorer in torch, for the editor in C++. csrc/api/rules.cpp is the other side."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_levt.decoding.levenshtein.scoring import CHOICES
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.text.symbols import EOS

# This bounds the memory for attention, which grows with the square of a tree's size.
_MAX_PAIRS_OF_NODES = 1 << 23


class Forest(NamedTuple):
    """Trees of prefixes, one for each source, and the tokens that are to be scored after them."""

    sources: list[int]  # for each tree
    sizes: list[int]
    tokens: list[int]  # for each node of all trees: the last token of its prefix
    parents: list[int]  # counted within its tree, whose root is its own parent
    nodes: list[int]  # for each score that is wanted
    labels: list[int]


class ForestScores(NamedTuple):
    """The answers, as in a `Query`."""

    scores: list[float]
    choice_scores: list[float]
    choices: list[int]


class TorchScorer:
    """Scores forests for some encoded sources. The number after the last is the empty source's."""

    def __init__(self, network: LevenshteinNetwork, encoded: EncoderOutput) -> None:
        self.network, self.encoded = network, encoded

    @torch.inference_mode()
    def __call__(self, forest: Forest) -> ForestScores:
        device, count = self.encoded.mask.device, len(self.encoded.mask)
        tokens, parents, nodes, labels = (
            torch.tensor(each, dtype=torch.long, device=device) for each in forest[2:]
        )
        states, first, done = [], 0, 0
        at_once = max(1, _MAX_PAIRS_OF_NODES // max(forest.sizes) ** 2)
        while first < len(forest.sources):
            sources = [each for each in forest.sources[first : first + at_once] if each < count]
            if sources:
                encoded = self.encoded.select(tokens.new_tensor(sources))
            else:
                encoded = self.network.encode(tokens.new_tensor([[EOS]]))
            sizes = forest.sizes[first : first + len(encoded.mask)]
            own = slice(done, done + sum(sizes))
            states.append(self._states(tokens[own], parents[own], sizes, encoded))
            first, done = first + len(sizes), own.stop
        wanted, rows = nodes.unique(return_inverse=True)
        scores = self.network.token_head(torch.cat(states)[wanted]).float().log_softmax(1)
        top = scores[:, EOS:].topk(CHOICES)
        found = scores[rows, labels], top.values[rows], top.indices[rows] + EOS
        return ForestScores(*(each.flatten().tolist() for each in found))

    def _states(
        self, tokens: Tensor, parents: Tensor, sizes: Sequence[int], encoded: EncoderOutput
    ) -> Tensor:
        """Return the states `[N, D]` of the nodes of some trees, with one source for each tree."""
        places = torch.arange(max(sizes), device=tokens.device)
        layout = Layout.of(places < tokens.new_tensor(sizes)[:, None])
        ancestors = layout.unpack(parents[:, None])
        sees = (places == places[:, None]).expand(len(sizes), -1, -1)
        for _ in range(len(places).bit_length()):  # Each round doubles how far back a node sees.
            sees = sees | sees.gather(1, ancestors.expand_as(sees))
            ancestors = ancestors.gather(1, ancestors)
        network = self.network
        assert network.scorer
        keys_values = encoded.keys_values[len(network.layers) :]
        return network.scorer(network.embedding(tokens), layout, sees, keys_values, encoded.mask)
