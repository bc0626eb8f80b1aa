"""What the native decoders take and give. csrc/runtime/weights.h looks the weights up by name."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.decoding.state import ORIGIN_SHIFT, Hypothesis
from fairseq_levt.nn.backbone import Backbone
from fairseq_levt.nn.config import StackConfig
from fairseq_levt.nn.encoder import Encoder
from fairseq_levt.ops.library import load_kernels

_PANEL = 16  # columns of a matrix that are stored together
_CACHE_LINE = 64


class NamedWeights:
    """Starts with the encoder and the decoder; a family adds its heads and its options."""

    def __init__(self, network: Backbone, decoder_table: nn.Embedding, *, int8: bool) -> None:
        load_kernels("cpu")
        self.int8 = int8
        self.entries: dict[str, Tensor] = {}
        config, encoder = network.config, network.encoder
        self._add_stack("encoder.", config.encoder, encoder.embedding, encoder)
        self._add_stack("decoder.", config.decoder, decoder_table, network)
        roles = torch.zeros(0) if encoder.roles is None else encoder.roles.weight
        self.add(int8=int8, source_bos=config.source_bos, roles=roles, role_count=len(roles))

    def add(self, prefix: str = "", **values: Tensor | float) -> None:
        """Tensors keep their type. Numbers and truth values become float64."""
        for name, value in values.items():
            is_tensor = isinstance(value, Tensor)
            self.entries[prefix + name] = torch.as_tensor(
                value, dtype=None if is_tensor else torch.float64
            )

    @torch.no_grad()
    def add_linears(self, prefix: str = "", **layers: nn.Linear | nn.Embedding) -> None:
        for name, layer in layers.items():
            at = f"{prefix}{name}."
            outputs, inputs = layer.weight.shape
            spare = -outputs % _PANEL
            bias = getattr(layer, "bias", None)
            bias = torch.zeros(outputs) if bias is None else bias
            self.add(at, inputs=inputs, outputs=outputs, bias=F.pad(bias, (0, spare)))
            weight = F.pad(layer.weight, (0, 0, 0, spare))
            if not self.int8:
                self.add(at, panels=weight.view(-1, _PANEL, inputs).transpose(1, 2))
                continue
            scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-20) / 127
            levels = F.pad((weight / scales).round().to(torch.int8), (0, inputs % 2))
            pairs = levels.view(-1, _PANEL, (inputs + 1) // 2, 2)
            self.add(at, scales=scales, panels=pairs.transpose(1, 2))

    def packed(self) -> tuple[Tensor, Tensor, Tensor]:
        """The sorted names, as bytes with a zero after each; `[N, 2]`, each one's offset and size
        in the data; and the data, as bytes. A tensor with two names is stored once."""
        names = sorted(self.entries)
        spans: dict[int, tuple[int, int]] = {}
        blocks, offset = [], 0
        for tensor in {id(tensor): tensor for tensor in self.entries.values()}.values():
            block = tensor.detach().contiguous().view(-1).view(torch.uint8)
            spans[id(tensor)] = offset, len(block)
            blocks += [block, block.new_zeros(-len(block) % _CACHE_LINE)]
            offset += len(block) + len(blocks[-1])
        return (
            torch.tensor(list("".join(f"{name}\0" for name in names).encode()), dtype=torch.uint8),
            torch.tensor([spans[id(self.entries[name])] for name in names]),
            torch.cat(blocks),
        )

    def _add_stack(
        self, prefix: str, config: StackConfig, table: nn.Embedding, stack: Encoder | Backbone
    ) -> None:
        self.add(
            prefix,
            width=config.width,
            heads=config.heads,
            layers=len(stack.layers),
            max_positions=len(stack.positions.from_start),
            vocabulary=len(table.weight),
            pre_norm=config.pre_norm,
            neighbour_heads=config.neighbour_heads,
            scale_embedding=config.scale_embedding,
            gelu=config.activation == "gelu",
            hides_self=config.hides_self,
            positional_attention=config.positional_attention,
            embedding=table.weight,
            from_start=stack.positions.from_start,
            from_end=stack.positions.from_end,
        )
        for name, module in [*stack.layers.named_modules(prefix="layers"), ("norm", stack.norm)]:
            if isinstance(module, nn.Linear):
                self.add_linears(prefix, **{name: module})
            elif isinstance(module, nn.LayerNorm):
                self.add(f"{prefix}{name}.", weight=module.weight, bias=module.bias)


def unpack_hypotheses(words: Tensor, scores: Tensor, tallies: Tensor) -> list[Hypothesis]:
    """From what a native decoder returns; csrc/bindings/binding.h lays that out."""
    (all_words, marks), all_scores = words.tolist(), scores.tolist()
    results, start = [], 0
    for length, steps, passes, met_limit in tallies.tolist():
        own = slice(start, start + length)
        results.append(Hypothesis(all_words[own], all_scores[own], steps, passes, bool(met_limit)))
        results[-1].origins = [mark >> ORIGIN_SHIFT for mark in marks[own]]
        start += length
    return results
