"""What the native decoders take and give. csrc/weights.h reads the weights in this order."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.decoding.state import Hypothesis
from fairseq_levt.nn.backbone import Backbone
from fairseq_levt.nn.config import StackConfig
from fairseq_levt.nn.encoder import Encoder
from fairseq_levt.nn.layers import Layer

_PANEL = 16


class WeightWriter:
    """Starts with the encoder and the decoder; a family adds its heads."""

    @torch.no_grad()
    def __init__(self, network: Backbone, decoder_table: nn.Embedding, *, int8: bool) -> None:
        self.int8 = int8
        self.sizes: list[int] = []
        self.floats: list[Tensor] = []
        self.bytes = [torch.empty(0, dtype=torch.int8)]
        config, encoder = network.config, network.encoder
        self.tables = [encoder.embedding, decoder_table]
        self._stack(config.encoder, encoder.embedding, encoder)
        self._stack(config.decoder, decoder_table, network)
        self.sizes.append(config.source_bos)

    def packed(self) -> list[Tensor]:
        """The sizes, the floats, the bytes, and the encoder's and the decoder's embeddings."""
        blocks = [torch.tensor(self.sizes), torch.cat(self.floats), torch.cat(self.bytes)]
        return [t.detach().contiguous() for t in (*blocks, *(t.weight for t in self.tables))]

    def vectors(self, *tensors: Tensor) -> None:
        self.floats += [F.pad(t.flatten(), (0, -t.numel() % _PANEL)) for t in tensors]

    def norms(self, *norms: nn.Module) -> None:
        self.vectors(*(parameter for norm in norms for parameter in norm.parameters()))

    @torch.no_grad()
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

    def _stack(self, config: StackConfig, table: nn.Embedding, stack: Encoder | Backbone) -> None:
        self.sizes += [config.width, config.heads, config.max_positions, len(table.weight)]
        self.sizes += [config.pre_norm, config.neighbour_heads, config.scale_embedding]
        self.sizes += [config.activation == "gelu", config.hides_self]
        self.sizes += [config.positional_attention, len(stack.layers)]
        self.vectors(stack.positions.from_start, stack.positions.from_end)
        for layer in cast(list[Layer], stack.layers):
            self.linears(layer.self_qkv, layer.self_out, layer.ffn_in, layer.ffn_out)
            self.norms(layer.self_norm, layer.ffn_norm)
            if config.positional_attention:
                self.linears(layer.position_qk, layer.position_v, layer.position_out)
                self.norms(layer.position_norm)
            if hasattr(layer, "source_q"):
                self.linears(layer.source_q, layer.source_kv, layer.source_out)
                self.norms(layer.source_norm)
        self.norms(stack.norm)


def unpack_hypotheses(words: Tensor, scores: Tensor, tallies: Tensor) -> list[Hypothesis]:
    """From what a native decoder returns; csrc/binding.h lays that out."""
    all_words, all_scores = words.tolist(), scores.tolist()
    results, start = [], 0
    for length, steps, passes in tallies.tolist():
        stop = start + length
        results.append(Hypothesis(all_words[start:stop], all_scores[start:stop], steps, passes))
        start = stop
    return results
