"""Handles the unused weights that official fairseq's layers have and later versions lack."""

import re
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

_NAME = re.compile(r"(.*\.)?(layers\.\d+\.(in_proj|out_proj|fc1|fc2)_(weight|bias)|_float_tensor)")


def tolerate_unused_weights(model: nn.Module) -> None:
    """Let a model load checkpoints of either fairseq, and make DDP ignore unused weights."""
    model.register_load_state_dict_pre_hook(_reconcile)
    for name, buffer in model.named_buffers():
        if _NAME.fullmatch(name):
            buffer.zero_()  # fairseq leaves it uninitialised.
    for module in model.modules():
        if hasattr(module, "can_use_fastpath"):  # Only this path reads them; torch 2 breaks it.
            module.can_use_fastpath = False  # type: ignore[assignment]
    if names := [name for name, _ in model.named_parameters() if _NAME.fullmatch(name)]:
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, names)


def _reconcile(model: nn.Module, weights: dict[str, Any], *_: Any) -> None:
    own = model.state_dict()
    for name in filter(_NAME.fullmatch, own.keys() | weights.keys()):
        if name in own:
            weights[name] = own[name]
        else:
            del weights[name]
