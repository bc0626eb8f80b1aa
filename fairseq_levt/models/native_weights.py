"""Collects the weights and settings that csrc/runtime/weights.h looks up by name."""

import math
from typing import Any

import numpy as np

from fairseq_levt.models.config import NetworkConfig, StackConfig
from fairseq_levt.ops.runtime.packing import PANEL, Arrays, output_layer, padded


class NamedWeights:
    """The named arrays of an encoder and a decoder, to which a backend adds its own."""

    def __init__(
        self,
        packed: Arrays,
        config: NetworkConfig,
        word_bias: np.ndarray,
        *,
        decoder_layers: int,
        lattice_length: int = 0,
    ) -> None:
        self.arrays = with_whole_biases({**packed, **output_layer(packed)})
        source = "embedding" if config.share_source_embedding else "encoder.embedding"
        self._alias("encoder.input", source)
        self._alias("input", "embedding")
        self._alias("output", "token_head" if "token_head.rows" in packed else "embedding")
        positions = max(config.decoder.max_positions, lattice_length)
        encoder = config.encoder
        self._add_stack("encoder.", encoder, encoder.layers, encoder.max_positions)
        self._add_stack("", config.decoder, decoder_layers, positions)
        self.add("encoder.", vocabulary=config.source_vocabulary)
        self.add(
            vocabulary=config.target_vocabulary,
            word_bias=padded(word_bias, PANEL),
            source_bos=config.source_bos,
            role_count=len(packed.get("encoder.roles.rows", ())),
        )

    def add(self, prefix: str = "", **values: np.ndarray | float) -> None:
        """Add named values. Arrays keep their type; numbers and booleans become float64."""
        for name, value in values.items():
            is_array = isinstance(value, np.ndarray)
            self.arrays[prefix + name] = np.asarray(value, None if is_array else np.float64)

    def _alias(self, name: str, table: str) -> None:
        for part in (".rows", ".row_scales"):
            if table + part in self.arrays:
                self.arrays[name + part] = self.arrays[table + part]

    def _add_stack(self, prefix: str, config: StackConfig, layers: int, positions: int) -> None:
        from_start, from_end = position_tables(config, positions)
        self.add(
            prefix,
            width=config.width,
            ffn_width=config.ffn_width,
            heads=config.heads,
            layers=layers,
            max_positions=positions,
            pre_norm=config.pre_norm,
            neighbour_heads=config.neighbour_heads,
            scale_embedding=config.scale_embedding,
            gelu=config.activation == "gelu",
            from_start=self.arrays.get(f"{prefix}positions.from_start", from_start),
            from_end=from_end,
        )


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
    half = config.width // 2
    rates = np.exp(np.arange(half, dtype=np.float32) * np.float32(-math.log(10000) / (half - 1)))
    angles = np.arange(2, max(count, 32) + 2, dtype=np.float32)[:, None] * rates  # as in fairseq
    table = np.concatenate([np.sin(angles), np.cos(angles)], 1)
    # Flipping puts the high frequencies in the channels where the other table hardly changes.
    # Centring keeps the low frequencies from adding a constant offset.
    from_end = (table[:count] - table[:32].mean(0))[:, ::-1] * config.end_positions
    return table[:count], from_end
