"""An output projection and its label-smoothed cross-entropy, fused.

Logits over a vocabulary are the largest tensor of an update. Here they exist for one chunk of rows
at a time, and turn into their own gradient in place.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_levt.ops import training

# The number of logits in a chunk: few enough for a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK = 1 << 21
_GPU_CHUNK = 1 << 26
_HALF_PRECISION_CHUNK = 1 << 29  # where the logits are never copied to float32
_FEWEST_INT8_CLASSES = 512  # Smaller heads cost little, and keep their precision.


class Prediction(NamedTuple):
    loss: Tensor  # summed over rows, in float32
    nll: Tensor  # the same without smoothing, detached
    best: Tensor  # [N] the likeliest class
    sampled: Tensor  # [N] a drawn class, or the likeliest if none was asked for


class HeadLoss(NamedTuple):
    """The loss and the number of correct decisions of one output head, summed over a batch."""

    loss: Tensor
    nll: Tensor
    correct: Tensor
    decisions: int

    @classmethod
    def of(cls, prediction: Prediction, labels: Tensor) -> "HeadLoss":
        return cls(prediction.loss, prediction.nll, (prediction.best == labels).sum(), len(labels))


def predict(
    states: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    smoothing: float = 0.0,
    sample: bool = False,
    log_counts: Tensor | None = None,
) -> Prediction:
    """Project `states` `[N, D]` by `weight` `[C, D]`, and compute the loss for `labels` `[N]`.

    `log_counts` `[C]` corrects a sampled softmax: it is the log of the number of tokens that each
    class represents, and must be 0 for the labels.
    """
    wants_gradient = torch.is_grad_enabled() and (states.requires_grad or weight.requires_grad)
    settings = (log_counts, smoothing, sample, wants_gradient)
    is_usual = wants_gradient and log_counts is None and not sample
    fits_triton = training.triton_accepts(states) and len(weight) <= training.TRITON_MAX_CLASSES
    fused = _FusedInTriton if is_usual and fits_triton else _Fused
    return Prediction(*fused.apply(states, weight, labels, *settings))


@torch.no_grad()
def likeliest(states: Tensor, weight: Tensor, first: int = 0) -> Tensor:
    """Return the best class `[N]` for each state, from the class `first` on."""
    found, is_half = [], training.triton_accepts(states)
    for part in states.split(_half_precision_rows(weight) if is_half else _chunk_rows(weight)):
        logits = part @ weight.T if is_half else _logits(part, weight)
        # Slicing the weight instead would give rows that a GPU's matrix units cannot use.
        logits[:, :first] = -torch.inf
        found.append(_row_argmax(logits))
    return torch.cat(found)


def log_normalisers(states: Tensor, weight: Tensor) -> Tensor:
    """Return the float32 log-sum-exp `[N]` of each state's logits, computed in chunks."""
    return _Normalisers.apply(states, weight)


