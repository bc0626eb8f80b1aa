"""Kernels that speed up training on a CPU with AVX2: 8-bit products, attention and a softmax.

They run only inside `fast_kernels()`, which surrounds a training update. Validation and decoding
never use them.
"""

import contextlib
import functools
import platform
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from fairseq_levt.ops.library import load_kernels

_SCHEMAS = {
    "int8_product": "Tensor a, Tensor b, Tensor? bias, bool dithers, bool relu, bool adds, "
    "bool avx512, Tensor(a!) y",
    "softmax_rows": "Tensor(a!) logits, Tensor(b!) log_sums",
    "attention": "Tensor queries, Tensor keys, Tensor values, Tensor spans, bool neighbour_heads, "
    "Tensor(a!) weights, Tensor(b!) mixed",
    "attention_backward": "Tensor queries, Tensor keys, Tensor values, Tensor spans, "
    "Tensor weights, Tensor mixed_gradient, Tensor(a!) query_gradient, Tensor(b!) key_gradient, "
    "Tensor(c!) value_gradient",
}
for _name, _arguments in _SCHEMAS.items():
    torch.library.define(f"fairseq_levt::{_name}", f"({_arguments}) -> ()")

STRIP = 16  # The attention kernel works on this many columns at once.
_enabled = ContextVar("fast_kernels", default=False)


@functools.cache
def is_supported() -> bool:
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return has_avx2 and platform.machine() == "x86_64"


@functools.cache
def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@contextlib.contextmanager
def fast_kernels(enabled: bool = True) -> Iterator[None]:
    """Let the layers and losses use the kernels, if the processor supports them."""
    token = _enabled.set(enabled and is_supported())
    try:
        yield
    finally:
        _enabled.reset(token)


def accepts(x: Tensor) -> bool:
    """Return whether the kernels are switched on, and can work on this tensor."""
    if not (_enabled.get() and x.is_cpu and x.dtype == torch.float32 and x.numel()):
        return False
    load_kernels("cpu")
    return not torch.is_autocast_enabled("cpu")


def int8_product(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    dither: bool = False,
    relu: bool = False,
    add_to: Tensor | None = None,
) -> Tensor:
    """Multiply `a` `[M, K]` by `b` `[K, N]` in 8 bits, with a relative error of about 2%.

    `dither` rounds `a` without bias, which keeps the many small entries of a gradient from
    vanishing. With `add_to` `[M, N]`, the product is added to that tensor in place of a bias.
    """
    y = a.new_empty(len(a), b.size(1)) if add_to is None else add_to
    if a.size(1) != len(b) or not len(b) or y.shape != (len(a), b.size(1)) or y.stride(1) != 1:
        raise ValueError(f"Cannot multiply the shapes {list(a.shape)} and {list(b.shape)}.")
    a, b = (x if 1 in x.stride() else x.contiguous() for x in (a, b))
    adds = add_to is not None
    torch.ops.fairseq_levt.int8_product.default(a, b, bias, dither, relu, adds, has_avx512(), y)
    return y


def softmax_(logits: Tensor) -> Tensor:
    """Turn contiguous `logits` `[N, C]` into probabilities in place; return their log-sum-exp."""
    log_sums = logits.new_empty(len(logits))
    torch.ops.fairseq_levt.softmax_rows.default(logits, log_sums)
    return log_sums


def linear(x: Tensor, weight: Tensor, bias: Tensor, *, relu: bool = False) -> Tensor:
    """Apply a linear layer to `x` `[N, D]`, with 8-bit products forward and backward."""
    return _Linear.apply(x, weight, bias, relu)


def attention(
    queries: Tensor, keys_values: Tensor | None, spans: Tensor, heads: int, neighbour_heads: bool
) -> Tensor:
    """Compute multi-head attention on packed tokens. Returns `[N, D]`.

    Args:
        queries: `[N, D]`. For self-attention `[N, 3 * D]`, with the keys and values beside them.
        keys_values: `[M, 2 * D]`, or None for self-attention.
        spans: `[B, 4]`, each sentence's first query and their count, and the same for its keys.
        heads: Their width must be a multiple of `STRIP`.
        neighbour_heads: Whether the first two heads are biased toward the adjacent tokens.
    """
    return _Attention.apply(queries, keys_values, spans, heads, neighbour_heads)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        y = int8_product(x, weight.T, bias, relu=relu)
        ctx.save_for_backward(x, weight, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, rectified = ctx.saved_tensors
        if rectified is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        return (
            int8_product(gradient, weight),
            int8_product(gradient.T, x, dither=True),
            gradient.sum(0),
            None,
        )


def _parts(queries: Tensor, keys_values: Tensor | None) -> tuple[Tensor, ...]:
    return queries.chunk(3, 1) if keys_values is None else (queries, *keys_values.chunk(2, 1))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys_values: Tensor | None,
        spans: Tensor,
        heads: int,
        neighbour_heads: bool,
    ) -> Tensor:
        parts = _parts(queries, keys_values)
        _, height, _, width = spans.amax(0).tolist()
        weights = queries.new_empty(len(spans), heads, height, -(-width // STRIP) * STRIP)
        mixed = queries.new_empty(parts[0].shape)
        torch.ops.fairseq_levt.attention.default(*parts, spans, neighbour_heads, weights, mixed)
        ctx.save_for_backward(queries, keys_values, spans, weights)
        return mixed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys_values, spans, weights = ctx.saved_tensors
        # The source's keys and values are padded, and the kernel skips the padding.
        gradients = (
            torch.empty_like(queries),
            None if keys_values is None else torch.zeros_like(keys_values),
        )
        torch.ops.fairseq_levt.attention_backward.default(
            *_parts(queries, keys_values),
            spans,
            weights,
            gradient.contiguous(),
            *_parts(*gradients),
        )
        return *gradients, None, None, None
