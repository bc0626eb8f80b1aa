"""Random corruptions of a target. They draw from torch's global generator, which fairseq reseeds
at each update, so a resumed run repeats them."""

import torch
from torch import Tensor

from fairseq_levt.edits.apply import is_word


def coin(tokens: Tensor, probability: float) -> Tensor:
    """`[B]`: one flip for each sentence."""
    return torch.rand(tokens.size(0), device=tokens.device) < probability


def random_words(tokens: Tensor, counts: Tensor | None = None) -> Tensor:
    """`[B, L]`: marks `counts` `[B]` random words of each sentence.

    By default each count is uniform from none to all of the words.
    """
    words = is_word(tokens)
    if counts is None:
        counts = (torch.rand(tokens.size(0), device=tokens.device) * (words.sum(1) + 1)).long()
    draws = torch.rand(tokens.shape, device=tokens.device).masked_fill(~words, 2.0)
    return (draws.argsort(1).argsort(1) < counts[:, None]) & words
