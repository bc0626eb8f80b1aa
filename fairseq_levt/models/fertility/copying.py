"""Copying source tokens. Sources here are `[B, S]`: tokens, `</s>`, then padding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.text.symbols import PAD


def copy(sources: Tensor, counts: Tensor) -> Tensor:
    """`[B, T]`: each token `counts` `[B, S]` times, then padding. Waits for the device."""
    ends = counts.cumsum(1)
    places = torch.arange(max(1, int(ends[:, -1].max())), device=ends.device)
    owners = torch.searchsorted(ends, places.repeat(len(ends), 1), right=True)
    return F.pad(sources, (0, 1), value=PAD).gather(1, owners)


def even_counts(sources: Tensor, lengths: Tensor) -> Tensor:
    """`[B, S]`: counts that spread `lengths` `[B]` evenly over each source's words."""
    words = _words(sources)
    passed = torch.minimum(apply.positions(sources) + 1, words)
    return _differences((2 * passed * lengths[:, None] + words) // (2 * words))


def fit_total(sources: Tensor, counts: Tensor, least: int, limits: Tensor) -> Tensor:
    """The last word makes up for a total below `least`; one above `limits` `[B]` is cut."""
    shortfall = (least - counts.sum(1, keepdim=True)).clamp(min=0)
    counts = counts + shortfall * (apply.positions(sources) == _words(sources) - 1)
    return _differences(torch.minimum(counts.cumsum(1), limits[:, None]))


def _words(sources: Tensor) -> Tensor:
    """`[B, 1]`. A blank source has its `</s>` copied."""
    return (apply.lengths(sources)[:, None] - 1).clamp(min=1)


def _differences(totals: Tensor) -> Tensor:
    return totals - F.pad(totals[:, :-1], (1, 0))
