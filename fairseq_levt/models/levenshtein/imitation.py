"""The whole imitation loss of a Levenshtein Transformer, with or without a CTC first pass."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.first_pass.editor_loss import EditorObjective
from fairseq_levt.models.levenshtein.first_pass.loss import FirstPassLoss, first_pass_loss
from fairseq_levt.models.levenshtein.hooks import Hooks, TrainingBatch
from fairseq_levt.models.levenshtein.loss import LevenshteinObjective
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.levenshtein.roll_in import RollIn
from fairseq_levt.models.levenshtein.scorer_loss import scorer_loss
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.models.losses.softmax import Softmax, softmax_of

_GLANCING_FALL = 0.4  # the share by which a first pass's glancing falls
_FULL_SOFTMAX_SHARE = 0.1  # This last share of the updates uses the whole vocabulary.


class Imitation(NamedTuple):
    """The losses of a batch, and what other losses can reuse from computing them."""

    policies: dict[Head, HeadLoss]
    first_pass: FirstPassLoss | None
    encoded: EncoderOutput
    initial: Tensor  # [B, L] the sentences that decoding would start from


@dataclass(frozen=True, kw_only=True)
class ImitationObjective:
    """Computes the losses of the policies, and of any first pass, which the later fields set."""

    roll_in: RollIn
    label_smoothing: float
    on_first_pass: float  # how often the policies learn on the first pass's output
    policy_share: float  # the share of the pairs without drafts that train the policies
    softmax_samples: int  # random tokens in a sampled softmax; 0 for the whole vocabulary
    glancing_updates: int
    max_update: int

    def __call__(
        self,
        network: LevenshteinNetwork,
        hooks: Hooks,
        sources: Tensor,
        batch: TrainingBatch,
        drafts: Tensor | None,
    ) -> Imitation:
        """Take fairseq's `sources` `[B, S]`, with their source factors, and `drafts` `[B, L]`."""
        targets, smoothing = batch.targets, self.label_smoothing
        initial = self.roll_in.initial(targets, drafts)
        if not network.config.ctc:
            encoded = network.encode(sources)
            imitate = LevenshteinObjective(self.roll_in, smoothing, hooks)
            return Imitation(imitate(network, encoded, batch, initial), None, encoded, initial)

        encoded, upsampled = network.encode_and_upsample(sources)
        progress = min(1, batch.updates / self.glancing_updates)
        glancing = self.roll_in.glancing * (1 - _GLANCING_FALL * progress)
        softmax = batch_softmax(network, batch, self.softmax_samples, self.max_update)
        first = first_pass_loss(
            network, softmax, encoded, upsampled, targets, glancing=glancing, smoothing=smoothing
        )
        edit = EditorObjective(self.on_first_pass, self.roll_in.alpha, smoothing, hooks)
        has_draft = apply.lengths(initial) > 2
        inputs = encoded, batch, first.sentences, initial
        if network.training and self.policy_share < 1:
            rows = self._rows_for_policies(has_draft)
            inputs = encoded.select(rows), batch.select(rows), first.sentences[rows], initial[rows]
        start = apply.choose(has_draft, initial, first.sentences)
        return Imitation(edit(network, softmax, *inputs), first, encoded, start)

    def scorer_loss(
        self, network: LevenshteinNetwork, sources: Tensor, batch: TrainingBatch
    ) -> HeadLoss:
        """Compute the scorer's loss, on as large a share of the batch as the policies get."""
        if network.training and self.policy_share < 1:
            rows = self._rows_for_policies(sources.new_zeros(len(sources), dtype=torch.bool))
            sources, batch = sources[rows], batch.select(rows)
        softmax = batch_softmax(network, batch, self.softmax_samples, self.max_update)
        return scorer_loss(network, softmax, sources, batch.targets)

    def _rows_for_policies(self, has_draft: Tensor) -> Tensor:
        """Choose every row that `has_draft` `[B]`, and a random share of the others."""
        order = torch.randperm(len(has_draft), device=has_draft.device)
        drawn = order[: math.ceil(self.policy_share * len(order))]
        return has_draft.index_fill(0, drawn, True).nonzero()[:, 0]


def batch_softmax(
    network: LevenshteinNetwork, batch: TrainingBatch, samples: int, max_update: int
) -> Softmax:
    """Choose a softmax with `samples` random tokens. Validation and the last updates use all."""
    is_late = 0 < (1 - _FULL_SOFTMAX_SHARE) * max_update <= batch.updates
    required = batch.targets
    if network.config.share_source_embedding:  # The model must learn when not to copy.
        required = torch.cat([required, batch.sources], 1)
    is_whole = is_late or not network.training
    return softmax_of(network.token_head).sampled(required, 0 if is_whole else samples)
