"""Lets fairseq's own Transformer train with the 8-bit products that our layers use."""

import contextlib
import functools
from collections.abc import Iterator

import torch.nn.functional as F
from fairseq.modules import MultiheadAttention
from torch import Tensor, nn

from fairseq_levt.ops import training


@contextlib.contextmanager
def int8_layers(model: nn.Module) -> Iterator[None]:
    """Send the model's linear layers through the kernels, wherever those accept the input."""
    linears = [module for module in model.modules() if type(module) is nn.Linear]
    # Otherwise attention would hand its weights to torch's fused function, and never call them.
    fused = [
        module
        for module in model.modules()
        if isinstance(module, MultiheadAttention) and not module.skip_embed_dim_check
    ]
    try:
        for attention in fused:
            attention.skip_embed_dim_check = True
        for layer in linears:
            vars(layer)["forward"] = functools.partial(_forward, layer)
        yield
    finally:
        for attention in fused:
            attention.skip_embed_dim_check = False
        for layer in linears:
            vars(layer).pop("forward", None)


def _forward(layer: nn.Linear, x: Tensor) -> Tensor:
    if not training.accepts(x):
        return F.linear(x, layer.weight, layer.bias)
    bias = x.new_zeros(layer.out_features) if layer.bias is None else layer.bias
    y = training.linear(x.reshape(-1, x.size(-1)), layer.weight, bias)
    return y.unflatten(0, x.shape[:-1])
