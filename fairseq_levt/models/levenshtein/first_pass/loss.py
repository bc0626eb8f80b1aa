"""CTC's loss, with glancing (Qian et al., 2021). No tensor of all positions' logits ever exists."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.encoder import Memory
from fairseq_levt.models.levenshtein.config import BLANK_PENALTY
from fairseq_levt.models.levenshtein.first_pass.paths import collapse
from fairseq_levt.models.levenshtein.network import BLANK, LevenshteinNetwork, Upsampled
from fairseq_levt.models.losses.candidates import OutputLayer
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.ops import ctc


class FirstPassLoss(NamedTuple):
    sums: HeadLoss
    sentences: Tensor  # [B, L] what the pass wrote before it was shown anything
    too_long: Tensor  # how many targets do not fit their lattice, and so teach it nothing


def first_pass_loss(
    network: LevenshteinNetwork,
    output: OutputLayer,
    memory: Memory,
    upsampled: Upsampled,
    targets: Tensor,
    *,
    glancing: float,
    smoothing: float,
) -> FirstPassLoss:
    """`targets` `[B, L]` are sentences. `glancing` positions are shown for each wrong guess."""
    present = upsampled.present
    columns = F.pad(targets[:, 1:-1], (1, 0), value=BLANK)
    pair = (columns[:, 1:], present.sum(1), apply.lengths(targets) - 2)
    column_weights = output.vectors(columns).mT

    with torch.no_grad():
        states = network.first_pass_states(upsampled, memory)
        path = ctc.best_path(states @ column_weights, *pair)
        aligned, labels = path >= 0, columns.gather(1, path.clamp(min=0))
        guess, written = _guesses(states, output, present)
        counts = (((guess != labels) & aligned).sum(1) * glancing).long()
        draws = torch.rand(path.shape, device=path.device).masked_fill(~aligned, 2.0)
        shown = draws.argsort(1).argsort(1) < counts[:, None]

    vectors = torch.where(shown[..., None], network.embedding(labels), upsampled.vectors)
    states = network.first_pass_states(Upsampled(vectors, present), memory)
    logits = (states @ column_weights).float()
    # A shown position forces its token on the alignment, and takes no loss.
    forced = torch.zeros_like(logits).masked_fill(columns[:, None] != labels[..., None], -torch.inf)
    posteriors, totals = ctc.posteriors(torch.where(shown[..., None], forced, logits), *pair)

    # CTC's gradient is the softmax less the posteriors. So take the cross-entropy at one path, and
    # trade that path's logits for the posteriors' mean.
    learns = aligned & ~shown
    prediction = output.predict(states[learns], labels[learns], smoothing=smoothing)
    at_path = (logits.gather(2, path.clamp(min=0)[..., None])[..., 0] * learns).sum()
    mean = ((logits * posteriors).sum(2) * learns).sum()
    fits = aligned[:, 0]
    total = totals.masked_fill(~fits, 0).sum()
    log_sum = total + mean - mean.detach()  # the value of the one, and the gradient of the other
    sums = HeadLoss(
        loss=prediction.loss + (1 - smoothing) * (at_path - log_sum),
        nll=prediction.nll + at_path.detach() - total,
        correct=(prediction.best == labels[learns]).sum(),
        decisions=len(prediction.best),
    )
    return FirstPassLoss(sums, apply.trim(collapse(written)), (~fits).sum())


def _guesses(states: Tensor, output: OutputLayer, present: Tensor) -> tuple[Tensor, Tensor]:
    """Two paths `[B, T]`: the likeliest, and the one that decoding would take."""
    packed = states[present]
    words = output.likeliest_words(packed)
    blank_lead = (packed * (output.vectors(words.new_tensor(BLANK)) - output.vectors(words))).sum(1)
    blanks = torch.full_like(present, BLANK, dtype=torch.long)
    guess, written = (
        blanks.masked_scatter(present, words.masked_fill(blank_lead > penalty, BLANK))
        for penalty in (0.0, BLANK_PENALTY)
    )
    return guess, written
