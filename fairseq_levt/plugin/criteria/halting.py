"""`halting_loss` teaches a trained multi-pass model when to stop."""

from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_levt.decoding.trained import from_modules
from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.models.edits import apply
from fairseq_levt.models.losses.halting import depth_scores, halting_loss
from fairseq_levt.plugin.criteria.base import (
    FamilyCriterion,
    Log,
    RewardFlags,
    check_reward_flags,
    mean,
    task_reward,
)
from fairseq_levt.plugin.data.dataset import draft_requests
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.models.autoregressive import evaluating, unwrapped


@dataclass
class HaltingFlags(RewardFlags):
    reward_samples: int = flag(16, "how many numbers of passes to draw for each sentence")
    pass_cost: float = flag(0.0, "taken off the reward for each pass; 0.1 is one BLEU point")
    halting_passes: Optional[int] = flag(None, "the most passes (default: --passes)")


@register_criterion("halting_loss", dataclass=HaltingFlags)
class HaltingLoss(FamilyCriterion):
    arch = "multipass_base"
    count = "nsentences"
    takes_drafts = has_reward = True

    def __init__(self, cfg: HaltingFlags, task: Any) -> None:
        super().__init__(None, task)
        check_reward_flags(cfg)
        check_range("--pass-cost", cfg.pass_cost, 0, 100)
        if cfg.halting_passes is not None:
            check_range("--halting-passes", cfg.halting_passes, 2, 100)
        self.cfg, self.reward = cfg, task_reward(cfg.reward, task)

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        if not model.is_loaded:
            raise LevtError(
                "A halting policy learns on a trained model; add --finetune-from-model."
            )
        depth = self.cfg.halting_passes or model.passes
        options = model.family.options(max_iterations=depth, max_length_a=2, max_length_b=200)
        subword_info = self.task.target_dictionary.subword_info
        with evaluating(model):
            trained = from_modules(unwrapped(model).network)
            decoder = model.family.decoder([trained], subword_info, options)
            requests = enumerate(draft_requests(sample))
            trace = decoder.backend.trace([decoder.starts(each, row)[0] for row, each in requests])
        targets = apply.from_fairseq(sample["target"])
        rewards = torch.stack([self.reward(sentences, targets) for sentences, _ in trace], 1)
        passes = apply.positions(rewards) + 1
        net = rewards - self.cfg.pass_cost * passes

        scores = model(
            lambda: depth_scores(model.halting, [pass_states for _, pass_states in trace])
        )
        chances = scores.detach().exp()
        expected = {"loss": -net, "reward": rewards, "passes": passes}
        log: Log = {}
        for name, values in expected.items():
            log |= mean(name, (chances * values).sum(), len(targets))
        estimate = halting_loss(scores, net, self.cfg.reward_samples)
        # The loss's value is minus the expected reward, so the best policy has the lowest loss.
        return estimate - estimate.detach() - (chances * net).sum(), log
