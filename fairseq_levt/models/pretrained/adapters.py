"""Low-rank adapters (Hu et al., 2022). A CPU runs the frozen weights under them in int8."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_levt.models.native_weights import with_whole_biases
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.ops.runtime.packing import pack_linear

_GAIN = 24  # Divided by the rank, so that one learning rate suits all ranks and the heads.


class AdaptedLinear(nn.Module):
    """A frozen linear layer plus a trainable low-rank update (LoRA)."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = linear.requires_grad_(False).weight, linear.bias
        outputs, inputs = self.weight.shape
        self.down = nn.Parameter(torch.randn(rank, inputs) * inputs**-0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))
        self.gain = _GAIN / rank
        self._products: dict[int, tuple[_Product, _Product]] = {}

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.is_cpu and x.dtype == torch.float32:
            frozen = _Frozen.apply(x, *self._both_ways())
        else:
            frozen = F.linear(x, self.weight, self.bias)
        low = self.gain * F.linear(x, self.down)
        return frozen.addmm_(low, self.up.T.to(low.dtype))

    def merged(self) -> dict[str, Tensor]:
        """Return the weight and bias of a plain linear layer that computes the same function."""
        return {"weight": self.weight + self.gain * self.up @ self.down, "bias": self.bias}

    def _both_ways(self) -> "tuple[_Product, _Product]":
        version = self.weight._version  # Loading a checkpoint changes it.
        if version not in self._products:
            weight, bias = self.weight.detach().numpy(), self.bias.detach().numpy()
            self._products = {version: (_Product(weight, bias), _Product(weight.T, None))}
        return self._products[version]


def add_adapters(layer: nn.Module, rank: int) -> None:
    for name, part in list(layer.named_children()):
        if isinstance(part, nn.Linear):
            setattr(layer, name, AdaptedLinear(part, rank))


class _Product:
    def __init__(self, weight: np.ndarray, bias: np.ndarray | None) -> None:
        self.outputs, inputs = weight.shape
        arrays = with_whole_biases(pack_linear("layer", weight, bias, int8=True))
        sizes = {"inputs": np.array(float(inputs)), "outputs": np.array(float(self.outputs))}
        self.engine = Engine("linear", arrays | sizes)

    def __call__(self, x: Tensor) -> Tensor:
        y = x.new_empty(len(x), self.outputs)
        self.engine("project", x=x.detach().contiguous(), y=y, repeats=1)
        return y


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, forward: _Product, backward: _Product) -> Tensor:
        ctx.product = backward
        return forward(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.product(gradient), None, None
