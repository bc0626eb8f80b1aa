"""Removes the encoder layers and feed-forward units that contribute least, without training.

Each feed-forward block's output layer is then fitted by least squares to what the full network
computes on some text. For units, this is the Optimal Brain Surgeon (Hassibi and Stork, 1993).
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.models.layers.transformer import Layer
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork

Hook = Callable[[nn.Module, Any, Tensor], None]

_RIDGE = 0.05  # of a unit's mean energy; it keeps the weights of a rare unit as they are
_UNITS_AT_ONCE = 32  # are removed before the others are ranked again


class Block:
    """What a feed-forward block has seen. Its units have a last one added, for the bias."""

    def __init__(self, layer: Layer) -> None:
        self.layer, size = layer, layer.config.ffn_width + 1
        self.gram = torch.zeros(size, size)  # the sum of the units' outer products
        # The same, of the units and of what the removed layers after this one would add.
        self.missing = torch.zeros(size, layer.config.width)
        self._units = self._states = torch.empty(0)

    def hooks(self, last_removed: nn.Module | None) -> dict[nn.Module, Hook]:
        hooks: dict[nn.Module, Hook] = {self.layer.ffn_out: self._see_units}
        if last_removed:
            hooks |= {self.layer: self._see_states, last_removed: self._see_later_states}
        return hooks

    def _see_units(self, module: nn.Module, inputs: Any, output: Tensor) -> None:
        self._units = F.pad(inputs[0], (0, 1), value=1.0)
        self.gram.addmm_(self._units.T, self._units)

    def _see_states(self, module: nn.Module, inputs: Any, output: Tensor) -> None:
        self._states = output

    def _see_later_states(self, module: nn.Module, inputs: Any, output: Tensor) -> None:
        self.missing.addmm_(self._units.T, output - self._states)

    def fitted(self, width: int) -> dict[str, Tensor]:
        """Return the layer's weights, with only `width` units left."""
        layer, gram = self.layer, self.gram.double()
        ridge = _RIDGE * gram.diagonal()[:-1].mean() + 1e-8
        inverse = torch.linalg.inv(gram + ridge * torch.eye(len(gram)))
        outputs = torch.cat([layer.ffn_out.weight.T, layer.ffn_out.bias[None]])
        outputs = outputs + inverse @ self.missing.double()
        units = torch.arange(len(gram) - 1)
        while len(units) > width:
            losses = outputs.square().sum(1) / inverse.diagonal()
            gone = losses[:-1].argsort()[: min(_UNITS_AT_ONCE, len(units) - width)]
            stays = torch.ones(len(inverse), dtype=torch.bool).index_fill(0, gone, False)
            shares = torch.linalg.solve(inverse[gone][:, gone], inverse[gone][:, stays]).T
            outputs = outputs[stays] - shares @ outputs[gone]
            inverse = inverse[stays][:, stays] - shares @ inverse[gone][:, stays]
            units = units[stays[:-1]]
        return layer.state_dict() | {
            "ffn_in.weight": layer.ffn_in.weight[units],
            "ffn_in.bias": layer.ffn_in.bias[units],
            "ffn_out.weight": outputs[:-1].T,
            "ffn_out.bias": outputs[-1],
        }


@torch.no_grad()
def prune(
    network: LevenshteinNetwork,
    run: Callable[[], object],
    *,
    encoder_layers: int,
    encoder_ffn_width: int,
    decoder_ffn_width: int,
) -> LevenshteinNetwork:
    """Return a smaller copy of a network.

    Args:
        network: the full network, which is not changed.
        run: takes it through some typical text. It is called twice if layers are removed.
        encoder_layers: how many to keep.
        encoder_ffn_width: how many units to keep in each of them.
        decoder_ffn_width: the same, for the decoders and the scorer.
    """
    config, encoder = network.config, network.encoder.layers
    kept = _busiest_layers(encoder, encoder_layers, run)
    config = dataclasses.replace(
        config,
        encoder=dataclasses.replace(config.encoder, layers=len(kept), ffn_width=encoder_ffn_width),
        decoder=dataclasses.replace(config.decoder, ffn_width=decoder_ffn_width),
    )
    small = LevenshteinNetwork(config).eval()
    # The full network's layer for each of the small one's, and the last that is removed after it.
    origins: dict[str, Any] = {name: (layer, None) for name, layer in _layers(network).items()}
    for new, (old, after) in enumerate(zip(kept, [*kept[1:], len(encoder)], strict=True)):
        last_removed = encoder[after - 1] if after > old + 1 else None
        origins[f"encoder.layers.{new}"] = encoder[old], last_removed
    weights, blocks, hooks = network.state_dict(), {}, dict[nn.Module, Hook]()
    for name, layer in _layers(small).items():
        origin, last_removed = origins[name]
        weights |= origin.state_dict(prefix=f"{name}.")
        if last_removed or layer.config.ffn_width < origin.config.ffn_width:
            blocks[name] = Block(origin)
            hooks |= blocks[name].hooks(last_removed)
    with _hooked(hooks):
        run()
    for name, block in blocks.items():
        fitted = block.fitted(_layers(small)[name].config.ffn_width)
        weights |= {f"{name}.{key}": weight for key, weight in fitted.items()}
    small.load_state_dict({name: weights[name] for name in small.state_dict()})
    return small


def _layers(network: nn.Module) -> dict[str, Layer]:
    return {name: part for name, part in network.named_modules() if isinstance(part, Layer)}


def _busiest_layers(layers: nn.ModuleList, count: int, run: Callable[[], object]) -> list[int]:
    """Choose the first layer, and those that turn their states furthest (Men et al., 2024)."""
    turns = dict.fromkeys(layers, 0.0)

    def see(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        turns[layer] += (1 - F.cosine_similarity(inputs[0], output)).sum().item()

    if count < len(layers):
        with _hooked(dict.fromkeys(layers, see)):
            run()
    ranked = sorted(range(1, len(layers)), key=lambda index: -turns[layers[index]])
    return [0, *sorted(ranked[: count - 1])]


@contextlib.contextmanager
def _hooked(hooks: dict[nn.Module, Hook]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, hook in hooks.items():
            stack.enter_context(module.register_forward_hook(hook))
        yield
