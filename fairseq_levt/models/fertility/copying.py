"""Copies source tokens by their fertilities. Sources are `[B, S]`: tokens, `</s>`, padding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.text.symbols import PAD


def copy(sources: Tensor, counts: Tensor) -> Tensor:
    """Repeat each token `counts` `[B, S]` times, giving `[B, T]`. Synchronises with the GPU."""
    ends = counts.cumsum(1)
    places = torch.arange(max(1, int(ends[:, -1].max())), device=ends.device)
    owners = torch.searchsorted(ends, places.repeat(len(ends), 1), right=True)
    return F.pad(sources, (0, 1), value=PAD).gather(1, owners)


def even_counts(sources: Tensor, lengths: Tensor) -> Tensor:
    """Return counts `[B, S]` that spread `lengths` `[B]` evenly over each source's words."""
    words = _words(sources)
    passed = torch.minimum(apply.positions(sources) + 1, words)
    return _differences((2 * passed * lengths[:, None] + words) // (2 * words))


def fit_total(sources: Tensor, counts: Tensor, least: int, limits: Tensor) -> Tensor:
    """Fit the total of `counts` `[B, S]` between `least` and `limits` `[B]`.

    Missing copies are added to the last word, and extra copies are removed from the end.
    """
    shortfall = (least - counts.sum(1, keepdim=True)).clamp(min=0)
    counts = counts + shortfall * (apply.positions(sources) == _words(sources) - 1)
    return _differences(torch.minimum(counts.cumsum(1), limits[:, None]))


def _words(sources: Tensor) -> Tensor:
    """Count each source's words `[B, 1]`. For an empty source, `</s>` counts as its word."""
    return (apply.lengths(sources)[:, None] - 1).clamp(min=1)


def _differences(totals: Tensor) -> Tensor:
    return totals - F.pad(totals[:, :-1], (1, 0))