def draw(weights: Tensor) -> Tensor:
    """Sample one class for each row of `weights` `[N, C]`, in proportion to its weight.

    It samples a block of classes first, and then a class in that block. On a CPU, this is much
    faster than `torch.multinomial`.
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
        log_counts: Tensor | None,
        smoothing: float,
        sample: bool,
        wants_gradient: bool,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        loss, nll = (states.new_zeros((), dtype=torch.float32) for _ in range(2))
        best, sampled = torch.empty_like(labels), torch.empty_like(labels)
        state_gradient = torch.empty_like(states)
        weight_gradient = torch.zeros_like(weight, dtype=torch.float32)
        # Labels are smoothed toward `prior`. That term needs only the states, and no logits.
        prior = (weight.new_zeros(len(weight)) if log_counts is None else log_counts).float()
        prior = prior.softmax(0)
        rows, mean_class = _chunk_rows(weight), (prior[:, None] * weight).sum(0)
        for start in range(0, len(labels), rows):
            part = slice(start, start + rows)
            label = labels[part, None]
            logits = _logits(states[part], weight, log_counts)
            best[part] = _row_argmax(logits)
            at_label, mean = logits.gather(1, label)[:, 0], (states[part] * mean_class).sum(1)
            probabilities, log_sums = _softmax_in_place(logits)
            nll += (log_sums - at_label).sum()
            loss += (log_sums - (1 - smoothing) * at_label - smoothing * mean).sum()
            sampled[part] = draw(probabilities) if sample else best[part]
            if not wants_gradient:
                continue
            at_labels = probabilities.new_full(label.shape, smoothing - 1)
            gradient = probabilities.scatter_add_(1, label, at_labels).to(states.dtype)
            is_int8, is_frozen = _suits_int8(states, weight), not ctx.needs_input_grad[1]
            if is_int8 and not is_frozen:
                training.int8_product(gradient.T, states[part], dither=True, add_to=weight_gradient)
            elif not is_frozen:
                weight_gradient += _sum_over_rows(gradient, states[part])
            if is_int8:
                state_gradient[part] = training.int8_product(gradient, weight, dither=True)
            else:
                state_gradient[part] = gradient @ weight
        state_gradient -= smoothing * mean_class
        weight_gradient -= prior[:, None] * (smoothing * states.float().sum(0))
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
            *[None] * 5,
        )


class _FusedInTriton(_Fused):
    """The same without sampling, with a kernel that reads each logit once."""

    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        labels: Tensor,
        _: None,
        smoothing: float,
        *__: bool,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        rows, found = _half_precision_rows(weight), []
        weight_gradient = torch.zeros_like(weight, dtype=torch.float32)
        for part, part_labels in zip(states.split(rows), labels.split(rows), strict=True):
            logits = part @ weight.T
            results = training.cross_entropy_(logits, part_labels, smoothing)
            found.append((*results, logits @ weight))
            weight_gradient += _sum_over_rows(logits, part.to(logits.dtype))
        losses, nlls, best, state_gradient = map(torch.cat, zip(*found, strict=True))
        ctx.save_for_backward(state_gradient.to(states.dtype), weight_gradient)
        ctx.weight_dtype, nll = weight.dtype, nlls.sum()
        ctx.mark_non_differentiable(nll, best)
        return losses.sum(), nll, best, best


class _Normalisers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor) -> Tensor:
        results, softmaxes = [], []
        for part in states.split(_chunk_rows(weight)):
            probabilities, log_sums = _softmax_in_place((part @ weight.T).float())
            results.append(log_sums)
            softmaxes.append(probabilities.to(states.dtype))
        ctx.save_for_backward(states, weight, *softmaxes)
        return torch.cat(results)

    @staticmethod
    def backward(ctx: Any, scales: Tensor) -> tuple[Tensor, Tensor]:
        states, weight, *softmaxes = ctx.saved_tensors
        scaled = (states * scales[:, None]).to(states.dtype).split(_chunk_rows(weight))
        weight_gradient = torch.zeros_like(weight, dtype=torch.float32)
        for softmax, part in zip(softmaxes, scaled, strict=True):
            weight_gradient += _sum_over_rows(softmax, part)
        mean_classes = torch.cat([softmax @ weight.to(states.dtype) for softmax in softmaxes])
        return (mean_classes * scales[:, None]).to(states.dtype), weight_gradient.to(weight.dtype)


def _sum_over_rows(gradient: Tensor, states: Tensor) -> Tensor:
    """Multiply `gradient` `[N, C]` and `states` `[N, D]` into a float32 `[C, D]`."""
    # A sum of many rows can overflow float16. Scaling by a power of two loses no precision.
    scale = 1 << (len(states) // 64).bit_length() if states.dtype == torch.float16 else 1
    product = gradient.T @ (states / scale if scale > 1 else states)
    return product.float() * scale if scale > 1 else product.float()


def _chunk_rows(weight: Tensor) -> int:
    rows = max(1, (_CPU_CHUNK if weight.is_cpu else _GPU_CHUNK) // weight.size(0))
    # Each 8-bit product quantises the whole weight again, which only pays off for many rows.
    return max(rows, 512) if training.accepts(weight) else rows


def _half_precision_rows(weight: Tensor) -> int:
    return _HALF_PRECISION_CHUNK // len(weight)


def _suits_int8(states: Tensor, weight: Tensor) -> bool:
    return len(weight) >= _FEWEST_INT8_CLASSES and training.accepts(states)


def _logits(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute float32 logits `[N, C]`."""
    if _suits_int8(states, weight):
        return training.int8_product(states, weight.T, bias)
    logits = (states @ weight.T).float()
    return logits if bias is None else logits.add_(bias)


def _softmax_in_place(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the probabilities `[N, C]` in the logits' memory, and the log-sum-exp `[N]`."""
    if training.accepts(logits):
        return logits, training.softmax_(logits)
    top = logits.amax(1, keepdim=True)
    total = logits.sub_(top).exp_().sum(1, keepdim=True)
    return logits.div_(total), (top + total.log())[:, 0]


def _row_argmax(logits: Tensor) -> Tensor:
    # On a CPU, numpy's argmax is vectorised and torch's is not.
    if logits.is_cpu and logits.dtype == torch.float32:
        return torch.from_numpy(logits.numpy().argmax(1))
    return logits.argmax(1)
