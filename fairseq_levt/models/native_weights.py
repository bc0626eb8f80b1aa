"""Collects the weights and settings that csrc/runtime/weights.h looks up by name."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.levenshtein.config import Head, LevenshteinConfig
from fairseq_levt.ops.runtime.packing import PANEL, Arrays, output_layer, padded

_STACK_SETTINGS = (
    *("width", "ffn_width", "heads", "layers", "max_positions"),
    *("pre_norm", "neighbour_heads", "scale_embedding"),
)


def levenshtein_arrays(
    packed: Arrays, config: LevenshteinConfig, word_bias: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the arrays that csrc/runtime/network.h reads, by name."""
    arrays = engine_weights(packed)
    source = "embedding" if config.share_source_embedding else "encoder.embedding"
    output = "token_head" if "token_head.rows" in packed else "embedding"
    inputs = {"encoder.input": source, "input": "embedding", "scorer.input": "embedding"}
    for name, table in (inputs | {"output": output}).items():
        parts = [part for part in (".rows", ".row_scales") if table + part in packed]
        arrays |= {name + part: packed[table + part] for part in parts}
    arrays["word_bias"] = padded(word_bias, PANEL)
    numbers = {
        "encoder.vocabulary": config.source_vocabulary,
        "vocabulary": config.target_vocabulary,
        "scorer.vocabulary": config.target_vocabulary,
        "source_bos": config.source_bos,
        "role_count": len(packed.get("encoder.roles.rows", ())),
    }
    routes = {head.name.lower(): config.routes[head] for head in Head}
    for name, route in (routes | {"first_pass": config.first_pass_route}).items():
        numbers |= {f"{name}_route.begin": route.start, f"{name}_route.end": route.stop}
    positions = max(config.decoder.max_positions, config.lattice_length)
    decoder = replace(config.decoder, layers=config.all_layers, max_positions=positions)
    stacks = {"encoder.": config.encoder, "": decoder}
    for prefix, stack in (
        stacks | ({"scorer.": config.scorer} if config.scorer_layers else {})
    ).items():
        from_start, arrays[f"{prefix}from_end"] = position_tables(stack, stack.max_positions)
        arrays[f"{prefix}from_start"] = packed.get(f"{prefix}positions.from_start", from_start)
        numbers |= {prefix + name: getattr(stack, name) for name in _STACK_SETTINGS}
        numbers[f"{prefix}gelu"] = stack.activation == "gelu"
    return arrays | as_arrays(numbers)


def as_arrays(numbers: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Turn named numbers and booleans into the float64 arrays that an engine is opened on."""
    return {name: np.array(value, np.float64) for name, value in numbers.items()}


def engine_weights(packed: Arrays) -> dict[str, np.ndarray]:
    """Add what an engine needs beyond a network's stored weights: its output layer, and padding."""
    return with_whole_biases({**packed, **output_layer(packed)})


def with_whole_biases(packed: Arrays) -> dict[str, np.ndarray]:
    """Pad each linear layer's bias to a whole number of panels, as the kernels require."""
    names = (name.replace(".panels", ".bias") for name in packed if name.endswith(".panels"))
    return {**packed, **{name: padded(packed[name], PANEL) for name in names}}


def network_weights(module: Any) -> dict[str, np.ndarray]:
    """Copy a module's weights to numpy, merging adapters. A tied weight keeps its first name."""
    weights = dict(module.named_parameters())
    for prefix, part in module.named_modules():
        if hasattr(part, "merged"):
            for name, _ in part.named_parameters(prefix):
                del weights[name]
            weights |= {f"{prefix}.{name}": weight for name, weight in part.merged().items()}
    return {name: np.array(weight.detach().numpy()) for name, weight in weights.items()}


def position_tables(config: StackConfig, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return sinusoidal embeddings `[count, D]` of positions from the start, and from the end."""
    from_start, from_end = _sinusoids(config.width, max(count, 32))
    return from_start[:count], from_end[:count] if config.end_positions else 0 * from_end[:count]


@functools.lru_cache(2)  # The stacks of one network often have the same tables.
def _sinusoids(width: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    half = width // 2
    rates = np.exp(np.arange(half, dtype=np.float32) * np.float32(-math.log(10000) / (half - 1)))
    angles = np.arange(2, count + 2, dtype=np.float32)[:, None] * rates  # as in fairseq
    table = np.concatenate([np.sin(angles), np.cos(angles)], 1)
    # Flipping puts the high frequencies in the channels where the other table hardly changes.
    # Centring keeps the low frequencies from adding a constant offset.
    return table, table[:, ::-1] - table[:32].mean(0)[::-1]
