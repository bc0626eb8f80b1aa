"""The criteria of the Levenshtein Transformer.

`levt_loss` imitates the expert, and `levt_reward` adds a policy gradient to that.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from fairseq.criterions import register_criterion
from omegaconf import II
from torch import Tensor

from fairseq_levt.errors import LevtError, as_flag, check_range
from fairseq_levt.models.edits import apply
from fairseq_levt.models.edits.apply import from_fairseq
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.first_pass.editor_loss import EditorObjective
from fairseq_levt.models.levenshtein.first_pass.loss import first_pass_loss
from fairseq_levt.models.levenshtein.hooks import (
    CheckedHooks,
    Hooks,
    TrainingBatch,
    overridden_hooks,
)
from fairseq_levt.models.levenshtein.loss import LevenshteinObjective
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.levenshtein.roll_in import RollIn
from fairseq_levt.models.levenshtein.trajectories import TrajectoryObjective
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.models.losses.softmax import SampledSoftmax
from fairseq_levt.models.pretrained.loss import corrupted_targets, imitation_losses
from fairseq_levt.models.pretrained.network import PretrainedNetwork
from fairseq_levt.models.pretrained.similarity import SpellingSimilarity
from fairseq_levt.ops.library import load_kernels
from fairseq_levt.plugin.criteria.base import (
    FamilyCriterion,
    Log,
    LossFlags,
    TemperedRewardFlags,
    check_reward_flags,
    head_means,
    mean,
    task_reward,
)
from fairseq_levt.plugin.flags import changed, flag
from fairseq_levt.text.symbols import TOKEN_BITS


@dataclass
class LevtLossConfig(LossFlags):
    """The flags of `levt_loss`. A subclass of `LevtLoss` adds its own in a subclass of this."""

    roll_in_alpha: float = flag(0.7, "how often deletion learns on the draft, where there is one")
    roll_in_beta: float = flag(
        0.5, "how often insertion learns on the empty sentence, or on what is right in the draft"
    )
    draft_dropout: float = flag(0.1, "how often a draft is hidden, to learn to translate as well")
    roll_in_own_output: float = flag(0.25, "how often insertion learns on the model's own output")
    glancing: float = flag(0.5, "how many target tokens are revealed for each wrong guess")
    glancing_updates: int = flag(2000, "updates over which a first pass's glancing falls by 40%%")
    roll_in_first_pass: float = flag(0.5, "how often the policies learn on the first pass's output")
    paper_roll_in: bool = flag(False, "the paper's roll-in: only alpha, beta and sampled fills")
    candidates: int = flag(0, "random tokens in a sampled softmax; 0 uses the whole vocabulary")
    policy_share: float = flag(1.0, "the share of the pairs without drafts that train the policies")
    max_update: int = II("optimization.max_update")


_ONLY_WITH_FIRST_PASS = ("glancing_updates", "roll_in_first_pass", "candidates", "policy_share")
_ONLY_WITHOUT_FIRST_PASS = ("roll_in_beta", "roll_in_own_output", "paper_roll_in")
_RANGES = {"glancing_updates": (1, 1e12), "candidates": (0, 1e12), "policy_share": (0.001, 1)}
_FULL_SOFTMAX_SHARE = 0.1  # This last share of the updates ignores --candidates.


class _Imitation(NamedTuple):
    """The imitation loss of a batch, and what a reward can reuse from computing it."""

    loss: Tensor
    log: Log
    encoded: EncoderOutput
    initial: Tensor  # [B, L] the sentences that decoding would start from


@register_criterion("levt_loss", dataclass=LevtLossConfig)
class LevtLoss(FamilyCriterion, Hooks):
    """Trains a Levenshtein Transformer to imitate an expert, with or without a CTC first pass.

    To try another roll-in or expert, subclass this and override `deletion_roll_in`,
    `insertion_roll_in` or `expert`. docs/extending.md shows how.
    """

    arch = "levt_base"
    takes_drafts = True

    def __init__(self, cfg: LevtLossConfig, task: Any) -> None:
        if not hasattr(cfg, "roll_in_alpha"):
            raise LevtError(
                f"{type(self).__name__} lacks the flags of levt_loss; register it with "
                "dataclass=fairseq_levt.LevtLossConfig, or with a subclass of that."
            )
        super().__init__(cfg, task)
        self.cfg = cfg
        for name in changed(cfg, LevtLossConfig):
            check_range(as_flag(name), getattr(cfg, name), *_RANGES.get(name, (0, 1)))
            if name in ("roll_in_alpha", "draft_dropout") and not task.cfg.draft_lang:
                raise LevtError(f"{as_flag(name)} needs --draft-lang; add that, or drop it.")
            if name in ("roll_in_own_output", "glancing") and cfg.paper_roll_in:
                raise LevtError(
                    f"{as_flag(name)} is not part of --paper-roll-in; drop one of them."
                )
        load_kernels("cpu")  # A missing compiler should stop the run now.
        roll_in = RollIn(
            alpha=cfg.roll_in_alpha,
            beta=cfg.roll_in_beta,
            draft_dropout=cfg.draft_dropout,
            own_output=cfg.roll_in_own_output,
            glancing=cfg.glancing,
            paper=cfg.paper_roll_in,
        )
        self.imitation = LevenshteinObjective(roll_in, cfg.label_smoothing)
        self.editing = EditorObjective(
            on_first_pass=cfg.roll_in_first_pass,
            on_draft=cfg.roll_in_alpha,
            label_smoothing=cfg.label_smoothing,
        )

    def check_model(self, model: Any) -> None:
        """Refuse the flags and hooks that this model's training would ignore."""
        if isinstance(model.network, PretrainedNetwork):
            for name in overridden_hooks(self):
                raise LevtError(
                    f"{type(self).__name__}.{name} does not apply to levt_pretrained; "
                    "use another levt_* architecture."
                )
            for name in set(changed(self.cfg, LevtLossConfig)) - set(changed(self.cfg, LossFlags)):
                raise LevtError(f"{as_flag(name)} does not apply to levt_pretrained; drop it.")
            subword_info = self.task.target_dictionary.subword_info
            self.similarity = SpellingSimilarity(subword_info, model.network.config.writable)
            return
        has_first_pass = model.network.config.ctc
        for name in changed(self.cfg, LevtLossConfig):
            if name in (_ONLY_WITHOUT_FIRST_PASS if has_first_pass else _ONLY_WITH_FIRST_PASS):
                need = "does not apply with" if has_first_pass else "needs"
                raise LevtError(f"{as_flag(name)} {need} --first-pass ctc; change one of the two.")

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        targets = from_fairseq(sample["target"])
        drafts = from_fairseq(sample["draft"]) if "draft" in sample else None
        network, sources = model.network, sample["net_input"]["src_tokens"]
        if isinstance(network, PretrainedNetwork):
            sentences = corrupted_targets(targets) if drafts is None else drafts
            inputs = from_fairseq(sources), sentences, targets
            return _sum_heads(
                model(lambda: imitation_losses(network, self.similarity, *inputs, self.smoothing))
            )
        initial = self.imitation.roll_in.initial(targets, drafts)
        batch = TrainingBatch(from_fairseq(sources & TOKEN_BITS), targets, model.updates)
        imitate = self._with_first_pass if network.config.ctc else self._without_first_pass
        return model(
            lambda: self._total_loss(imitate(network, sources, batch, initial), network, targets)
        )

    def _hooks(self, network: LevenshteinNetwork) -> Hooks:
        """Return the hooks to call. Only a user's are checked, since checks wait for the GPU."""
        if not overridden_hooks(self):
            return self
        config = network.config
        return CheckedHooks(self, config.target_vocabulary, config.decoder.max_positions)

    def _without_first_pass(
        self, network: LevenshteinNetwork, sources: Tensor, batch: TrainingBatch, initial: Tensor
    ) -> _Imitation:
        """Compute the losses of the three policies, as in the paper."""
        encoded = network.encode(sources)
        imitate = replace(self.imitation, hooks=self._hooks(network))
        return _Imitation(*_sum_heads(imitate(network, encoded, batch, initial)), encoded, initial)

    def _with_first_pass(
        self, network: LevenshteinNetwork, sources: Tensor, batch: TrainingBatch, drafts: Tensor
    ) -> _Imitation:
        """Add the CTC loss of the first pass to the losses of the policies that edit its output."""
        targets, updates = batch.targets, batch.updates
        encoded, upsampled = network.encode_and_upsample(sources)
        glancing = self.cfg.glancing * (1 - 0.4 * min(1, updates / self.cfg.glancing_updates))
        output = self._output_layer(network, sources, targets, updates)
        first = first_pass_loss(
            network,
            output,
            encoded,
            upsampled,
            targets,
            glancing=glancing,
            smoothing=self.smoothing,
        )
        edit = replace(self.editing, hooks=self._hooks(network))
        if network.training and self.cfg.policy_share < 1:
            rows = _rows_for_policies(drafts, self.cfg.policy_share)
            inputs = encoded.select(rows), batch.select(rows), first.sentences[rows], drafts[rows]
        else:
            inputs = encoded, batch, first.sentences, drafts
        imitation, log = _sum_heads(edit(network, output, *inputs))
        log = head_means({"first_pass": first.sums}) | log
        log |= mean("too_long", first.too_long, len(targets))
        initial = apply.choose(apply.lengths(drafts) > 2, drafts, first.sentences)
        return _Imitation(imitation + first.sums.loss, log, encoded, initial)

    def _output_layer(
        self, network: LevenshteinNetwork, sources: Tensor, targets: Tensor, updates: int
    ) -> SampledSoftmax:
        """Choose this batch's candidates. Validation and the last updates use every token."""
        is_late = 0 < (1 - _FULL_SOFTMAX_SHARE) * self.cfg.max_update <= updates
        samples = 0 if is_late or not network.training else self.cfg.candidates
        required = targets.flatten()
        if network.config.share_source_embedding:  # The model must learn when not to copy.
            required = torch.cat([required, sources.flatten() & TOKEN_BITS])
        return SampledSoftmax.sample(network.token_head.weight, required, samples)

    def _total_loss(
        self, imitation: _Imitation, network: LevenshteinNetwork, targets: Tensor
    ) -> tuple[Tensor, Log]:
        return imitation.loss, imitation.log


