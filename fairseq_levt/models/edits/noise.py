"""Random noise for targets. It uses torch's global generator, so a resumed run repeats it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits.apply import is_word
from fairseq_levt.text.symbols import PAD

_MAX_DONORS = 1024  # bounds the comparisons in a large batch


def coin(tokens: Tensor, probability: float) -> Tensor:
    """Return a random mask `[B]` in which each sentence is true with this probability."""
    return torch.rand(tokens.size(0), device=tokens.device) < probability


def random_words(tokens: Tensor, counts: Tensor | None = None) -> Tensor:
    """Return a mask `[B, L]` of `counts` `[B]` random words. The default count is uniform."""
    words = is_word(tokens)
    if counts is None:
        counts = (torch.rand(tokens.size(0), device=tokens.device) * (words.sum(1) + 1)).long()
    draws = torch.rand(tokens.shape, device=tokens.device).masked_fill(~words, 2.0)
    return (draws.argsort(1).argsort(1) < counts[:, None]) & words


def swap_words(tokens: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Replace `counts` `[B]` words of each sentence by words of the batch in similar contexts.

    The result is often fluent but wrong. Returns it with a mask `[B, L]` of the changed tokens.
    This synchronises with the GPU.
    """
    words = is_word(tokens)
    # [N, 5]: each word with two neighbours on each side
    windows = F.pad(tokens, (2, 2), value=PAD).unfold(1, 5, 1)[words]
    if not len(windows):
        return tokens, words
    donors = windows[torch.randperm(len(windows), device=tokens.device)[:_MAX_DONORS]]
    far_left, left, itself, right, far_right = (
        windows[:, None, place] == donors[:, place] for place in range(5)
    )
    similarity = 2 * (left.byte() + right.byte()) + (left & far_left) + (right & far_right)
    best, chosen = ((similarity + 1) * ~itself).max(1)

    # A word with a good substitute is likelier to be chosen.
    priority = torch.zeros_like(tokens, dtype=torch.float32).masked_scatter(words, best.float())
    priority = (priority.clamp(max=5) + 5 * torch.rand_like(priority)).masked_fill(~words, -1)
    picked = words & (priority.argsort(1, descending=True).argsort(1) < counts[:, None])
    corrupted = torch.where(picked, tokens.masked_scatter(words, donors[chosen, 2]), tokens)
    return corrupted, corrupted != tokens
