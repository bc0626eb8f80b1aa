"""`fertility_loss` trains the fertility model."""

import functools
from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.models.edits import apply
from fairseq_levt.models.fertility import copying
from fairseq_levt.models.fertility.loss import ReverseKl, likelihood
from fairseq_levt.models.fertility.network import EncodedSource, FertilityNetwork
from fairseq_levt.models.losses.autoregressive import shifted
from fairseq_levt.plugin.criteria.base import (
    BITS,
    FamilyCriterion,
    Log,
    LossFlags,
    head_means,
    mean,
)
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.models import autoregressive
from fairseq_levt.text.symbols import PAD


@dataclass
class FertilityLossFlags(LossFlags):
    reverse_kl_teacher: Optional[str] = flag(None, "add the reverse KL to this checkpoint")
    reverse_kl_weight: float = flag(0.25, "the reverse KL's share of the loss")


@register_criterion("fertility_loss", dataclass=FertilityLossFlags)
class FertilityLoss(FamilyCriterion):
    arch = "fertility_nat_base"

    def __init__(self, cfg: FertilityLossFlags, task: Any) -> None:
        super().__init__(cfg, task)
        check_range("--reverse-kl-weight", cfg.reverse_kl_weight, 0, 1)
        self.weight = cfg.reverse_kl_weight
        self.reverse_kl = None
        if cfg.reverse_kl_teacher:
            # Kept out of this module's children, which fairseq would train and store.
            teacher = autoregressive.load_teacher(cfg.reverse_kl_teacher, task)
            self.reverse_kl = ReverseKl(functools.partial(_frozen_scores, teacher))
        elif cfg.reverse_kl_weight != FertilityLossFlags.reverse_kl_weight:
            raise LevtError("--reverse-kl-weight needs --reverse-kl-teacher; add that, or drop it.")

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        return model(lambda: self._objective(model.network, sample))

    def _objective(self, network: FertilityNetwork, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        encoded = network.read(sample["net_input"]["src_tokens"])
        counts = _labelled_counts(network, encoded, sample)
        heads = likelihood(network, encoded, sample["target"], counts, self.smoothing)
        loss, log = heads["count"].loss + heads["token"].loss, head_means(heads)
        if not self.reverse_kl:
            return loss, log
        kl_loss, divergence = self.reverse_kl(network, encoded, counts)
        log |= mean("reverse_kl", BITS * divergence, sample["ntokens"])
        return torch.lerp(loss, kl_loss, self.weight), log


def _labelled_counts(
    network: FertilityNetwork, encoded: EncodedSource, sample: dict[str, Any]
) -> Tensor:
    lengths = apply.lengths(sample["target"]) - 1
    if network.config.uniform:
        return copying.even_counts(encoded.tokens, lengths)
    if "fertility" not in sample:
        raise LevtError(
            "The data has no fertilities; run `fairseq-levt prepare` with --align or "
            "--alignments, or train with --copying uniform."
        )
    counts = apply.widen(sample["fertility"], encoded.tokens.size(1), 0)
    if not (counts * (encoded.tokens != PAD)).sum(1).equal(lengths):
        raise LevtError(
            "The fertilities do not add up to the targets' lengths; prepare the data again, "
            "and do not use --truncate-source."
        )
    return counts


@torch.no_grad()
def _frozen_scores(teacher: Any, sources: Tensor, outputs: Tensor) -> Tensor:
    model = autoregressive.FairseqAutoregressive(teacher.to(sources.device), sources)
    return model.scores(shifted(outputs))
