"""Recovers fairseq-train's flags from a network's config, since an exported model has no flags."""

import json
from typing import Any

from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.models.fertility.network import FertilityConfig
from fairseq_levt.models.insertion.network import InsertionConfig
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.models.pretrained.config import PretrainedConfig

Flags = dict[str, Any]  # by the names of a model's config, such as encoder_layers


def network_flags(config: NetworkConfig) -> Flags:
    """Return the flags that build a network with this config, except for dropout."""
    if isinstance(config, PretrainedConfig):
        return _pretrained_flags(config)
    if isinstance(config, FertilityConfig):
        return _backbone_flags(config) | _fertility_flags(config)
    if isinstance(config, InsertionConfig):
        return _backbone_flags(config) | _insertion_flags(config)
    assert isinstance(config, LevenshteinConfig)
    return _backbone_flags(config) | _levenshtein_flags(config)


def _backbone_flags(config: NetworkConfig) -> Flags:
    flags: Flags = {}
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


def _levenshtein_flags(config: LevenshteinConfig) -> Flags:
    deletion, placeholder, _ = config.decoders
    exits_early = set(config.exits) != {config.decoder.layers}
    return {
        "source_bos": config.source_bos,
        "early_exit": ",".join(map(str, config.exits)) if exits_early else None,
        "no_share_discriminator": deletion == 1 and placeholder != 1,
        "no_share_maskpredictor": placeholder > deletion,
        "share_discriminator_maskpredictor": deletion == placeholder == 1,
        "first_pass": "ctc" if config.ctc else None,
        "first_pass_layers": config.ctc_layers if config.ctc else None,
        "learn_terms": config.learns_terms,
        "learn_matches": config.learns_matches,
    }


def _insertion_flags(config: InsertionConfig) -> Flags:
    return {
        "finalization": "slot" if config.slots_end else "sequence",
        "slot_distribution": "conditional" if config.conditional else "joint",
        "vocabulary_bias": config.vocabulary_bias,
        "softmaxes": config.softmaxes,
    }


def _fertility_flags(config: FertilityConfig) -> Flags:
    encoder, decoder = config.encoder, config.decoder
    has_teachers_encoder = (
        encoder.end_positions != decoder.end_positions
        or encoder.neighbour_heads != decoder.neighbour_heads
    )
    return {
        "copying": "uniform" if config.uniform else "fertility",
        "no_self_masking": not decoder.hides_self,
        "no_positional_attention": not decoder.positional_attention,
        # Here the flag only selects the encoder's shape: fine-tuning does not open the file.
        "encoder_from": "set" if has_teachers_encoder else None,
    }


def _pretrained_flags(config: PretrainedConfig) -> Flags:
    stack = config.decoder
    shape = {name: getattr(stack, name) for name in ("layers", "width", "ffn_width", "heads")}
    shape |= {"positions": config.positions, "norm_epsilon": config.norm_epsilon}
    return {
        "pretrained_layers": stack.layers,
        "pretrained_shape": json.dumps(shape),
        "sentence_alone": config.sentence_alone,
        "edits_only": config.edits_only,
    }
