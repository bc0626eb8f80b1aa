"""What only a first iteration does: it places terms, and tries the K best insertions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.decoding.levenshtein.rules import SharedRules
from fairseq_levt.decoding.marks import UNPLACED
from fairseq_levt.decoding.state import State
from fairseq_levt.models.edits import apply


@dataclass(frozen=True)
class Branching:
    """The first iteration of a batch that has each sentence `copies` times."""

    rules: SharedRules
    given: State  # the sentences as they came, some of which may hold terms without a place
    copies: int

    def counts(self, scores: Tensor, usual: Tensor) -> Tensor:
        """Give each copy other counts `[B, G]` than the `usual` ones, and make room for terms."""
        counts = usual
        if self.copies > 1 and not self.rules.options.sampling:
            counts = best_counts(scores[:: self.copies], usual[:: self.copies], self.copies)
            counts = counts.flatten(0, 1)
        needed = (apply.lengths(self.given.tokens) - 2) * self.given.has(UNPLACED).any(1)
        return torch.maximum(counts, apply.widen(needed[:, None], counts.size(1), 0))

    def with_terms(self, opened: State, scores: Tensor) -> State:
        """Write the terms over placeholders. `scores` `[N, V]` has a row for each placeholder."""
        if not self.given.has(UNPLACED).any():
            return opened
        return self.rules.place_terms(self.given, opened, scores)


def best_counts(scores: Tensor, usual: Tensor, count: int) -> Tensor:
    """Return `[B, count, G]`: the most likely placeholder counts for all G gaps together.

    `scores` is `[B, G, C]`. The first is always `usual` `[B, G]`, so that a search contains the
    plain decoding. It also stands in where fewer than `count` are possible.
    """
    batch, gaps, _ = scores.shape
    totals = scores.new_zeros(batch, 1)
    paths = usual.new_zeros(batch, 1, 0)
    top_scores, top_counts = scores.topk(count, 2)
    for gap in range(gaps):
        totals, picks = (totals[:, :, None] + top_scores[:, None, gap]).flatten(1).topk(count, 1)
        earlier = paths.gather(1, (picks // count)[..., None].expand(-1, -1, gap))
        paths = torch.cat([earlier, top_counts[:, gap].gather(1, picks % count)[..., None]], 2)
    paths = torch.where(totals[..., None].isfinite(), paths, usual[:, None])
    others = (paths == usual[:, None]).all(2).int().argsort(dim=1, stable=True)[:, : count - 1]
    return torch.cat([usual[:, None], paths.gather(1, others[..., None].expand(-1, -1, gaps))], 1)
