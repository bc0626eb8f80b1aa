"""The fertility model as a fairseq model, and its criterion."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq.criterions import register_criterion
from fairseq.models import register_model
from torch import Tensor

from fairseq_levt.decoding.fertility import FertilityDecoder
from fairseq_levt.edits import apply, copying
from fairseq_levt.edits.symbols import PAD
from fairseq_levt.errors import LevtError, check_choice, check_range
from fairseq_levt.nn.config import FertilityConfig
from fairseq_levt.nn.fertility import FertilityNetwork, Reading
from fairseq_levt.objectives.fertility import ReverseKl, likelihood
from fairseq_levt.objectives.writing import shifted
from fairseq_levt.plugin import autoregressive
from fairseq_levt.plugin.architectures import (
    BackboneFlags,
    backbone_settings,
    check_equal_widths,
)
from fairseq_levt.plugin.criterion import (
    BITS,
    FamilyCriterion,
    Log,
    LossFlags,
    head_sums,
    log_heads,
    log_mean,
)
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.model import FamilyModel, register_sizes
from fairseq_levt.plugin.stock_weights import copy_encoder


@dataclass
class FertilityFlags(BackboneFlags):
    copying: str = flag("fertility", "fertility, or uniform: spread over a predicted length")
    no_self_masking: bool = flag(False, "let a decoder position attend to itself")
    no_positional_attention: bool = flag(False, "leave out each layer's positional attention")
    encoder_from: Optional[str] = flag(None, "start the encoder from this Transformer's")


@register_model("fertility_nat", dataclass=FertilityFlags)
class FertilityModel(FamilyModel):
    name = "fertility_nat"
    criteria = ("fertility_loss",)
    decoder_class = FertilityDecoder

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
        if cfg.encoder_from:  # A teacher has neither.
            encoder = replace(encoder, end_positions=False, neighbour_heads=False)
        model = cls()
        model.network = FertilityNetwork(replace(config, encoder=encoder, decoder=decoder))
        model.encoder_from = cfg.encoder_from
        return model

    def start_training(self) -> None:
        if self.encoder_from:
            copy_encoder(Path(self.encoder_from), self.network.encoder)


@dataclass
class FertilityLossFlags(LossFlags):
    reverse_kl_teacher: Optional[str] = flag(None, "also follow the reverse KL to this model")
    reverse_kl_weight: float = flag(0.25, "its share of the loss")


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
        reading = network.read(sample["net_input"]["src_tokens"])
        counts = _labelled_counts(network, reading, sample)
        heads = likelihood(network, reading, sample["target"], counts, self.smoothing)
        loss, log = heads["count"].loss + heads["token"].loss, head_sums(heads)
        if not self.reverse_kl:
            return loss, log
        kl_loss, divergence = self.reverse_kl(network, reading, counts)
        return torch.lerp(loss, kl_loss, self.weight), log | {"reverse_kl": divergence}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        super().reduce_metrics(logging_outputs)
        log_heads(logging_outputs, ("count", "token"))
        log_mean(logging_outputs, "reverse_kl", "reverse_kl", "ntokens", BITS)


def _labelled_counts(network: FertilityNetwork, reading: Reading, sample: dict[str, Any]) -> Tensor:
    lengths = apply.lengths(sample["target"]) - 1
    if network.config.uniform:
        return copying.even_counts(reading.tokens, lengths)
    if "fertility" not in sample:
        raise LevtError(
            "The data has no fertilities; run `fairseq-levt prepare` with --align or "
            "--alignments, or train with --copying uniform."
        )
    counts = apply.widen(sample["fertility"], reading.tokens.size(1), 0)
    if not (counts * (reading.tokens != PAD)).sum(1).equal(lengths):
        raise LevtError(
            "The fertilities do not add up to the targets' lengths; prepare the data again, "
            "and do not use --truncate-source."
        )
    return counts


@torch.no_grad()
def _frozen_scores(teacher: Any, sources: Tensor, outputs: Tensor) -> Tensor:
    writer = autoregressive.StockWriter(teacher.to(sources.device), sources)
    return writer.scores(shifted(outputs))


register_sizes("fertility_nat")
