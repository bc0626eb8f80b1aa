"""The reversal of the source, and the initial weights."""

import torch
from torch import Tensor, nn

from fairseq_levt.models.edits.apply import is_word

_EMBEDDING_DEVIATION = 0.3


def reversed_words(tokens: Tensor) -> Tensor:
    """Reverse the words of `tokens` `[B, S]`, leaving padding and boundaries in place."""
    words = is_word(tokens)
    return tokens.masked_scatter(words, tokens.flip(1)[words.flip(1)])


@torch.no_grad()
def initialise_embedding(table: nn.Embedding) -> None:
    """Initialise embeddings at a larger scale, so that the decoder uses the source sooner."""
    table.weight.normal_(0, _EMBEDDING_DEVIATION)[table.padding_idx] = 0


@torch.no_grad()
def initialise_gates(cells: nn.Module) -> None:
    for name, weight in cells.named_parameters():
        if name.startswith("bias"):
            _, forget, _, _ = weight.zero_().chunk(4)
            forget.fill_(0.5)  # A cell's two biases add up to 1, so it starts by remembering.
        else:
            for gate in weight.chunk(4):
                nn.init.orthogonal_(gate)
