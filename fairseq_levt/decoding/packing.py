"""Lays a network's weights out for the native decoder; csrc/weights.h reads them in this order."""

from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.nn.config import StackConfig
from fairseq_levt.nn.embedding import Positions
from fairseq_levt.nn.layers import Layer
from fairseq_levt.nn.levenshtein import LevenshteinNetwork

_PANEL = 16


class PackedNetwork(NamedTuple):
    sizes: Tensor
    floats: Tensor
    bytes: Tensor
    source_embedding: Tensor
    target_embedding: Tensor


@torch.no_grad()
def pack(network: LevenshteinNetwork, *, int8: bool) -> PackedNetwork:
    writer, config, encoder = _Writer(int8), network.config, network.encoder
    writer.stack(
        config.encoder, config.source_vocabulary, encoder.positions, encoder.layers, encoder.norm
    )
    writer.stack(
        config.decoder, config.target_vocabulary, network.positions, network.layers, network.norm
    )
    writer.sizes.append(config.source_bos)
    writer.vectors(network.placeholder, network.repeat)
    for route in network.routes:
        writer.sizes += [route.start, route.stop]
    writer.linears(network.deletion_head, network.placeholder_head, network.token_head)
    return PackedNetwork(
        torch.tensor(writer.sizes),
        torch.cat(writer.floats),
        torch.cat(writer.bytes),
        encoder.embedding.weight.detach().contiguous(),
        network.embedding.weight.detach().contiguous(),
    )


class _Writer:
    def __init__(self, int8: bool) -> None:
        self.int8 = int8
        self.sizes: list[int] = []
        self.floats: list[Tensor] = []
        self.bytes = [torch.empty(0, dtype=torch.int8)]

    def vectors(self, *tensors: Tensor) -> None:
        self.floats += [F.pad(t.flatten(), (0, -t.numel() % _PANEL)) for t in tensors]

    def norms(self, *norms: nn.Module) -> None:
        self.vectors(*(parameter for norm in norms for parameter in norm.parameters()))

    def linears(self, *layers: nn.Linear | nn.Embedding) -> None:
        for layer in layers:
            outputs, inputs = layer.weight.shape
            self.sizes += [inputs, outputs]
            bias = getattr(layer, "bias", None)
            self.vectors(torch.zeros(outputs) if bias is None else bias)
            weight = F.pad(layer.weight, (0, 0, 0, -outputs % _PANEL))
            if not self.int8:
                self.vectors(weight.view(-1, _PANEL, inputs).transpose(1, 2))
                continue
            scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-20) / 127
            self.vectors(scales)
            levels = F.pad((weight / scales).round().to(torch.int8), (0, inputs % 2))
            self.bytes.append(
                levels.view(-1, _PANEL, (inputs + 1) // 2, 2).transpose(1, 2).flatten()
            )

    def stack(
        self,
        config: StackConfig,
        vocabulary: int,
        positions: Positions,
        layers: nn.ModuleList,
        norm: nn.Module,
    ) -> None:
        self.sizes += [config.width, config.heads, config.max_positions, vocabulary]
        self.sizes += [config.pre_norm, config.neighbour_heads, config.scale_embedding]
        self.sizes += [config.activation == "gelu", len(layers)]
        self.vectors(positions.from_start, positions.from_end)
        for layer in cast(list[Layer], layers):
            self.linears(layer.self_qkv, layer.self_out, layer.ffn_in, layer.ffn_out)
            self.norms(layer.self_norm, layer.ffn_norm)
            if hasattr(layer, "source_q"):
                self.linears(layer.source_q, layer.source_kv, layer.source_out)
                self.norms(layer.source_norm)
        self.norms(norm)
