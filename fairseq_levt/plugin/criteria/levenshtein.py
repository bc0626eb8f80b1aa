"""The criteria of the Levenshtein Transformer.

`levt_loss` imitates the expert, and `levt_reward` adds a policy gradient to that.
"""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from omegaconf import II
from torch import Tensor

from fairseq_levt.errors import LevtError, as_flag, check_choice, check_range
from fairseq_levt.models.edits.apply import from_fairseq
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.layers.heads import linear_weight
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.hooks import (
    CheckedHooks,
    Hooks,
    TrainingBatch,
    overridden_hooks,
)
from fairseq_levt.models.levenshtein.imitation import Imitation, ImitationObjective
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.levenshtein.roll_in import RollIn
from fairseq_levt.models.levenshtein.trajectories import TrajectoryObjective
from fairseq_levt.models.losses.cross_entropy import HeadLoss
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

logger = logging.getLogger(__name__)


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
    noise: str = flag("random_delete", "as in fairseq's translation_lev; there is no other choice")
    max_update: int = II("optimization.max_update")


_ONLY_WITH_FIRST_PASS = ("glancing_updates", "roll_in_first_pass", "candidates", "policy_share")
_ONLY_WITHOUT_FIRST_PASS = ("roll_in_beta", "roll_in_own_output", "paper_roll_in")
_RANGES = {"glancing_updates": (1, 1e12), "candidates": (0, 1e12), "policy_share": (0.001, 1)}


@register_criterion("levt_loss", dataclass=LevtLossConfig)
class LevtLoss(FamilyCriterion, Hooks):
    """Trains a Levenshtein Transformer to imitate an expert, with or without a CTC first pass.

    To try another roll-in or expert, subclass this and override `deletion_roll_in`,
    `insertion_roll_in` or `expert`. To add a loss, override `extra_losses`. docs/extending.md shows
    how.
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
        check_choice("--noise", cfg.noise, ("random_delete",))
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
        self.imitation = ImitationObjective(
            roll_in=roll_in,
            label_smoothing=cfg.label_smoothing,
            on_first_pass=cfg.roll_in_first_pass,
            policy_share=cfg.policy_share,
            softmax_samples=cfg.candidates,
            glancing_updates=cfg.glancing_updates,
            max_update=cfg.max_update,
        )

    def extra_losses(
        self, network: LevenshteinNetwork, encoded: EncoderOutput, batch: TrainingBatch
    ) -> dict[str, Tensor]:
        """Return further losses by name, each summed over the batch. There are none by default.

        They are added to the loss, and the log shows each one divided by the target tokens.

        Args:
            network: the network that is being trained.
            encoded: its encoder's output for the batch, which `network.states` takes.
            batch: all sentence pairs of the batch.
        """
        return {}

    def check_model(self, model: Any) -> None:
        """Refuse the flags and hooks that this model's training would ignore."""
        if isinstance(model.network, PretrainedNetwork):
            adds_losses = type(self).extra_losses is not LevtLoss.extra_losses
            for name in overridden_hooks(self) + ["extra_losses"] * adds_losses:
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
        if self.cfg.candidates and linear_weight(model.network.token_head) is None:
            logger.warning("The token head is not a plain matrix, so --candidates is not used.")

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
        batch = TrainingBatch(from_fairseq(sources & TOKEN_BITS), targets, model.updates)

        def objective() -> tuple[Tensor, Log]:
            imitation = self.imitation(network, self._hooks(network), sources, batch, drafts)
            loss, log = self._total_loss(imitation, network, batch)
            if network.scorer:  # It must follow the encoder as that changes.
                scorer = self.imitation.scorer_loss(network, sources, batch)
                loss, log = loss + scorer.loss, log | head_means({"scorer": scorer})
            for name, extra in self.extra_losses(network, imitation.encoded, batch).items():
                self._check_extra_loss(name, extra, log)
                loss, log = loss + extra, log | mean(name, extra.detach(), sample["ntokens"])
            return loss, log

        return model(objective)

    def _check_extra_loss(self, name: str, loss: object, log: Log) -> None:
        method = f"{type(self).__name__}.extra_losses"
        if name == "loss" or f"{name}_total" in log:
            raise LevtError(f"{method} returns {name!r}, which the log has already; rename it.")
        if not torch.is_tensor(loss) or loss.dim():
            raise LevtError(f"{method} must return {name!r} as a scalar tensor; sum it.")

    def _hooks(self, network: LevenshteinNetwork) -> Hooks:
        """Return the hooks to call. Only a user's are checked, since checks wait for the GPU."""
        if not overridden_hooks(self):
            return self
        config = network.config
        return CheckedHooks(self, config.target_vocabulary, config.decoder.max_positions)

    def _total_loss(
        self, imitation: Imitation, network: LevenshteinNetwork, batch: TrainingBatch
    ) -> tuple[Tensor, Log]:
        loss, log = _sum_heads(imitation.policies)
        if first := imitation.first_pass:
            loss, log = loss + first.sums.loss, head_means({"first_pass": first.sums}) | log
            log |= mean("too_long", first.too_long, len(batch.targets))
        return loss, log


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
        self, imitation: Imitation, network: LevenshteinNetwork, batch: TrainingBatch
    ) -> tuple[Tensor, Log]:
        imitation_loss, log = super()._total_loss(imitation, network, batch)
        loss, reward = self.trajectories(
            network, imitation.encoded, imitation.initial, batch.targets
        )
        log |= mean("reward", reward, len(batch.targets))
        return loss + self.imitation_weight * imitation_loss, log
