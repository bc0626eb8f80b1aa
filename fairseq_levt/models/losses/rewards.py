"""Sentence-level rewards: edit distance, BLEU and chrF."""

import statistics
from collections.abc import Callable, Sequence

import torch
from sacrebleu.metrics import CHRF
from torch import Tensor

from fairseq_levt.models.edits.expert import edit_distances
from fairseq_levt.text.scoring.bleu import make_bleu
from fairseq_levt.text.symbols import PAD

# Maps sentences [B, L] and their targets [B, T] to rewards [B].
Reward = Callable[[Tensor, Tensor], Tensor]
REWARDS = ("distance", "bleu", "chrf", "bleu+chrf")
# A sentence's BLEU or chrF, from 0 to 100, moves about ten times as far as its edit distance.
_METRIC_SCALE = 0.1


def make_reward(
    name: str, to_text: Callable[[Sequence[int]], str], tokenizer: str = "13a"
) -> Reward:
    """Make the reward function `name`, one of `REWARDS`. BLEU uses sacreBLEU's `tokenizer`."""
    if name == "distance":
        return lambda sentences, targets: -edit_distances(sentences, targets).float()
    smoothed = {"smooth_method": "add-k", "effective_order": True}
    metrics = [
        make_bleu(tokenizer, **smoothed) if part == "bleu" else CHRF() for part in name.split("+")
    ]

    def texts(batch: Tensor) -> list[str]:
        return [to_text([token for token in row if token != PAD]) for row in batch.tolist()]

    def reward(sentences: Tensor, targets: Tensor) -> Tensor:
        pairs = zip(texts(sentences), texts(targets), strict=True)
        scores = [
            statistics.fmean(metric.sentence_score(text, [target]).score for metric in metrics)
            for text, target in pairs
        ]
        return torch.tensor(scores, device=sentences.device) * _METRIC_SCALE

    return reward
