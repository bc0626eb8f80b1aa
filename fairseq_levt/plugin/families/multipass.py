"""The adaptive multi-pass decoder as a fairseq model, and the criterion for its translator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.criterions import register_criterion
from fairseq.models import FairseqEncoderDecoderModel, register_model
from torch import Tensor

from fairseq_levt.decoding.decoder import Reranker
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.start import Request
from fairseq_levt.edits import apply
from fairseq_levt.edits.symbols import PAD
from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.nn.halting import Glimpse
from fairseq_levt.objectives.cross_entropy import predict
from fairseq_levt.objectives.writing import shifted
from fairseq_levt.plugin.architectures import TransformerFlags, check_equal_widths
from fairseq_levt.plugin.autoregressive import evaluating, unwrapped
from fairseq_levt.plugin.criterion import BITS, FamilyCriterion, Log, LossFlags, log_mean
from fairseq_levt.plugin.dataset import draft_requests
from fairseq_levt.plugin.dictionary import TextDictionary
from fairseq_levt.plugin.families.multipass_decoder import MultipassDecoder
from fairseq_levt.plugin.families.multipass_network import build_stacks
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.model import FamilyModel, register_sizes


@dataclass
class MultipassFlags(TransformerFlags):
    passes: int = flag(3, "the depth that is trained, and decoded by default")
    halting: bool = flag(False, "add a policy that picks the depth; halting_loss trains it")


@register_model("multipass", dataclass=MultipassFlags)
class MultipassModel(FamilyModel, FairseqEncoderDecoderModel):  # type: ignore[misc]
    name = "multipass"
    criteria = ("multipass_loss",)
    uses_beam_search = True

    @classmethod
    def create(cls, cfg: MultipassFlags, task: Any) -> "MultipassModel":
        check_range("--passes", cfg.passes, 1 + cfg.halting, 100)
        check_equal_widths(cfg, "The multi-pass decoder attends to its own states and the source's")
        model = cls(*build_stacks(cfg, task))
        model.passes = cfg.passes
        return model

    @classmethod
    def build_decoder(
        cls,
        models: Sequence[Any],
        dictionary: TextDictionary,
        options: DecodeOptions,
        reranker: Reranker | None = None,
        args: Any = None,
    ) -> MultipassDecoder:
        if len(models) > 1:
            raise LevtError("Multi-pass models cannot form an ensemble; give one in --path.")
        return MultipassDecoder(models[0], dictionary, options, args)

    def max_positions(self) -> tuple[int, int]:
        return self.encoder.max_positions(), self.decoder.max_positions()

    def states(self, sources: Tensor, previous: Glimpse | None, inputs: Tensor) -> Tensor:
        """`[B, T, D]`: one pass along `inputs` `[B, T]`."""
        encoded = self.encoder(sources, previous=previous)
        return self.decoder(inputs, encoder_out=encoded, features_only=True)[0]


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
            previous = self.own_states(unwrapped(model), sources, draft_requests(sample), earlier)

        def objective() -> tuple[Tensor, Log]:
            at = targets != PAD
            states = model.states(sources, previous, shifted(targets))[at]
            weight = model.decoder.output_projection.weight
            prediction = predict(states, weight, targets[at], smoothing=self.smoothing)
            return prediction.loss, {"nll": prediction.nll}

        return model(objective)

    def own_states(
        self, model: MultipassModel, sources: Tensor, requests: list[Request], earlier: list[int]
    ) -> Glimpse | None:
        """Each row's states after `earlier` greedy passes. The reference must not reach this."""
        rows = [row for row, count in enumerate(earlier) if count]
        if not rows:
            return None
        # An untrained model never ends a sentence.
        options = DecodeOptions(max_iterations=max(earlier), max_length_a=1.5, max_length_b=4)
        decoder = MultipassDecoder(model, self.task.target_dictionary, options)
        found = []
        for number, each in enumerate(
            decoder.passes(sources[rows], [requests[r] for r in rows]), 1
        ):
            each.goes_on = [earlier[rows[row]] > number for row in each.rows]
            found.append(([rows[row] for row in each.rows], each.glimpse))

        width = max(glimpse.present.size(1) for _, glimpse in found)
        like = found[0][1].states
        states = like.new_zeros(len(sources), width, like.size(2))
        present = apply.positions(states).expand(len(sources), -1) == 0
        for owners, glimpse in found:  # A later pass overwrites an earlier one.
            states[owners] = F.pad(glimpse.states, (0, 0, 0, width - glimpse.present.size(1)))
            present[owners] = apply.widen(glimpse.present, width, 0)
        return Glimpse(states, present, states[:, 0, 0])

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        super().reduce_metrics(logging_outputs)
        log_mean(logging_outputs, "token_loss", "nll", "ntokens", BITS)


register_sizes("multipass")
