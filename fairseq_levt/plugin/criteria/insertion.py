"""`insertion_loss` trains the Insertion Transformer."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_levt.errors import LevtError, check_choice, check_range
from fairseq_levt.models.edits.apply import from_fairseq
from fairseq_levt.models.insertion.loss import ORDERS, SUBSETS, InsertionObjective
from fairseq_levt.plugin.criteria.base import BITS, FamilyCriterion, Log, LossFlags, mean
from fairseq_levt.plugin.flags import flag


@dataclass
class InsertionLossFlags(LossFlags):
    insertion_order: str = flag("tree", "tree, uniform or left_to_right")
    tree_temperature: float = flag(1.0, "a lower value favours each span's middle word more")
    insertion_draws: int = flag(1, "how many subsequences of each target to train on")
    insertion_subsets: str = flag("random", "random, or grown as in parallel decoding")
    equal_slots: bool = flag(False, "weigh all slots of a batch alike, not all sentences")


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
        check_range("--insertion-draws", cfg.insertion_draws, 1, 100)
        check_choice("--insertion-subsets", cfg.insertion_subsets, SUBSETS)
        if cfg.insertion_order == "left_to_right" and cfg.insertion_subsets == "grown":
            raise LevtError(
                "--insertion-order left_to_right keeps a prefix; drop --insertion-subsets."
            )
        self.objective = InsertionObjective(
            draws=cfg.insertion_draws,
            subsets=cfg.insertion_subsets,
            equal_slots=cfg.equal_slots,
            order=cfg.insertion_order,
            temperature=cfg.tree_temperature,
            label_smoothing=cfg.label_smoothing,
        )

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        network, sources = model.network, sample["net_input"]["src_tokens"]
        targets = from_fairseq(sample["target"])
        loss, nll = model(lambda: self.objective(network, network.encode(sources), targets))
        return loss, mean("slot_loss", BITS * nll, len(targets))
