"""The Levenshtein Transformer as a fairseq model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Optional, TypeVar

from fairseq.models import register_model, register_model_architecture

from fairseq_levt.decoding import levenshtein
from fairseq_levt.errors import LevtError, check_choice, check_range
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.initialisation import initialise_as_bert
from fairseq_levt.plugin.models.architectures import (
    SIZES,
    BackboneFlags,
    apply_preset,
    backbone_settings,
    check_equal_widths,
)
from fairseq_levt.plugin.models.base import FamilyModel, register_sizes

Model = TypeVar("Model", bound=type[FamilyModel])


@dataclass
class LevtModelConfig(BackboneFlags):
    source_bos: bool = flag(False, "put <s> before the source, as fairseq's built-in model does")
    apply_bert_init: bool = flag(False, "start all weights as BERT does, with deviation 0.02")
    early_exit: Optional[str] = flag(
        None, "decoder layers under the deletion, placeholder and token heads, such as 2,2,6"
    )
    no_share_discriminator: bool = flag(False, "a separate decoder for deletion")
    no_share_maskpredictor: bool = flag(False, "a separate decoder for placeholders")
    share_discriminator_maskpredictor: bool = flag(
        False, "one separate decoder for both deletion and placeholders"
    )
    first_pass: Optional[str] = flag(None, "ctc: a CTC pass writes what the policies then refine")
    first_pass_layers: Optional[int] = flag(
        None, "the first pass's layers (default: --decoder-layers); 0 shares the token head's"
    )
    scorer_layers: int = flag(0, "layers of a scorer, which decides what edits to keep; 2 is usual")
    learn_terms: bool = flag(False, "learn to use a glossary's terms, and to copy names")
    learn_matches: bool = flag(False, "learn to edit the matches of `prepare --matches`")


def register_levt_model(
    name: str, dataclass: type[LevtModelConfig] = LevtModelConfig
) -> Callable[[Model], Model]:
    """Return a decorator that registers `LevtModel` or a subclass of it with fairseq.

    The model gets the flags of `dataclass`, and all sizes, such as `--arch NAME_tiny`.
    """

    def register(model: Model) -> Model:
        model.name = name
        register_model(name, dataclass=dataclass)(model)
        register_sizes(name, SIZES)
        for size, layers in (("tiny", 3), ("base", 12)):
            preset = functools.partial(_apply_shallow_preset, size, layers)
            register_model_architecture(name, f"{name}_{size}_shallow")(preset)
        return model

    return register


def _apply_shallow_preset(size: str, encoder_layers: int, cfg: Any) -> None:
    """Set a deep encoder, one decoder layer for the first pass, and one for the policies."""
    shape = {"encoder_layers": encoder_layers, "decoder_layers": 1, "first_pass": "ctc"}
    for name, value in shape.items():
        if getattr(cfg, name, None) is None:
            setattr(cfg, name, value)
    apply_preset(size, cfg)


@register_levt_model("levt")
class LevtModel(FamilyModel):
    """The Levenshtein Transformer. To change its network, override `build_network`."""

    family = levenshtein.FAMILY
    criteria = ("levt_loss", "levt_reward", "scorer_loss")

    @classmethod
    def create(cls, cfg: LevtModelConfig, task: Any) -> "LevtModel":
        check_range("--scorer-layers", cfg.scorer_layers, 0, 100)
        settings = backbone_settings(cfg, task)
        exits, decoders = decoder_routing(cfg)
        config = LevenshteinConfig(
            **settings,
            source_bos=cfg.source_bos,
            exits=exits,
            decoders=decoders,
            ctc=cfg.first_pass == "ctc",
            ctc_layers=_first_pass_layers(cfg),
            scorer_layers=cfg.scorer_layers,
            learns_terms=cfg.learn_terms,
            learns_matches=cfg.learn_matches,
        )
        if config.has_factors and not config.share_source_embedding:
            raise LevtError(
                "--learn-terms and --learn-matches need one embedding for both languages; use a "
                "joint dictionary, as `fairseq-levt prepare` writes, without --no-share-embeddings."
            )
        model = cls()
        model.network = cls.build_network(config, cfg)
        if cfg.apply_bert_init:
            initialise_as_bert(model.network)
        return model

    @classmethod
    def build_network(cls, config: LevenshteinConfig, flags: Any) -> LevenshteinNetwork:
        """Build the network. A subclass may replace its heads, or add modules, by its `flags`."""
        return LevenshteinNetwork(config)

    @classmethod
    def network_flags(cls, config: Any) -> dict[str, Any]:
        deletion, placeholder, _ = config.decoders
        exits_early = set(config.exits) != {config.decoder.layers}
        return super().network_flags(config) | {
            "source_bos": config.source_bos,
            "early_exit": ",".join(map(str, config.exits)) if exits_early else None,
            "no_share_discriminator": deletion == 1 and placeholder != 1,
            "no_share_maskpredictor": placeholder > deletion,
            "share_discriminator_maskpredictor": deletion == placeholder == 1,
            "first_pass": "ctc" if config.ctc else None,
            "first_pass_layers": config.ctc_layers if config.ctc else None,
            "scorer_layers": config.scorer_layers,
            "learn_terms": config.learns_terms,
            "learn_matches": config.learns_matches,
        }

    @classmethod
    def fixed_settings(cls, flags: Any) -> dict[str, Any]:
        exits, _ = decoder_routing(flags)
        return super().fixed_settings(flags) | {
            "early_exit": ",".join(map(str, exits)),
            "first_pass_layers": _first_pass_layers(flags),
        }


def _first_pass_layers(cfg: LevtModelConfig) -> int:
    check_choice("--first-pass", cfg.first_pass, ("ctc",))
    if not cfg.first_pass:
        if cfg.first_pass_layers is not None:
            raise LevtError("--first-pass-layers needs --first-pass ctc; add that, or drop it.")
        return 0
    check_equal_widths(cfg, "A first pass reads the source's embeddings")
    layers = (cfg.decoder_layers or 0) if cfg.first_pass_layers is None else cfg.first_pass_layers
    check_range("--first-pass-layers", layers, 0, 100)
    return layers


def decoder_routing(cfg: LevtModelConfig) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the exit depth and the decoder index of the deletion, placeholder and token heads."""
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
