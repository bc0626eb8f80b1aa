"""Beam search optimisation: the reference must stay on the beam, by a margin."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.losses.autoregressive import Autoregressive, cross_entropy, picked, shifted
from fairseq_levt.text.symbols import EOS, PAD


class Violations(NamedTuple):
    rows: Tensor  # [N] the sentence
    starts: Tensor  # [N] where its beam last started from the reference
    rivals: Tensor  # [N, T] the padded prefix that the reference did not beat


@dataclass(frozen=True, kw_only=True)
class BeamMargin:
    """The margin loss. It scores prefixes by log-probability, so ordinary beam search decodes."""

    beam: int
    margin: float
    label_smoothing: float
    likelihood_weight: float

    def __call__(self, model: Autoregressive, targets: Tensor) -> tuple[Tensor, int]:
        """Return the loss, summed over sentences, and the number of margin violations."""
        rows, starts, rivals = self.violations(model, targets)
        both = torch.cat([targets, rivals])
        scores = model.select(torch.cat([apply.copies(targets, 1), rows])).scores(shifted(both))
        references, theirs = picked(scores, both).split([len(targets), len(rows)])
        segment = (rivals != PAD) & (apply.positions(rivals) >= starts[:, None])
        lead = ((references[rows] - theirs) * segment).sum(1)
        likelihood = cross_entropy(scores[: len(targets)], targets, self.label_smoothing).sum()
        return F.relu(self.margin - lead).sum() + self.likelihood_weight * likelihood, len(rows)

    def violations(self, model: Autoregressive, targets: Tensor) -> Violations:
        """Run a beam search beside the reference, and collect the violations of the margin.

        Slot 0 holds the reference, and the others hold the best wrong prefixes. The reference must
        beat the worst of them, and at its end the best. If not, the beam restarts from it.
        """
        (batch, width), slots = targets.shape, self.beam + 1
        sentences = apply.copies(targets, 1)
        decoder = model.select(apply.copies(targets, slots)).incremental_decoder()
        written = targets.new_full((batch * slots, 1), EOS)
        totals = F.pad(
            torch.zeros(batch, 1, device=targets.device), (0, self.beam), value=-torch.inf
        )
        starts, found = torch.zeros_like(sentences), []
        for step in range(width):
            gold = targets[:, step]
            grown = totals[..., None] + decoder.next(written).view(batch, slots, -1)
            reference = grown[sentences, 0, gold]
            grown[sentences, 0, gold] = grown[..., :EOS] = -torch.inf
            best, picks = grown.flatten(1).topk(self.beam)
            words = torch.cat([gold[:, None], picks % grown.size(2)], 1)
            order = (F.pad(picks // grown.size(2), (1, 0)) + sentences[:, None] * slots).flatten()
            decoder.reorder(order)
            written = torch.cat([written[order], words.view(-1, 1)], 1)

            rank = torch.where(gold == EOS, 0, self.beam - 1)
            violated = (reference < best[sentences, rank] + self.margin) & (gold != PAD)
            rivals = written[(sentences * slots + 1 + rank)[violated], 1:]
            found.append((sentences[violated], starts[violated], apply.widen(rivals, width)))
            starts = starts.masked_fill(violated, step + 1)
            best = best.masked_fill(violated[:, None] | (words[:, 1:] == EOS), -torch.inf)
            totals = torch.cat([reference[:, None], best], 1)
        return Violations(*map(torch.cat, zip(*found, strict=True)))
