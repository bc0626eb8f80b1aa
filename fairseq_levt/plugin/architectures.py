"""The Levenshtein Transformer's flags and size presets."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from fairseq_levt.errors import LevtError
from fairseq_levt.nn.config import LevenshteinConfig, StackConfig
from fairseq_levt.nn.layers import ACTIVATIONS
from fairseq_levt.plugin.dictionary import TextDictionary
from fairseq_levt.plugin.flags import flag

# Layers, width, feed-forward width, heads.
SIZES = {
    "tiny": (2, 128, 512, 4),
    "small": (3, 256, 1024, 4),
    "base": (6, 512, 2048, 8),
    "big": (6, 1024, 4096, 16),
}
SIZE_FLAGS = ("layers", "embed_dim", "ffn_embed_dim", "attention_heads")


@dataclass
class LevtModelConfig(FairseqDataclass):  # type: ignore[misc]
    # Sizes default to None, because Hydra fills in defaults before a preset runs.
    encoder_layers: Optional[int] = flag(None, "encoder layers")
    encoder_embed_dim: Optional[int] = flag(None, "encoder width")
    encoder_ffn_embed_dim: Optional[int] = flag(None, "encoder feed-forward width")
    encoder_attention_heads: Optional[int] = flag(None, "encoder attention heads")
    decoder_layers: Optional[int] = flag(None, "decoder layers")
    decoder_embed_dim: Optional[int] = flag(None, "decoder width")
    decoder_ffn_embed_dim: Optional[int] = flag(None, "decoder feed-forward width")
    decoder_attention_heads: Optional[int] = flag(None, "decoder attention heads")

    dropout: float = flag(0.1, "dropout on embeddings and on each block's output")
    attention_dropout: float = flag(0.0, "dropout on attention weights")
    activation_dropout: float = flag(0.0, "dropout inside the feed-forward block")
    activation_fn: str = flag("relu", "relu or gelu")
    encoder_normalize_after: bool = flag(False, "post-norm encoder layers instead of pre-norm")
    decoder_normalize_after: bool = flag(False, "post-norm decoder layers instead of pre-norm")
    encoder_learned_pos: bool = flag(False, "learn the encoder's position embeddings")
    decoder_learned_pos: bool = flag(False, "learn the decoder's position embeddings")
    no_scale_embedding: bool = flag(False, "do not scale embeddings by the root of the width")
    no_end_positions: bool = flag(False, "do not add positions counted from the end")
    no_neighbour_heads: bool = flag(False, "do not bias two attention heads toward the neighbours")
    source_bos: bool = flag(False, "put <s> before the source, as fairseq's built-in model does")

    share_all_embeddings: bool = flag(
        False, "one table for source, target and output (the default with a joint dictionary)"
    )
    share_decoder_input_output_embed: bool = flag(
        False, "one table for target and output only (the default with two dictionaries)"
    )
    no_share_embeddings: bool = flag(False, "three separate tables")

    early_exit: Optional[str] = flag(
        None, "decoder layers under the deletion, placeholder and token heads, such as 2,2,6"
    )
    no_share_discriminator: bool = flag(False, "a separate decoder for deletion")
    no_share_maskpredictor: bool = flag(False, "a separate decoder for placeholders")
    share_discriminator_maskpredictor: bool = flag(
        False, "one separate decoder for both deletion and placeholders"
    )

    max_source_positions: int = II("task.max_source_positions")
    max_target_positions: int = II("task.max_target_positions")


def apply_preset(size: str, args: Any) -> None:
    """Fills in the sizes that the user left out. `args` is a namespace or a Hydra config."""
    for side in ("encoder", "decoder"):
        for name, value in zip(SIZE_FLAGS, SIZES[size], strict=True):
            if getattr(args, f"{side}_{name}", None) is None:
                setattr(args, f"{side}_{name}", value)
    # fairseq takes --bf16 to mean a TPU, and this is the first hook after it does so.
    if getattr(args, "bf16", False):
        args.tpu = False


def network_config(
    cfg: LevtModelConfig, source: TextDictionary, target: TextDictionary
) -> LevenshteinConfig:
    encoder = _stack(cfg, "encoder", cfg.max_source_positions)
    decoder = _stack(cfg, "decoder", cfg.max_target_positions)
    can_share = source.digest() == target.digest() and encoder.width == decoder.width
    if cfg.share_all_embeddings and not can_share:
        raise LevtError(
            "--share-all-embeddings needs a joint dictionary and equal encoder and decoder widths; "
            "drop the flag, or prepare the data with one dictionary."
        )
    shares = cfg.share_all_embeddings or cfg.share_decoder_input_output_embed
    if cfg.no_share_embeddings and shares:
        raise LevtError("--no-share-embeddings contradicts a --share-* flag; drop one of them.")
    by_default = not shares and not cfg.no_share_embeddings
    exits, decoders = decoder_routing(cfg)
    return LevenshteinConfig(
        encoder=encoder,
        decoder=decoder,
        source_vocabulary=len(source.loaded_symbols),
        target_vocabulary=len(target.loaded_symbols),
        share_source_embedding=cfg.share_all_embeddings or (by_default and can_share),
        share_output_embedding=not cfg.no_share_embeddings,
        source_bos=cfg.source_bos,
        exits=exits,
        decoders=decoders,
    )


def _stack(cfg: LevtModelConfig, side: str, max_positions: int) -> StackConfig:
    layers, width, ffn_width, heads = (getattr(cfg, f"{side}_{name}") for name in SIZE_FLAGS)
    if min(layers, width, ffn_width, heads) < 1 or width % heads or width % 2 or width < 4:
        raise LevtError(
            f"The {side} has {layers} layers, width {width} and {heads} heads; "
            "give positive sizes, "
            f"and an even --{side}-embed-dim that --{side}-attention-heads divides."
        )
    if cfg.activation_fn not in ACTIVATIONS:
        raise LevtError(f"--activation-fn is {cfg.activation_fn}; choose relu or gelu.")
    return StackConfig(
        layers=layers,
        width=width,
        ffn_width=ffn_width,
        heads=heads,
        max_positions=max_positions + 1,  # fairseq's limit does not count <s>
        pre_norm=not getattr(cfg, f"{side}_normalize_after"),
        learned_positions=getattr(cfg, f"{side}_learned_pos"),
        end_positions=not cfg.no_end_positions,
        neighbour_heads=not cfg.no_neighbour_heads,
        scale_embedding=not cfg.no_scale_embedding,
        activation=cfg.activation_fn,
        dropout=cfg.dropout,
        attention_dropout=cfg.attention_dropout,
        activation_dropout=cfg.activation_dropout,
    )


def decoder_routing(cfg: LevtModelConfig) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For the deletion, placeholder and token heads: the depth that each reads, and its decoder."""
    deletion = int(cfg.no_share_discriminator or cfg.share_discriminator_maskpredictor)
    own = deletion + 1 if cfg.no_share_maskpredictor else 0
    decoders = (deletion, deletion if cfg.share_discriminator_maskpredictor else own, 0)
    layers = cfg.decoder_layers or 0
    if cfg.early_exit is None:
        return (layers,) * 3, decoders
    exits = tuple(
        int(part) if part.strip().isdecimal() else 0 for part in cfg.early_exit.split(",")
    )
    if len(exits) != 3 or any(
        depth < 1 or (depth > layers and not separate)
        for depth, separate in zip(exits, decoders, strict=True)
    ):
        raise LevtError(
            f"--early-exit is {cfg.early_exit}; give three depths from 1 to {layers}, "
            f"such as 1,1,{layers}."
        )
    return exits, decoders
