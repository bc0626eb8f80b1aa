"""Samples from log-probabilities, and averages those of an ensemble."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_levt.decoding.options import Sampling
from fairseq_levt.models.losses.cross_entropy import draw


def mean_probability(each: Sequence[Tensor]) -> Tensor:
    if len(each) == 1:
        return each[0]
    return torch.stack(list(each)).logsumexp(0) - math.log(len(each))


def sample(sampling: Sampling, scores: Tensor) -> Tensor:
    """Sample a class `[...]` from log-probabilities `[..., C]`."""
    probabilities = (scores / sampling.temperature).softmax(-1).flatten(0, -2)
    if not sampling.top_k and sampling.top_p == 1:
        return draw(probabilities).view(scores.shape[:-1])
    classes = scores.size(-1)
    top, choices = probabilities.topk(min(sampling.top_k or classes, classes), 1)
    top = top * (top.cumsum(1) - top < sampling.top_p)
    return choices.gather(1, draw(top)[:, None]).view(scores.shape[:-1])
