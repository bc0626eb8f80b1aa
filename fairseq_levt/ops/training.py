"""The kernels that speed up training, and the rules for when each can take torch's place.

A CPU with AVX2 has 8-bit products, attention and a softmax, in C++. A GPU in half precision has
attention and a cross-entropy, in Triton. They run only inside `fast_kernels()`, which surrounds a
training update. Validation and decoding never use them.
"""

import contextlib
import functools
import importlib
import importlib.util
import platform
import threading
from collections.abc import Iterator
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

_STRIP = 16  # The CPU's attention works on this many columns at once.
# A Triton program holds all keys of a sentence, or all logits of a position, at once.
_TRITON_HEAD_WIDTHS = (16, 32, 64)
_TRITON_MAX_KEYS = 256
TRITON_MAX_CLASSES = 1 << 16


class _Switches(threading.local):
    """Which kernels are on. torch.compile can read this, but not a `ContextVar`."""

    def __init__(self) -> None:
        self.int8 = False
        self.triton_device: str | None = None


_switches = _Switches()


@functools.cache
def is_supported() -> bool:
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return has_avx2 and platform.machine() == "x86_64"


@functools.cache
def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@functools.cache
def triton_device() -> str | None:
    """Return `cuda` if Triton is installed and there is an NVIDIA GPU from Ampere on, or None."""
    is_nvidia = torch.cuda.is_available() and torch.version.cuda
    if is_nvidia and torch.cuda.get_device_capability() >= (8, 0):
        return "cuda" if importlib.util.find_spec("triton") else None
    return None


@functools.cache
def _triton_kernels() -> Any:
    return importlib.import_module("fairseq_levt.ops.triton_kernels")


@contextlib.contextmanager
def fast_kernels(*, int8: bool = True, triton: bool = True) -> Iterator[None]:
    """Let the layers and losses use the CPU's or the GPU's kernels, where those can run."""
    before = _switches.int8, _switches.triton_device
    device = triton_device() if triton else None
    if device:
        _triton_kernels()
    _switches.int8, _switches.triton_device = int8 and is_supported(), device
    try:
        yield
    finally:
        _switches.int8, _switches.triton_device = before


def triton_accepts(x: Tensor) -> bool:
    """Return whether the GPU's kernels are on, and products with `x` are in half precision."""
    device = x.device.type
    if device != _switches.triton_device:
        return False
    return x.dtype in (torch.float16, torch.bfloat16) or torch.is_autocast_enabled(device)


def suits_attention(x: Tensor, heads: int, longest: int, dropout: float) -> bool:
    """Return whether `attention` can serve states `x` `[N, D]`, with up to `longest` keys."""
    head_width = x.size(1) // heads
    if triton_accepts(x):
        return head_width in _TRITON_HEAD_WIDTHS and longest <= _TRITON_MAX_KEYS and dropout < 1
    return accepts(x) and head_width % _STRIP == 0 and not dropout


def accepts(x: Tensor) -> bool:
    """Return whether the CPU's kernels are on, and can work on this tensor."""
    if not (_switches.int8 and x.is_cpu and x.dtype == torch.float32 and x.numel()):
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


def cross_entropy_(logits: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, ...]:
    """Turn contiguous `logits` `[N, C]` that `triton_accepts` into their gradient, in place.

    Returns each row's loss, its loss without smoothing, and its likeliest class, each `[N]`.
    """
    return _triton_kernels().cross_entropy_(logits, labels, smoothing)


def linear(x: Tensor, weight: Tensor, bias: Tensor, *, relu: bool = False) -> Tensor:
    """Apply a linear layer to `x` `[N, D]`, with 8-bit products forward and backward."""
    return _Linear.apply(x, weight, bias, relu)


def attention(
    queries: Tensor,
    keys_values: Tensor | None,
    spans: tuple[Tensor, Tensor],
    *,
    longest: int,
    heads: int,
    neighbour_heads: bool = False,
    dropout: float = 0.0,
) -> Tensor:
    """Compute multi-head attention on packed tokens, if `suits_attention` allows it.

    Args:
        queries: `[N, D]`. For self-attention `[N, 3 * D]`, with the keys and values beside them.
        keys_values: `[M, 2 * D]`, or None for self-attention.
        spans: `[B, 2]` with each sentence's first query and their count, and the same for its keys.
        longest: no sentence has more keys than this.
        neighbour_heads: whether the first two heads are biased toward the adjacent tokens.
        dropout: the share of the attention weights to drop.

    Returns:
        `[N, D]`, the weighted values of all heads.
    """
    if not triton_accepts(queries):
        return _Attention.apply(queries, keys_values, torch.cat(spans, 1), heads, neighbour_heads)
    seed = torch.randint(1 << 62, (1,), device=queries.device) if dropout else None
    # torch.compile refuses one tensor given twice, as the spans are for self-attention.
    settings = spans[0], spans[1].detach(), seed, longest, heads, neighbour_heads, dropout
    return _TritonAttention.apply(queries, keys_values, *settings)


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


def split_projections(queries: Tensor, keys_values: Tensor | None = None) -> tuple[Tensor, ...]:
    """Return views of the queries, keys and values in the arguments of `attention`."""
    return queries.chunk(3, 1) if keys_values is None else (queries, *keys_values.chunk(2, 1))


class _TritonAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.save_for_backward(*arguments[:5])  # the projections, the spans and the seed
        ctx.numbers = arguments[5:]
        return torch.ops.fairseq_levt.triton_attention.default(*arguments)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arguments = *ctx.saved_tensors, *ctx.numbers
        gradients = torch.ops.fairseq_levt.triton_attention_backward.default(gradient, *arguments)
        return *gradients, *[None] * (len(arguments) - len(gradients))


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
        parts = split_projections(queries, keys_values)
        _, height, _, width = spans.amax(0).tolist()
        weights = queries.new_empty(len(spans), heads, height, -(-width // _STRIP) * _STRIP)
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
            *split_projections(queries, keys_values),
            spans,
            weights,
            gradient.contiguous(),
            *split_projections(*gradients),
        )
        return *gradients, None, None, None
