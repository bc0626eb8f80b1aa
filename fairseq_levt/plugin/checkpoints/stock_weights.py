"""Renames the weights of fairseq's Transformer layers to fit this package's layers."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.models.layers.encoder import Encoder
from fairseq_levt.models.layers.transformer import ACTIVATIONS
from fairseq_levt.plugin.checkpoints.reading import read_checkpoint
from fairseq_levt.plugin.models.base import ANOTHER_DICTIONARY

_UNSUPPORTED = (
    *("adaptive_input", "adaptive_softmax_cutoff", "cross_self_attention", "layernorm_embedding"),
    *("no_cross_attention", "no_token_positional_embeddings", "no_decoder_final_norm"),
    *("scale_attn", "scale_fc", "scale_heads", "scale_resids"),
)


def unsupported_flags(args: Any) -> list[str]:
    """List the flags of one of fairseq's models that this package's layers do not support."""
    unsupported = [name for name in _UNSUPPORTED if getattr(args, name, None)]
    unsupported += ["activation_fn"] * (args.activation_fn not in ACTIVATIONS)
    unsupported += [
        name
        for name in ("decoder_input_dim", "decoder_output_dim")
        if getattr(args, name, None) not in (None, args.decoder_embed_dim)
    ]
    return unsupported


def stack_weights(
    old: dict[str, Tensor], side: str, prefix: str, layers: list[str]
) -> dict[str, Tensor]:
    """Convert the named `layers` of one `side`, with its final norm and learned positions."""
    new = {}

    def carry(to: str, *parts: str) -> None:
        for kind in ("weight", "bias"):
            if f"{parts[0]}.{kind}" in old:
                new[f"{prefix}{to}.{kind}"] = torch.cat([old[f"{part}.{kind}"] for part in parts])

    carry("norm", f"{side}.layer_norm")
    if (table := old.get(f"{side}.embed_positions.weight")) is not None:
        # fairseq counts from 2, and has no row for the <s> of a longest sentence.
        new[f"{prefix}positions.from_start"] = torch.cat([table[2:], table[-1:]])
    for index, layer in enumerate(layers):
        to, own, source = f"layers.{index}", f"{layer}.self_attn", f"{layer}.encoder_attn"
        carry(f"{to}.self_qkv", f"{own}.q_proj", f"{own}.k_proj", f"{own}.v_proj")
        carry(f"{to}.source_q", f"{source}.q_proj")
        carry(f"{to}.source_kv", f"{source}.k_proj", f"{source}.v_proj")
        for name, attention in (("self", own), ("source", source)):
            carry(f"{to}.{name}_out", f"{attention}.out_proj")
            carry(f"{to}.{name}_norm", f"{attention}_layer_norm")
        for name, theirs in (("in", "fc1"), ("out", "fc2"), ("norm", "final_layer_norm")):
            carry(f"{to}.ffn_{name}", f"{layer}.{theirs}")
    return new


def copy_encoder(path: Path, encoder: Encoder) -> None:
    """Copy the weights of a fairseq Transformer's encoder, of the same shape, into `encoder`."""
    state = read_checkpoint(path)
    args, old, ours = state["cfg"].model, state["model"], encoder.config
    if "encoder.layers.0.self_attn.q_proj.weight" not in old or unsupported_flags(args):
        raise LevtError(f"{path} is not a plain --arch transformer; give one to --encoder-from.")
    if len(old["encoder.embed_tokens.weight"]) != len(encoder.embedding.weight):
        raise LevtError(ANOTHER_DICTIONARY)
    for name, theirs, own in [
        ("encoder_layers", args.encoder_layers, ours.layers),
        ("encoder_embed_dim", args.encoder_embed_dim, ours.width),
        ("encoder_ffn_embed_dim", args.encoder_ffn_embed_dim, ours.ffn_width),
        ("encoder_attention_heads", args.encoder_attention_heads, ours.heads),
        ("encoder_normalize_after", not args.encoder_normalize_before, not ours.pre_norm),
        ("encoder_learned_pos", args.encoder_learned_pos, ours.learned_positions),
        ("no_scale_embedding", args.no_scale_embedding, not ours.scale_embedding),
        ("activation_fn", args.activation_fn, ours.activation),
    ]:
        if theirs != own:
            cure = f"give {as_flag(name)} {theirs}".removesuffix(" True")
            raise LevtError(
                f"The encoder of {path} has another shape; "
                f"{f'drop {as_flag(name)}' if theirs is False else cure}."
            )
    layers = [f"encoder.layers.{index}" for index in range(ours.layers)]
    weights = stack_weights(old, "encoder", "", layers)
    encoder.load_state_dict(weights | {"embedding.weight": old["encoder.embed_tokens.weight"]})
