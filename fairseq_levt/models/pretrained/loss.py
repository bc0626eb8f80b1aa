"""The imitation losses of the pretrained editor's deletion, placeholder and token policies."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply, noise
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.models.pretrained.config import COUNTS, SIMILARITY_SCALE
from fairseq_levt.models.pretrained.network import PretrainedNetwork
from fairseq_levt.models.pretrained.similarity import SpellingSimilarity
from fairseq_levt.ops import align
from fairseq_levt.text.symbols import PAD

_FROM_NOTHING = 0.4
_RULED_OUT = -1e4


def corrupted_targets(targets: Tensor) -> Tensor:
    """Make training inputs without drafts: empty, or targets with missing and wrong words."""
    words = apply.is_word(targets)
    swaps = (torch.rand(len(targets), device=targets.device) ** 2 * words.sum(1) / 2).round()
    swapped, _ = noise.swap_words(targets, swaps.long())
    dropped = noise.random_words(targets) & noise.coin(targets, 0.5)[:, None]
    dropped |= words & noise.coin(targets, _FROM_NOTHING)[:, None]
    return apply.trim(apply.delete(swapped, dropped)[0])


def imitation_losses(
    network: PretrainedNetwork,
    similarity: SpellingSimilarity,
    sources: Tensor,
    sentences: Tensor,
    targets: Tensor,
    smoothing: float,
) -> dict[Head, HeadLoss]:
    """Compute each head's loss. The three batches have `<s>`, `</s>` and right padding."""
    kept, words = align(sentences, targets, PAD), apply.is_word(sentences)
    read = network.read(sources, sentences)
    deletion = network.deletion_logits(read)[words]
    losses = {Head.DELETION: _loss(F.pad(deletion[:, None], (1, 0)), (kept < 0)[words].long())}

    gaps, counts, firsts = _expert_gaps(kept)
    features = network.gap_features(read, gaps)
    losses[Head.PLACEHOLDER] = _loss(network.count_logits(features, gaps), counts)

    # Fill at least one gap, since data-parallel training needs a gradient for every weight.
    is_real = bool(counts.any())
    counts = counts if is_real else F.one_hot(counts[0], len(counts))
    gaps, counts, firsts, features = (t[counts > 0] for t in (gaps, counts, firsts, features))
    logits, gate = network.word_logits(read, features, gaps, counts, network.config.writable)
    rows = sentences.tolist()
    deleted = [rows[row][left + 1 : right] for row, left, right in gaps.tolist()]
    similarities = torch.from_numpy(similarity(deleted, counts.tolist())).to(logits.device)
    logits = torch.addcmul(logits, SIMILARITY_SCALE * gate, similarities)
    owners = torch.repeat_interleave(counts)
    places = (firsts - counts.cumsum(0) + counts)[owners] + apply.positions(owners[None]).flatten()
    labels = targets[gaps[owners, 0], places]
    used = (labels < logits.size(1)) & is_real
    ruled_out = similarities[used] < 0
    losses[Head.TOKEN] = _loss(logits[used], labels[used], smoothing, ruled_out)
    return losses


def _expert_gaps(kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gaps `[G, 3]` between kept tokens, their counts and first target positions."""
    rows, places = (kept >= 0).nonzero().unbind(1)
    in_target, is_gap = kept[rows, places], rows[:-1] == rows[1:]
    gaps = torch.stack([rows[:-1], places[:-1], places[1:]], 1)[is_gap]
    counts = (in_target.diff() - 1)[is_gap].clamp(max=COUNTS - 1)
    return gaps, counts, in_target[:-1][is_gap] + 1


def _loss(
    logits: Tensor, labels: Tensor, smoothing: float = 0.0, ruled_out: Tensor | None = None
) -> HeadLoss:
    allowed = logits if ruled_out is None else logits.masked_fill(ruled_out, _RULED_OUT)
    scores = allowed.log_softmax(1)
    loss = nll = F.nll_loss(scores, labels, reduction="sum")
    if smoothing and ruled_out is not None:
        loss = (1 - smoothing) * nll - smoothing * scores.masked_fill(ruled_out, 0).mean(1).sum()
    return HeadLoss(loss, nll.detach(), (scores.argmax(1) == labels).sum(), len(labels))
