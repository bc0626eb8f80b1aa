"""Triton kernels for training on a GPU: attention on packed sentences, and a cross-entropy.

Importing this module needs Triton, and registers the operators that `ops.training` calls.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fairseq_levt.ops.training import split_projections

_QUERY_TILE = 32


@triton.jit
def _attention_weights(queries, keys, rows, columns, key_count, head, neighbour_bias, scale):
    scores = tl.dot(queries, tl.trans(keys)) * scale
    distance = tl.abs(columns[None, :] - rows[:, None] - (2 * head - 1)).to(tl.float32)
    scores -= distance * tl.where(head < 2, neighbour_bias, 0.0)
    scores = tl.where(columns[None, :] < key_count, scores, float("-inf"))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    return weights / tl.sum(weights, 1)[:, None]


@triton.jit
def _dropout_factors(seed, rows_of_heads, columns, KEY_TILE: tl.constexpr, DROPOUT: tl.constexpr):
    """Both passes draw the same numbers, so no mask is stored."""
    places = (rows_of_heads[:, None] * KEY_TILE + columns[None, :]).to(tl.int32)
    return tl.where(tl.rand(tl.load(seed), places) >= DROPOUT, 1 / (1 - DROPOUT), 0.0)


@triton.jit
def _span(spans, sentence):
    return tl.load(spans + 2 * sentence), tl.load(spans + 2 * sentence + 1).to(tl.int32)


@triton.jit
def _attend(
    all_queries,
    all_keys,
    all_values,
    all_mixed,
    query_spans,
    key_spans,
    seed,
    query_stride,
    key_stride,
    neighbour_bias,
    scale,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    QUERY_TILE: tl.constexpr,
    KEY_TILE: tl.constexpr,
    DROPOUT: tl.constexpr,
):
    """One program computes one head of one sentence, all of whose keys lie in one tile."""
    sentence, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    first_query, query_count = _span(query_spans, sentence)
    first_key, key_count = _span(key_spans, sentence)
    columns, channels = tl.arange(0, KEY_TILE), head * WIDTH + tl.arange(0, WIDTH)[None, :]
    at_keys = (first_key + columns[:, None]) * key_stride + channels
    is_key = columns[:, None] < key_count
    keys = tl.load(all_keys + at_keys, is_key, 0.0)
    values = tl.load(all_values + at_keys, is_key, 0.0)
    start = 0
    while start < query_count:
        rows = start + tl.arange(0, QUERY_TILE)
        packed, is_query = first_query + rows, rows[:, None] < query_count
        queries = tl.load(all_queries + packed[:, None] * query_stride + channels, is_query, 0.0)
        weights = _attention_weights(
            queries, keys, rows, columns, key_count, head, neighbour_bias, scale
        )
        if DROPOUT > 0:
            weights *= _dropout_factors(seed, packed * HEADS + head, columns, KEY_TILE, DROPOUT)
        mixed = tl.dot(weights.to(values.dtype), values).to(values.dtype)
        tl.store(all_mixed + packed[:, None] * (HEADS * WIDTH) + channels, mixed, is_query)
        start += QUERY_TILE


@triton.jit
def _attend_backward(
    all_queries,
    all_keys,
    all_values,
    mixed_gradients,
    query_gradients,
    key_gradients,
    value_gradients,
    query_spans,
    key_spans,
    seed,
    query_stride,
    key_stride,
    neighbour_bias,
    scale,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    QUERY_TILE: tl.constexpr,
    KEY_TILE: tl.constexpr,
    DROPOUT: tl.constexpr,
):
    """It computes the weights again. The prefix `of_` marks a gradient."""
    sentence, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    first_query, query_count = _span(query_spans, sentence)
    first_key, key_count = _span(key_spans, sentence)
    columns, channels = tl.arange(0, KEY_TILE), head * WIDTH + tl.arange(0, WIDTH)[None, :]
    at_keys = (first_key + columns[:, None]) * key_stride + channels
    is_key = columns[:, None] < key_count
    keys = tl.load(all_keys + at_keys, is_key, 0.0)
    values = tl.load(all_values + at_keys, is_key, 0.0)
    of_keys = tl.zeros((KEY_TILE, WIDTH), tl.float32)
    of_values = tl.zeros((KEY_TILE, WIDTH), tl.float32)
    start = 0
    while start < query_count:
        rows = start + tl.arange(0, QUERY_TILE)
        packed, is_query = first_query + rows, rows[:, None] < query_count
        at_queries = packed[:, None] * query_stride + channels
        at_mixed = packed[:, None] * (HEADS * WIDTH) + channels
        queries = tl.load(all_queries + at_queries, is_query, 0.0)
        of_mixed = tl.load(mixed_gradients + at_mixed, is_query, 0.0)
        weights = _attention_weights(
            queries, keys, rows, columns, key_count, head, neighbour_bias, scale
        )
        kept, of_weights = weights, tl.dot(of_mixed, tl.trans(values))
        if DROPOUT > 0:
            factors = _dropout_factors(seed, packed * HEADS + head, columns, KEY_TILE, DROPOUT)
            kept, of_weights = weights * factors, of_weights * factors
        centred = of_weights - tl.sum(weights * of_weights, 1)[:, None]
        of_scores = (weights * centred * scale).to(keys.dtype)
        tl.store(query_gradients + at_queries, tl.dot(of_scores, keys).to(keys.dtype), is_query)
        of_keys += tl.dot(tl.trans(of_scores), queries)
        of_values += tl.dot(tl.trans(kept.to(keys.dtype)), of_mixed)
        start += QUERY_TILE
    tl.store(key_gradients + at_keys, of_keys.to(keys.dtype), is_key)
    tl.store(value_gradients + at_keys, of_values.to(keys.dtype), is_key)


@triton.jit
def _cross_entropy(
    all_logits, labels, losses, nlls, best, smoothing, CLASSES: tl.constexpr, TILE: tl.constexpr
):
    """One program reads one row of logits, and overwrites it with its gradient."""
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    at_logits, is_class = all_logits + row * CLASSES + columns, columns < CLASSES
    label = tl.load(labels + row).to(tl.int32)
    logits = tl.load(at_logits, is_class, float("-inf")).to(tl.float32)
    top = tl.max(logits, 0)
    tl.store(best + row, tl.min(tl.where(logits == top, columns, CLASSES - 1), 0))
    mean = tl.sum(tl.where(is_class, logits, 0.0), 0) / CLASSES
    at_label = tl.sum(tl.where(columns == label, logits, 0.0), 0)
    weights = tl.exp(logits - top)
    total = tl.sum(weights, 0)
    log_sum = top + tl.log(total)
    tl.store(nlls + row, log_sum - at_label)
    tl.store(losses + row, log_sum - (1 - smoothing) * at_label - smoothing * mean)
    wanted = tl.where(columns == label, 1 - smoothing, 0.0) + smoothing / CLASSES
    tl.store(at_logits, (weights * (1 / total) - wanted).to(all_logits.dtype.element_ty), is_class)


def launch(kernel: Any, programs: int, warps: int, *arguments: Any) -> None:
    """Run `kernel` in so many `programs`, of so many `warps` each."""
    if programs:
        kernel[(programs,)](*arguments, num_warps=warps, num_stages=1)


def _launch_attention(
    kernel: Any,
    matrices: tuple[Tensor, ...],
    query_spans: Tensor,
    key_spans: Tensor,
    seed: Tensor | None,
    longest: int,
    heads: int,
    neighbour_heads: bool,
    dropout: float,
) -> None:
    queries, keys, *_ = matrices
    width, key_tile = queries.size(1) // heads, max(32, 1 << (longest - 1).bit_length())
    numbers = queries.stride(0), keys.stride(0), float(neighbour_heads), width**-0.5
    constants = heads, width, _QUERY_TILE, key_tile, dropout
    arguments = *matrices, query_spans, key_spans, seed, *numbers, *constants
    launch(kernel, len(query_spans) * heads, min(key_tile // 16, 8), *arguments)


def _attention(queries: Tensor, keys_values: Tensor | None, *settings: Any) -> Tensor:
    mixed = _empty_mixed(queries, keys_values)
    _launch_attention(_attend, (*split_projections(queries, keys_values), mixed), *settings)
    return mixed


def _attention_backward(
    gradient: Tensor, queries: Tensor, keys_values: Tensor | None, *settings: Any
) -> list[Tensor]:
    gradients = _empty_gradients(gradient, queries, keys_values)
    inputs, outputs = split_projections(queries, keys_values), split_projections(*gradients)
    _launch_attention(_attend_backward, (*inputs, gradient.contiguous(), *outputs), *settings)
    return gradients


def _empty_mixed(queries: Tensor, keys_values: Tensor | None, *_: Any) -> Tensor:
    return queries.new_empty(queries.size(0), queries.size(1) // (3 if keys_values is None else 1))


def _empty_gradients(
    gradient: Tensor, queries: Tensor, keys_values: Tensor | None, *_: Any
) -> list[Tensor]:
    # The source's keys and values are padded, and the kernel skips the padding.
    of_source = [] if keys_values is None else [torch.zeros_like(keys_values)]
    return [torch.empty_like(queries), *of_source]


# Attention is a pair of operators, so that torch.compile can take a whole layer as one graph.
_ARGUMENTS = (
    "Tensor queries, Tensor? keys_values, Tensor query_spans, Tensor key_spans, Tensor? seed, "
    "SymInt longest, int heads, bool neighbour_heads, float dropout"
)
_FORWARD, _BACKWARD = "fairseq_levt::triton_attention", "fairseq_levt::triton_attention_backward"
torch.library.define(_FORWARD, f"({_ARGUMENTS}) -> Tensor")
torch.library.impl(_FORWARD, ("cpu", "cuda"), _attention)
torch.library.register_fake(_FORWARD, _empty_mixed)
torch.library.define(_BACKWARD, f"(Tensor gradient, {_ARGUMENTS}) -> Tensor[]")
torch.library.impl(_BACKWARD, ("cpu", "cuda"), _attention_backward)
torch.library.register_fake(_BACKWARD, _empty_gradients)


def cross_entropy_(logits: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, ...]:
    """Do the work of `ops.training.cross_entropy_`."""
    rows, classes = logits.shape
    losses, nlls = (logits.new_empty(rows, dtype=torch.float32) for _ in range(2))
    best, tile = labels.new_empty(rows), 1 << (classes - 1).bit_length()
    arguments = logits, labels.contiguous(), losses, nlls, best, float(smoothing), classes, tile
    launch(_cross_entropy, rows, 16 if tile > 4096 else max(tile // 1024, 1), *arguments)
    return losses, nlls, best
