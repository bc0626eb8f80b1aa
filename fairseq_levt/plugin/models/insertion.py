"""The Insertion Transformer as a fairseq model."""

from dataclasses import dataclass
from typing import Any

from fairseq.models import register_model

from fairseq_levt.decoding import insertion
from fairseq_levt.errors import check_choice, check_range
from fairseq_levt.models.insertion.network import InsertionConfig, InsertionNetwork
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.models.architectures import BackboneFlags, backbone_settings
from fairseq_levt.plugin.models.base import FamilyModel, register_sizes


@dataclass
class InsertionFlags(BackboneFlags):
    finalization: str = flag("slot", "slot: each slot learns to end; sequence: only all together")
    slot_distribution: str = flag("joint", "joint, or conditional: p(slot) p(word | slot)")
    vocabulary_bias: bool = flag(False, "bias all slots' words by a max-pool over the slots")
    softmaxes: int = flag(1, "components in a mixture of softmaxes")


@register_model("insertion", dataclass=InsertionFlags)
class InsertionModel(FamilyModel):
    name = "insertion"
    criteria = ("insertion_loss",)
    family = insertion.FAMILY

    @classmethod
    def create(cls, cfg: InsertionFlags, task: Any) -> "InsertionModel":
        check_choice("--finalization", cfg.finalization, ("slot", "sequence"))
        check_choice("--slot-distribution", cfg.slot_distribution, ("joint", "conditional"))
        check_range("--softmaxes", cfg.softmaxes, 1, 64)
        config = InsertionConfig(
            **backbone_settings(cfg, task),
            conditional=cfg.slot_distribution == "conditional",
            vocabulary_bias=cfg.vocabulary_bias,
            softmaxes=cfg.softmaxes,
            slots_end=cfg.finalization == "slot",
        )
        model = cls()
        model.network = InsertionNetwork(config)
        return model

    @classmethod
    def network_flags(cls, config: Any) -> dict[str, Any]:
        return super().network_flags(config) | {
            "finalization": "slot" if config.slots_end else "sequence",
            "slot_distribution": "conditional" if config.conditional else "joint",
            "vocabulary_bias": config.vocabulary_bias,
            "softmaxes": config.softmaxes,
        }


register_sizes("insertion")
