"""The CTC loss of the first pass, with glancing (Qian et al., 2021).

To save encoded, it never holds the logits of all positions over the whole vocabulary at once.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.levenshtein.config import BLANK_PENALTY
from fairseq_levt.models.levenshtein.first_pass.paths import collapse
from fairseq_levt.models.levenshtein.network import BLANK, LevenshteinNetwork, Upsampled
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.models.losses.softmax import Softmax
from fairseq_levt.ops import ctc
from fairseq_levt.text.symbols import UNK


class FirstPassLoss(NamedTuple):
    """The loss of a first pass, and its output for the policies to learn on."""

    sums: HeadLoss
    sentences: Tensor  # [B, L] the output of the pass without glancing
    too_long: Tensor  # how many targets need more positions than the pass has, and so add no loss


def first_pass_loss(
    network: LevenshteinNetwork,
    softmax: Softmax,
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
    present, layout = upsampled.present, Layout.of(upsampled.present)
    # An alignment needs only the logits of these labels: the blank, and the target's tokens.
    columns = F.pad(targets[:, 1:-1], (1, 0), value=BLANK)
    targets_and_lengths = (columns[:, 1:], present.sum(1), apply.lengths(targets) - 2)

    with torch.no_grad():
        states = network.run_first_pass(upsampled.vectors, layout, encoded)
        path = ctc.best_path(softmax.logits_of(states, columns), *targets_and_lengths)
        aligned, labels = path >= 0, columns.gather(1, path.clamp(min=0))
        guess, decoded = _greedy_paths(layout.pack(states), softmax, present)
        counts = (((guess != labels) & aligned).sum(1) * glancing).long()
        draws = torch.rand(path.shape, device=path.device).masked_fill(~aligned, 2.0)
        shown = draws.argsort(1).argsort(1) < counts[:, None]

    vectors = torch.where(shown[..., None], network.embedding(labels), upsampled.vectors)
    states = network.run_first_pass(vectors, layout, encoded)
    logits = softmax.logits_of(states, columns).float()
    # A shown position forces its token on the alignment, and takes no loss.
    forced = torch.zeros_like(logits).masked_fill(columns[:, None] != labels[..., None], -torch.inf)
    posteriors, totals = ctc.posteriors(
        torch.where(shown[..., None], forced, logits), *targets_and_lengths
    )

    # CTC's gradient is the softmax less the posteriors. So take the cross-entropy at one path, and
    # trade that path's logits for the posteriors' mean.
    has_loss = aligned & ~shown
    states, labels = Layout.of(has_loss).pack_each(states, labels)
    prediction = softmax.predict(states, labels, smoothing=smoothing)
    at_path = (logits.gather(2, path.clamp(min=0)[..., None])[..., 0] * has_loss).sum()
    mean = ((logits * posteriors).sum(2) * has_loss).sum()
    fits = aligned[:, 0]
    total = totals.masked_fill(~fits, 0).sum()
    log_sum = total + mean - mean.detach()  # has the value of `total`, the gradient of `mean`
    sums = HeadLoss(
        loss=prediction.loss + (1 - smoothing) * (at_path - log_sum),
        nll=prediction.nll + at_path.detach() - total,
        correct=(prediction.best == labels).sum(),
        decisions=len(prediction.best),
    )
    return FirstPassLoss(sums, apply.trim(collapse(decoded)), (~fits).sum())


def _greedy_paths(states: Tensor, softmax: Softmax, present: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best path `[B, T]` for packed `states`, without and with a blank penalty."""
    words = softmax.likeliest(states, UNK)
    blank_margin = softmax.margins(states, BLANK, words)
    blanks = torch.full_like(present, BLANK, dtype=torch.long)
    guess, decoded = (
        blanks.masked_scatter(present, words.masked_fill(blank_margin > penalty, BLANK))
        for penalty in (0.0, BLANK_PENALTY)
    )
    return guess, decoded
