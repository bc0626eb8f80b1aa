"""The Insertion Transformer as a fairseq model, and its criterion."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.models import register_model
from torch import Tensor

from fairseq_levt.decoding.insertion import InsertionDecoder
from fairseq_levt.edits.apply import from_fairseq
from fairseq_levt.errors import LevtError, check_choice, check_range
from fairseq_levt.nn.config import InsertionConfig
from fairseq_levt.nn.insertion import InsertionNetwork
from fairseq_levt.objectives.insertion import ORDERS, InsertionObjective
from fairseq_levt.plugin.architectures import BackboneFlags, backbone_settings
from fairseq_levt.plugin.criterion import (
    BITS,
    FamilyCriterion,
    Log,
    LossFlags,
    log_mean,
)
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.model import FamilyModel, register_sizes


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
    decoder_class = InsertionDecoder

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


@dataclass
class InsertionLossFlags(LossFlags):
    insertion_order: str = flag("tree", "tree, uniform or left_to_right")
    tree_temperature: float = flag(1.0, "the lower, the more the tree loss wants the middle word")


@register_criterion("insertion_loss", dataclass=InsertionLossFlags)
class InsertionLoss(FamilyCriterion):
    arch = "insertion_base"
    count = "nsentences"  # A sentence's slots are averaged.

    def __init__(self, cfg: InsertionLossFlags, task: Any) -> None:
        super().__init__(cfg, task)
        check_choice("--insertion-order", cfg.insertion_order, ORDERS)
        check_range("--tree-temperature", cfg.tree_temperature, 1e-3, 1e6)
        if cfg.insertion_order != "tree" and cfg.tree_temperature != 1:
            raise LevtError("--tree-temperature needs --insertion-order tree; drop one of them.")
        self.objective = InsertionObjective(
            order=cfg.insertion_order,
            temperature=cfg.tree_temperature,
            label_smoothing=cfg.label_smoothing,
        )

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        network, sources = model.network, sample["net_input"]["src_tokens"]
        targets = from_fairseq(sample["target"])
        loss, nll = model(lambda: self.objective(network, network.encode(sources), targets))
        return loss, {"nll": nll}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        super().reduce_metrics(logging_outputs)
        log_mean(logging_outputs, "slot_loss", "nll", "nsentences", BITS)


register_sizes("insertion")