def _rows_for_policies(drafts: Tensor, share: float) -> Tensor:
    """Choose every row of `drafts` `[B, L]` that has words, and a random `share` of the others."""
    chosen = apply.lengths(drafts) > 2
    order = torch.randperm(len(drafts), device=drafts.device)
    chosen[order[: math.ceil(share * len(drafts))]] = True
    return chosen.nonzero()[:, 0]


def _sum_heads(heads: dict[Head, HeadLoss]) -> tuple[Tensor, Log]:
    """Return the sum of the policies' losses, and the statistics of each."""
    log = head_means({head.name.lower(): sums for head, sums in heads.items()})
    return torch.stack([sums.loss for sums in heads.values()]).sum(), log


@dataclass
class LevtRewardConfig(LevtLossConfig, TemperedRewardFlags):
    """The flags of `levt_reward`."""

    reward_iterations: int = flag(2, "iterations in a trajectory")
    imitation_weight: float = flag(0.2, "how much of levt_loss to keep beside the reward")


@register_criterion("levt_reward", dataclass=LevtRewardConfig)
class LevtReward(LevtLoss):
    """Fine-tunes with a reward for sampled edits, beside a share of the imitation loss."""

    has_reward = True

    def __init__(self, cfg: LevtRewardConfig, task: Any) -> None:
        super().__init__(cfg, task)
        check_reward_flags(cfg)
        check_range("--reward-iterations", cfg.reward_iterations, 1, 100)
        check_range("--imitation-weight", cfg.imitation_weight, 0, 100)
        self.imitation_weight = cfg.imitation_weight
        self.trajectories = TrajectoryObjective(
            reward=task_reward(cfg.reward, task),
            samples=cfg.reward_samples,
            iterations=cfg.reward_iterations,
            temperature=cfg.reward_temperature,
        )

    def _total_loss(
        self, imitation: _Imitation, network: LevenshteinNetwork, targets: Tensor
    ) -> tuple[Tensor, Log]:
        loss, reward = self.trajectories(network, imitation.encoded, imitation.initial, targets)
        log = imitation.log | mean("reward", reward, len(targets))
        return loss + self.imitation_weight * imitation.loss, log
