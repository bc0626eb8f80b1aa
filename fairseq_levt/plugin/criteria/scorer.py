"""`scorer_loss` trains the scorer of a Levenshtein Transformer, with the rest frozen."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor

from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.models.edits.apply import from_fairseq
from fairseq_levt.models.levenshtein.hooks import TrainingBatch
from fairseq_levt.models.levenshtein.imitation import batch_softmax
from fairseq_levt.models.levenshtein.scorer_loss import scorer_loss
from fairseq_levt.plugin.criteria.base import FamilyCriterion, Log, head_means
from fairseq_levt.plugin.flags import flag
from fairseq_levt.text.symbols import TOKEN_BITS


@dataclass
class ScorerLossConfig(FairseqDataclass):  # type: ignore[misc]
    candidates: int = flag(0, "random tokens in a sampled softmax; 0 uses the whole vocabulary")
    max_update: int = II("optimization.max_update")


@register_criterion("scorer_loss", dataclass=ScorerLossConfig)
class ScorerLoss(FamilyCriterion):
    arch = "levt_base"

    def __init__(self, cfg: ScorerLossConfig, task: Any) -> None:
        super().__init__(None, task)
        check_range("--candidates", cfg.candidates, 0, 1e12)
        self.cfg = cfg

    def check_model(self, model: Any) -> None:
        """Refuse a model without a scorer, and freeze all but the scorer."""
        if not getattr(model.network, "scorer", None):
            raise LevtError("--criterion scorer_loss needs a scorer; add --scorer-layers 2.")
        model.requires_grad_(False).network.scorer.requires_grad_(True)

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        if not model.is_loaded:
            raise LevtError("A scorer alone learns on a trained model; add --finetune-from-model.")
        network, sources = model.network, sample["net_input"]["src_tokens"]
        targets = from_fairseq(sample["target"])
        batch = TrainingBatch(from_fairseq(sources & TOKEN_BITS), targets, model.updates)
        softmax = batch_softmax(network, batch, self.cfg.candidates, self.cfg.max_update)
        head = model(lambda: scorer_loss(network, softmax, sources, targets))
        return head.loss, head_means({"scorer": head})
