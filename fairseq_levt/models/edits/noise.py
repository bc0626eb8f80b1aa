"""Random corruptions of a target. They draw from torch's global generator, which fairseq reseeds
at each update, so a resumed run repeats them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits.apply import is_word
from fairseq_levt.text.symbols import PAD

_MAX_DONORS = 1024  # bounds the comparisons in a large batch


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


def swap_words(tokens: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Replaces `counts` `[B]` words of each sentence by others that the batch has between the same
    neighbours, so the result is likely to be fluent. Returns it, and `[B, L]` where it differs.

    Waits for the device.
    """
    words = is_word(tokens)
    # [N, 5]: each word, amid its neighbours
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
