"""Imports a checkpoint of fairseq's built-in `levenshtein_transformer`."""

import dataclasses
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from torch import Tensor

from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.models.levenshtein.config import decoder_depths
from fairseq_levt.plugin.checkpoints.reading import read_checkpoint
from fairseq_levt.plugin.checkpoints.stock_weights import stack_weights, unsupported_flags
from fairseq_levt.plugin.models.architectures import STOCK_FLAGS
from fairseq_levt.plugin.models.base import FORMAT_VERSION
from fairseq_levt.plugin.models.levenshtein import LevtModelConfig, decoder_routing
from fairseq_levt.text.symbols import UNK

_COPIED = (
    *STOCK_FLAGS,
    *("share_all_embeddings", "share_decoder_input_output_embed"),
    *("no_share_discriminator", "no_share_maskpredictor", "share_discriminator_maskpredictor"),
)


def convert_checkpoint(path: Path) -> dict[str, Any]:
    """Return a checkpoint for `--task levt`, without the optimizer's state."""
    state = read_checkpoint(path)
    if "decoder.embed_word_del.weight" not in state["model"]:
        raise LevtError(f"{path} is not a levenshtein_transformer checkpoint; nothing to convert.")
    args, task = state["cfg"].model, state["cfg"].task
    model = _model_config(args)
    cfg = OmegaConf.to_container(state["cfg"], enum_to_str=True)
    assert isinstance(cfg, dict)
    kept = ("data", "source_lang", "target_lang")
    limits = ("max_source_positions", "max_target_positions")
    cfg["task"] = {"_name": "levt", **{name: getattr(task, name, None) for name in kept}}
    cfg["task"] |= {name: getattr(model, name) for name in limits}
    cfg["model"] = dataclasses.asdict(model) | {"_name": "levt"}
    cfg["criterion"] = {"_name": "levt_loss"}
    return {
        "args": None,
        "cfg": cfg,
        "model": _weights(state["model"], model),
        "optimizer_history": state["optimizer_history"],
        "extra_state": {"train_iterator": state["extra_state"]["train_iterator"]},
    }


def _model_config(args: Any) -> LevtModelConfig:
    if unsupported := unsupported_flags(args):
        raise LevtError(
            f"This model was trained with {as_flag(unsupported[0])}, which the levt_* "
            "architectures lack; train it again with one of those."
        )
    asked = [int(depth) for depth in args.early_exit.split(",")]
    exits = [min(depth, args.decoder_layers) for depth in asked]
    config = LevtModelConfig(
        **{name: getattr(args, name) for name in _COPIED if hasattr(args, name)},
        encoder_normalize_after=not args.encoder_normalize_before,
        decoder_normalize_after=not args.decoder_normalize_before,
        no_end_positions=True,
        no_neighbour_heads=True,
        source_bos=True,
        max_source_positions=getattr(args, "max_source_positions", 1024),
        max_target_positions=getattr(args, "max_target_positions", 1024),
    )
    # The built-in model makes a separate decoder as deep as its exit, even past the main one.
    if config.no_share_discriminator:
        exits[0] = asked[0]
    if config.share_discriminator_maskpredictor:
        exits[1] = min(asked[1], asked[0])
    elif config.no_share_maskpredictor:
        exits[1] = asked[1]
    config.early_exit = ",".join(map(str, exits))
    config.no_share_embeddings = not (
        config.share_all_embeddings or config.share_decoder_input_output_embed
    )
    return config


def _weights(old: dict[str, Tensor], config: LevtModelConfig) -> dict[str, Tensor]:
    embedding = old["decoder.embed_tokens.weight"]
    new = {
        "embedding.weight": embedding,
        "encoder.embedding.weight": old["encoder.embed_tokens.weight"],
        "placeholder": embedding[UNK].clone(),  # The built-in model uses <unk> for it.
        "repeat": torch.zeros_like(embedding[UNK]),
        "deletion_head.weight": old["decoder.embed_word_del.weight"],
        "placeholder_head.weight": old["decoder.embed_mask_ins.weight"],
        "token_head.weight": old.get("decoder.output_projection.weight", embedding),
    }

    new |= stack_weights(
        old,
        "encoder",
        "encoder.",
        [f"encoder.layers.{index}" for index in range(config.encoder_layers or 0)],
    )
    stacks = ["layers"] + ["layers_del"] * config.no_share_discriminator
    if config.no_share_maskpredictor and not config.share_discriminator_maskpredictor:
        stacks.append("layers_msk")
    layers = [
        f"decoder.{stack}.{index}"
        for stack, depth in zip(stacks, decoder_depths(*decoder_routing(config)), strict=True)
        for index in range(depth)
    ]
    new |= stack_weights(old, "decoder", "", layers)
    return {f"network.{name}": weight for name, weight in new.items()} | {
        "format_version": torch.tensor([FORMAT_VERSION]),
        "dictionaries": torch.zeros(32, dtype=torch.long),
    }
