"""`multipass_loss` trains the multi-pass decoder's translator."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_levt.decoding.multipass.roll_in import own_states
from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.models.edits import apply
from fairseq_levt.models.losses.autoregressive import shifted
from fairseq_levt.models.losses.cross_entropy import predict
from fairseq_levt.plugin.criteria.base import BITS, FamilyCriterion, Log, LossFlags, log_mean
from fairseq_levt.plugin.data.dataset import drafts_of
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.models.autoregressive import evaluating, unwrapped
from fairseq_levt.text.symbols import PAD


@dataclass
class MultipassLossFlags(LossFlags):
    draft_temperature: float = flag(0.0, "sample the earlier passes at this one; 0 is greedy")


@register_criterion("multipass_loss", dataclass=MultipassLossFlags)
class MultipassLoss(FamilyCriterion):
    """Trains one random pass for each sentence, given the model's own earlier passes."""

    arch = "multipass_base"
    takes_drafts = True

    def __init__(self, cfg: MultipassLossFlags, task: Any) -> None:
        super().__init__(cfg, task)
        check_range("--draft-temperature", cfg.draft_temperature, 0, 100)
        self.temperature = cfg.draft_temperature

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        if self.temperature and model.passes == 1:
            raise LevtError("--draft-temperature needs --passes 2 or more; drop one of them.")
        sources = sample["net_input"]["src_tokens"]
        targets = apply.from_fairseq(sample["target"])[:, 1:]
        earlier = torch.randint(model.passes, (len(sources),)).tolist()
        with evaluating(model):
            drafts = drafts_of(sample)
            previous = own_states(unwrapped(model), sources, drafts, earlier, self.temperature)

        def objective() -> tuple[Tensor, Log]:
            at = targets != PAD
            states = model.states(sources, previous, shifted(targets))[at]
            weight = model.decoder.output_projection.weight
            prediction = predict(states, weight, targets[at], smoothing=self.smoothing)
            return prediction.loss, {"nll": prediction.nll}

        return model(objective)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        super().reduce_metrics(logging_outputs)
        log_mean(logging_outputs, "token_loss", "nll", "ntokens", BITS)
