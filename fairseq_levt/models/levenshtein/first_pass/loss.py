"""The CTC loss of the first pass, with glancing (Qian et al., 2021).

To save encoded, it never holds the logits of all positions over the whole vocabulary at once.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.levenshtein.config import BLANK_PENALTY
from fairseq_levt.models.levenshtein.first_pass.paths import collapse
from fairseq_levt.models.levenshtein.network import BLANK, LevenshteinNetwork, Upsampled
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.models.losses.softmax import SampledSoftmax
from fairseq_levt.ops import ctc


class FirstPassLoss(NamedTuple):
    """The loss of a first pass, and its output for the policies to learn on."""

    sums: HeadLoss
    sentences: Tensor  # [B, L] the output of the pass without glancing
    too_long: Tensor  # how many targets need more positions than the pass has, and so add no loss


def first_pass_loss(
    network: LevenshteinNetwork,
    output: SampledSoftmax,
    encoded: EncoderOutput,
    upsampled: Upsampled,
    targets: Tensor,
    *,
    glancing: float,
    smoothing: float,
) -> FirstPassLoss:
    """Compute the CTC loss for the sentences `targets` `[B, L]`.

    The pass runs twice. The first run guesses without gradient. For each position that it gets
    wrong, the second run is shown the right label at `glancing` random positions.
    """
    present = upsampled.present
    # An alignment needs only the logits of these labels: the blank, and the target's tokens.
    columns = F.pad(targets[:, 1:-1], (1, 0), value=BLANK)
    targets_and_lengths = (columns[:, 1:], present.sum(1), apply.lengths(targets) - 2)
    column_weights = output.vectors(columns).mT

    with torch.no_grad():
        states = network.first_pass_states(upsampled, encoded)
        path = ctc.best_path(states @ column_weights, *targets_and_lengths)
        aligned, labels = path >= 0, columns.gather(1, path.clamp(min=0))
        guess, decoded = _greedy_paths(states, output, present)
        counts = (((guess != labels) & aligned).sum(1) * glancing).long()
        draws = torch.rand(path.shape, device=path.device).masked_fill(~aligned, 2.0)
        shown = draws.argsort(1).argsort(1) < counts[:, None]

    vectors = torch.where(shown[..., None], network.embedding(labels), upsampled.vectors)
    states = network.first_pass_states(Upsampled(vectors, present), encoded)
    logits = (states @ column_weights).float()
    # A shown position forces its token on the alignment, and takes no loss.
    forced = torch.zeros_like(logits).masked_fill(columns[:, None] != labels[..., None], -torch.inf)
    posteriors, totals = ctc.posteriors(
        torch.where(shown[..., None], forced, logits), *targets_and_lengths
    )

    # CTC's gradient is the softmax less the posteriors. So take the cross-entropy at one path, and
    # trade that path's logits for the posteriors' mean.
    has_loss = aligned & ~shown
    prediction = output.predict(states[has_loss], labels[has_loss], smoothing=smoothing)
    at_path = (logits.gather(2, path.clamp(min=0)[..., None])[..., 0] * has_loss).sum()
    mean = ((logits * posteriors).sum(2) * has_loss).sum()
    fits = aligned[:, 0]
    total = totals.masked_fill(~fits, 0).sum()
    log_sum = total + mean - mean.detach()  # has the value of `total`, the gradient of `mean`
    sums = HeadLoss(
        loss=prediction.loss + (1 - smoothing) * (at_path - log_sum),
        nll=prediction.nll + at_path.detach() - total,
        correct=(prediction.best == labels[has_loss]).sum(),
        decisions=len(prediction.best),
    )
    return FirstPassLoss(sums, apply.trim(collapse(decoded)), (~fits).sum())


def _greedy_paths(states: Tensor, output: SampledSoftmax, present: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best path `[B, T]` for `states` `[B, T, D]`, without and with a blank penalty."""
    packed = states[present]
    words = output.likeliest_words(packed)
    blank = output.vectors(words.new_tensor(BLANK))
    blank_margin = (packed * (blank - output.vectors(words))).sum(1)
    blanks = torch.full_like(present, BLANK, dtype=torch.long)
    guess, decoded = (
        blanks.masked_scatter(present, words.masked_fill(blank_margin > penalty, BLANK))
        for penalty in (0.0, BLANK_PENALTY)
    )
    return guess, decoded
