"""`multipass_loss` trains the multi-pass decoder's translator."""

from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_levt.edits import apply
from fairseq_levt.edits.symbols import PAD
from fairseq_levt.families.multipass.roll_in import own_states
from fairseq_levt.losses.autoregressive import shifted
from fairseq_levt.losses.cross_entropy import predict
from fairseq_levt.plugin.criteria.base import BITS, FamilyCriterion, Log, LossFlags, log_mean
from fairseq_levt.plugin.data.dataset import draft_requests
from fairseq_levt.plugin.models.autoregressive import evaluating, unwrapped


@register_criterion("multipass_loss", dataclass=LossFlags)
class MultipassLoss(FamilyCriterion):
    """Each sentence trains one pass, of a random depth, after the model's own earlier passes."""

    arch = "multipass_base"
    takes_drafts = True

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        sources = sample["net_input"]["src_tokens"]
        targets = apply.from_fairseq(sample["target"])[:, 1:]
        earlier = torch.randint(model.passes, (len(sources),)).tolist()
        with evaluating(model):
            spelling, requests = self.task.target_dictionary.spelling, draft_requests(sample)
            previous = own_states(unwrapped(model), spelling, sources, requests, earlier)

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
