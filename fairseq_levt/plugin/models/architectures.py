"""The flags and size presets that the families share."""

from dataclasses import dataclass, replace
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from fairseq_levt.errors import LevtError, check_choice
from fairseq_levt.models.config import NetworkConfig, StackConfig
from fairseq_levt.models.layers.transformer import ACTIVATIONS
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.flags import flag

# Layers, width, feed-forward width, heads.
SIZES = {
    "tiny": (2, 128, 512, 4),
    "small": (3, 256, 1024, 4),
    "base": (6, 512, 2048, 8),
    "big": (6, 1024, 4096, 16),
}
SIZE_FLAGS = ("layers", "embed_dim", "ffn_embed_dim", "attention_heads")
# The flags that fairseq's Transformer has under the same name and meaning.
STOCK_FLAGS = (
    *(f"{side}_{name}" for side in ("encoder", "decoder") for name in (*SIZE_FLAGS, "learned_pos")),
    *("dropout", "attention_dropout", "activation_dropout", "activation_fn", "no_scale_embedding"),
)


@dataclass
class TransformerFlags(FairseqDataclass):  # type: ignore[misc]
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

    share_all_embeddings: bool = flag(
        False, "one table for source, target and output (the default with a joint dictionary)"
    )
    share_decoder_input_output_embed: bool = flag(
        False, "one table for target and output only (the default with two dictionaries)"
    )
    no_share_embeddings: bool = flag(False, "three separate tables")

    max_source_positions: int = II("task.max_source_positions")
    max_target_positions: int = II("task.max_target_positions")


@dataclass
class BackboneFlags(TransformerFlags):
    no_end_positions: bool = flag(False, "do not add positions counted from the end")
    no_neighbour_heads: bool = flag(False, "do not bias two attention heads toward the neighbours")


def apply_preset(size: str, args: Any) -> None:
    """Fill in the sizes that the user left out. `args` is a namespace or a Hydra config."""
    for side in ("encoder", "decoder"):
        for name, value in zip(SIZE_FLAGS, SIZES[size], strict=True):
            if getattr(args, f"{side}_{name}", None) is None:
                setattr(args, f"{side}_{name}", value)
    undo_tpu(args)


def undo_tpu(args: Any) -> None:
    """Undo fairseq's assumption that --bf16 means a TPU. A preset is the first hook after it."""
    if getattr(args, "bf16", False):
        args.tpu = False


def backbone_settings(cfg: BackboneFlags, task: Any) -> dict[str, Any]:
    """Return the fields of a `NetworkConfig` for these flags and the task's dictionaries."""
    source, target = task.source_dictionary, task.target_dictionary

    def stack(side: str) -> StackConfig:
        return replace(
            stack_config(cfg, side),
            end_positions=not cfg.no_end_positions,
            neighbour_heads=not cfg.no_neighbour_heads,
        )

    shares_source, shares_output = shared_embeddings(cfg, source, target)
    return {
        "encoder": stack("encoder"),
        "decoder": stack("decoder"),
        "source_vocabulary": len(source.vocabulary),
        "target_vocabulary": len(target.vocabulary),
        "share_source_embedding": shares_source,
        "share_output_embedding": shares_output,
    }


def backbone_flags(config: NetworkConfig) -> dict[str, Any]:
    """Invert `backbone_settings`: return the flags that give this config, except dropout."""
    flags: dict[str, Any] = {}
    for side, stack in (("encoder", config.encoder), ("decoder", config.decoder)):
        flags |= {
            f"{side}_layers": stack.layers,
            f"{side}_embed_dim": stack.width,
            f"{side}_ffn_embed_dim": stack.ffn_width,
            f"{side}_attention_heads": stack.heads,
            f"{side}_normalize_after": not stack.pre_norm,
            f"{side}_learned_pos": stack.learned_positions,
        }
    return flags | {
        "activation_fn": config.decoder.activation,
        "no_scale_embedding": not config.decoder.scale_embedding,
        "no_end_positions": not config.decoder.end_positions,
        "no_neighbour_heads": not config.decoder.neighbour_heads,
        "share_decoder_input_output_embed": (
            config.share_output_embedding and not config.share_source_embedding
        ),
        "no_share_embeddings": not config.share_output_embedding,
        "max_source_positions": config.encoder.max_positions - 1,
        "max_target_positions": config.decoder.max_positions - 1,
    }


def check_equal_widths(cfg: TransformerFlags, why: str) -> None:
    if cfg.encoder_embed_dim != cfg.decoder_embed_dim:
        raise LevtError(f"{why}; give equal --encoder-embed-dim and --decoder-embed-dim.")


def shared_embeddings(
    cfg: TransformerFlags, source: TextDictionary, target: TextDictionary
) -> tuple[bool, bool]:
    """Return whether the source embedding and the output layer share the target's embedding."""
    can_share = (
        source.digest() == target.digest() and cfg.encoder_embed_dim == cfg.decoder_embed_dim
    )
    if cfg.share_all_embeddings and not can_share:
        raise LevtError(
            "--share-all-embeddings needs a joint dictionary and equal encoder and decoder widths; "
            "drop the flag, or prepare the data with one dictionary."
        )
    shares = cfg.share_all_embeddings or cfg.share_decoder_input_output_embed
    if cfg.no_share_embeddings and shares:
        raise LevtError("--no-share-embeddings contradicts a --share-* flag; drop one of them.")
    by_default = not shares and not cfg.no_share_embeddings
    return cfg.share_all_embeddings or (by_default and can_share), not cfg.no_share_embeddings


def stack_config(cfg: TransformerFlags, side: str) -> StackConfig:
    max_positions = cfg.max_source_positions if side == "encoder" else cfg.max_target_positions
    layers, width, ffn_width, heads = (getattr(cfg, f"{side}_{name}") for name in SIZE_FLAGS)
    if min(layers, width, ffn_width, heads) < 1 or width % heads or width % 2 or width < 4:
        raise LevtError(
            f"The {side} has {layers} layers, width {width} and {heads} heads; "
            "give positive sizes, "
            f"and an even --{side}-embed-dim that --{side}-attention-heads divides."
        )
    check_choice("--activation-fn", cfg.activation_fn, list(ACTIVATIONS))
    return StackConfig(
        layers=layers,
        width=width,
        ffn_width=ffn_width,
        heads=heads,
        max_positions=max_positions + 1,  # fairseq's limit does not count <s>
        pre_norm=not getattr(cfg, f"{side}_normalize_after"),
        learned_positions=getattr(cfg, f"{side}_learned_pos"),
        scale_embedding=not cfg.no_scale_embedding,
        activation=cfg.activation_fn,
        dropout=cfg.dropout,
        attention_dropout=cfg.attention_dropout,
        activation_dropout=cfg.activation_dropout,
    )
