"""The fertility model as a fairseq model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Optional

from fairseq.models import register_model

from fairseq_levt.decoding import fertility
from fairseq_levt.errors import check_choice
from fairseq_levt.models.fertility.network import FertilityConfig, FertilityNetwork
from fairseq_levt.plugin.checkpoints.stock_weights import copy_encoder
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.models.architectures import (
    BackboneFlags,
    backbone_settings,
    check_equal_widths,
)
from fairseq_levt.plugin.models.base import FamilyModel, register_sizes


@dataclass
class FertilityFlags(BackboneFlags):
    copying: str = flag("fertility", "fertility, or uniform: spread over a predicted length")
    no_self_masking: bool = flag(False, "let a decoder position attend to itself")
    no_positional_attention: bool = flag(False, "leave out each layer's positional attention")
    encoder_from: Optional[str] = flag(None, "copy the encoder of this Transformer checkpoint")


@register_model("fertility_nat", dataclass=FertilityFlags)
class FertilityModel(FamilyModel):
    name = "fertility_nat"
    criteria = ("fertility_loss",)
    family = fertility.FAMILY

    @classmethod
    def create(cls, cfg: FertilityFlags, task: Any) -> "FertilityModel":
        check_choice("--copying", cfg.copying, ("fertility", "uniform"))
        check_equal_widths(cfg, "The fertility model's decoder reads the source's embeddings")
        config = FertilityConfig(**backbone_settings(cfg, task), uniform=cfg.copying == "uniform")
        decoder = replace(
            config.decoder,
            hides_self=not cfg.no_self_masking,
            positional_attention=not cfg.no_positional_attention,
        )
        encoder = config.encoder
        if cfg.encoder_from:  # fairseq's Transformer has neither of these two features.
            encoder = replace(encoder, end_positions=False, neighbour_heads=False)
        model = cls()
        model.network = FertilityNetwork(replace(config, encoder=encoder, decoder=decoder))
        model.encoder_from = cfg.encoder_from
        return model

    @classmethod
    def network_flags(cls, config: Any) -> dict[str, Any]:
        encoder, decoder = config.encoder, config.decoder
        has_teachers_encoder = (
            encoder.end_positions != decoder.end_positions
            or encoder.neighbour_heads != decoder.neighbour_heads
        )
        return super().network_flags(config) | {
            "copying": "uniform" if config.uniform else "fertility",
            "no_self_masking": not decoder.hides_self,
            "no_positional_attention": not decoder.positional_attention,
            # Here the flag only selects the encoder's shape: fine-tuning does not open the file.
            "encoder_from": "set" if has_teachers_encoder else None,
        }

    @classmethod
    def fixed_settings(cls, flags: Any) -> dict[str, Any]:
        """Record only whether --encoder-from was given, since its path may change."""
        return super().fixed_settings(flags) | {"encoder_from": bool(flags.encoder_from)}

    def start_training(self) -> None:
        if self.encoder_from:
            copy_encoder(Path(self.encoder_from), self.network.encoder)


register_sizes("fertility_nat")
