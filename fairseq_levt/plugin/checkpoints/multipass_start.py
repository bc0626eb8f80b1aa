"""Lets a multi-pass decoder start from a trained fairseq Transformer."""

from typing import Any

import torch
from torch import Tensor

from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.checkpoints.settings import refuse_differences
from fairseq_levt.plugin.checkpoints.stock_weights import unsupported_flags
from fairseq_levt.plugin.models.architectures import STOCK_FLAGS
from fairseq_levt.plugin.models.base import ANOTHER_DICTIONARY, FREE_FLAGS
from fairseq_levt.plugin.models.multipass import MultipassModel

_SIDES = ("encoder", "decoder")


def weights_from_transformer(
    state: dict[str, Any], model: MultipassModel, cfg: Any, path: object
) -> dict[str, Tensor]:
    """Return weights with which each pass of `model` computes what the Transformer `state` does.

    `cfg` has the model's flags. The attention to the previous pass starts with no effect.
    """
    args, stored = state["cfg"].model, state["model"]
    if "decoder.layers.0.encoder_attn.q_proj.weight" not in stored or unsupported_flags(args):
        raise LevtError(f"{path} is neither a multi-pass model nor a plain --arch transformer.")
    theirs = {name: getattr(args, name) for name in STOCK_FLAGS if name not in FREE_FLAGS}
    for side in _SIDES:
        theirs[f"{side}_normalize_after"] = not getattr(args, f"{side}_normalize_before")
    flags = model.complete_flags(cfg)
    ours = {name: getattr(flags, name) for name in theirs}
    refuse_differences(theirs, ours, path, is_finetuning=False)
    for side in _SIDES:
        if len(stored[f"{side}.embed_tokens.weight"]) != len(getattr(model, side).dictionary):
            raise LevtError(ANOTHER_DICTIONARY)

    weights = {name: value.cpu() for name, value in model.state_dict().items()}
    for name, value in weights.items():
        old_name = name.replace("encoder.stock.", "encoder.").replace(".to_source.", ".")
        is_new_output = ".to_previous.out_proj." in name
        weights[name] = torch.zeros_like(value) if is_new_output else stored.get(old_name, value)
    return weights
