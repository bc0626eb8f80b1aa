"""`multipass_loss` trains the multi-pass decoder, given its own earlier passes."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_levt.decoding.multipass import MultipassBackend, MultipassNetwork
from fairseq_levt.decoding.options.multipass import MultipassOptions
from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.halting import PassStates
from fairseq_levt.models.losses.autoregressive import shifted
from fairseq_levt.models.losses.cross_entropy import predict
from fairseq_levt.plugin.criteria.base import BITS, FamilyCriterion, Log, LossFlags, mean
from fairseq_levt.plugin.data.dataset import drafts_of
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.models.autoregressive import evaluating, unwrapped
from fairseq_levt.text.symbols import PAD

_SAMPLING_TOP_K = 10  # Less likely tokens get most of their probability from label smoothing.


@dataclass
class MultipassLossFlags(LossFlags):
    draft_temperature: float = flag(0.0, "sampling temperature of the earlier passes; 0 is greedy")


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
            return prediction.loss, mean("token_loss", BITS * prediction.nll, sample["ntokens"])

        return model(objective)


def own_states(
    network: MultipassNetwork,
    sources: Tensor,
    drafts: Sequence[Sequence[int]],
    earlier: Sequence[int],
    temperature: float = 0.0,
) -> PassStates | None:
    """Return each row's states after its number of `earlier` passes.

    The passes are greedy at a `temperature` of 0. They must never see the reference.
    """
    rows = [row for row, count in enumerate(earlier) if count]
    if not rows:
        return None
    # An untrained model never ends a sentence.
    search = {"beam": 1, "max_len_a": 1.5, "max_len_b": 4}
    if temperature:
        search |= {"sampling": True, "sampling_topk": _SAMPLING_TOP_K, "temperature": temperature}
    options = MultipassOptions(
        max_iterations=max(earlier), search_flags=argparse.Namespace(**search)
    )
    backend = MultipassBackend(network, options)
    found = []
    for number, each in enumerate(backend.passes(sources[rows], [drafts[r] for r in rows]), 1):
        each.goes_on = [earlier[rows[row]] > number for row in each.rows]
        found.append(([rows[row] for row in each.rows], each.pass_states))

    width = max(pass_states.present.size(1) for _, pass_states in found)
    like = found[0][1].states
    states = like.new_zeros(len(sources), width, like.size(2))
    present = apply.positions(states).expand(len(sources), -1) == 0
    for owners, pass_states in found:  # A later pass overwrites an earlier one.
        states[owners] = F.pad(pass_states.states, (0, 0, 0, width - pass_states.present.size(1)))
        present[owners] = apply.widen(pass_states.present, width, 0)
    return PassStates(states, present, states[:, 0, 0])
