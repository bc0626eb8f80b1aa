"""An output projection and its label-smoothed cross-entropy, fused.

Logits over a vocabulary are the largest tensor of an update. Here they exist for one chunk of rows
at a time, and turn into their own gradient in place.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Logits in a chunk: what a CPU's cache holds, and what keeps a GPU busy.
_CPU_CHUNK = 1 << 21
_GPU_CHUNK = 1 << 26


class Prediction(NamedTuple):
    loss: Tensor  # summed over rows, in float32
    nll: Tensor  # the same without smoothing, detached
    best: Tensor  # [N] the likeliest class
    sampled: Tensor  # [N] a drawn class, or the likeliest if none was asked for


class HeadLoss(NamedTuple):
    """Sums over one head's decisions."""

    loss: Tensor
    nll: Tensor
    correct: Tensor
    decisions: int

    @classmethod
    def of(cls, prediction: Prediction, labels: Tensor) -> "HeadLoss":
        return cls(prediction.loss, prediction.nll, (prediction.best == labels).sum(), len(labels))


def predict(
    states: Tensor, weight: Tensor, labels: Tensor, *, smoothing: float = 0.0, sample: bool = False
) -> Prediction:
    """Scores `states` `[N, D]` against classes `weight` `[C, D]`, for `labels` `[N]`."""
    wants_gradient = torch.is_grad_enabled() and (states.requires_grad or weight.requires_grad)
    return Prediction(*_Fused.apply(states, weight, labels, smoothing, sample, wants_gradient))


@torch.no_grad()
def likeliest(states: Tensor, weight: Tensor) -> Tensor:
    """`[N]`: `predict`'s best classes alone."""
    parts = states.split(_chunk_rows(weight))
    return torch.cat([_row_max((part @ weight.T).float())[1] for part in parts])


def log_normalisers(states: Tensor, weight: Tensor) -> Tensor:
    """`[N]`, in float32: each row's log-sum-exp, for a loss that needs few of its logits."""
    return _Normalisers.apply(states, weight)


def draw(weights: Tensor) -> Tensor:
    """One class for each row of `[N, C]`, in proportion to its weight.

    It draws a block of classes and then one of them: on a CPU, `torch.multinomial` or one long
    running sum would cost more than the projection.
    """
    block = math.gcd(weights.size(1), 64)
    blocks = weights.unflatten(1, (-1, block))
    chosen = _draw_directly(blocks.sum(2))
    rows = torch.arange(len(weights), device=weights.device)
    return chosen * block + _draw_directly(blocks[rows, chosen])


def _draw_directly(weights: Tensor) -> Tensor:
    cumulative = weights.cumsum(1)
    points = (1 - torch.rand_like(cumulative[:, -1:])) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, points)[:, 0].clamp(max=weights.size(1) - 1)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        labels: Tensor,
        smoothing: float,
        sample: bool,
        wants_gradient: bool,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        classes = weight.size(0)
        loss, nll = (states.new_zeros((), dtype=torch.float32) for _ in range(2))
        best, sampled = torch.empty_like(labels), torch.empty_like(labels)
        state_gradient = torch.empty_like(states)
        weight_gradient = torch.zeros_like(weight, dtype=torch.float32)
        # Smoothing and the softmax's divisor work on the states, which are far fewer than logits.
        rows, mean_class = _chunk_rows(weight), weight.float().mean(0)
        for start in range(0, len(labels), rows):
            part = slice(start, start + rows)
            label = labels[part, None]
            logits = (states[part] @ weight.T).float()
            top, best[part] = _row_max(logits)
            shifted = logits.sub_(top[:, None])
            at_label, mean = (
                shifted.gather(1, label)[:, 0],
                (states[part] * mean_class).sum(1) - top,
            )
            probabilities = shifted.exp_()
            total = probabilities.sum(1)
            nll += (total.log() - at_label).sum()
            loss += (total.log() - (1 - smoothing) * at_label - smoothing * mean).sum()
            sampled[part] = draw(probabilities) if sample else best[part]
            if wants_gradient:
                divisor = total[:, None]
                gradient = probabilities.scatter_add_(1, label, (smoothing - 1) * divisor)
                if states.dtype != torch.float32 or torch.is_autocast_enabled(states.device.type):
                    # Half precision could overflow before the division.
                    gradient, divisor = (
                        gradient.div_(divisor).to(states.dtype),
                        divisor.new_ones(()),
                    )
                    weight_gradient += gradient.T @ states[part]
                else:
                    weight_gradient.addmm_(gradient.T, states[part] / divisor)
                state_gradient[part] = gradient @ weight / divisor - smoothing * mean_class
        weight_gradient -= states.float().sum(0) * (smoothing / classes)
        ctx.save_for_backward(state_gradient, weight_gradient)
        ctx.weight_dtype = weight.dtype
        ctx.mark_non_differentiable(nll, best, sampled)
        return loss, nll, best, sampled

    @staticmethod
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        state_gradient, weight_gradient = ctx.saved_tensors
        return (
            (state_gradient.float() * scale).to(state_gradient.dtype),
            (weight_gradient * scale).to(ctx.weight_dtype),
            *[None] * 4,
        )


class _Normalisers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor) -> Tensor:
        results, softmaxes = [], []
        for part in states.split(_chunk_rows(weight)):
            logits = (part @ weight.T).float()
            top = logits.amax(1, keepdim=True)
            total = logits.sub_(top).exp_().sum(1, keepdim=True)
            results.append((top + total.log())[:, 0])
            softmaxes.append(logits.div_(total).to(states.dtype))
        ctx.save_for_backward(states, weight, *softmaxes)
        return torch.cat(results)

    @staticmethod
    def backward(ctx: Any, scales: Tensor) -> tuple[Tensor, Tensor]:
        states, weight, *softmaxes = ctx.saved_tensors
        scaled = (states * scales[:, None]).to(states.dtype).split(_chunk_rows(weight))
        weight_gradient = torch.zeros_like(weight, dtype=torch.float32)
        for softmax, part in zip(softmaxes, scaled, strict=True):
            weight_gradient += softmax.T @ part
        mean_classes = torch.cat([softmax @ weight.to(states.dtype) for softmax in softmaxes])
        return (mean_classes * scales[:, None]).to(states.dtype), weight_gradient.to(weight.dtype)


def _chunk_rows(weight: Tensor) -> int:
    return max(1, (_CPU_CHUNK if weight.is_cpu else _GPU_CHUNK) // weight.size(0))


def _row_max(logits: Tensor) -> tuple[Tensor, Tensor]:
    if not logits.is_cpu:
        return logits.max(1)
    # numpy's argmax is vectorised and torch's is not.
    best = torch.from_numpy(logits.numpy().argmax(1))
    return logits.gather(1, best[:, None])[:, 0], best
