"""The base classes of the criteria, with their common flags and their logging."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor

from fairseq_levt.errors import LevtError, check_choice, check_range
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.models.losses.rewards import REWARDS, Reward, make_reward
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.flags import flag
from fairseq_levt.text.scoring import bleu_tokenizer

Log = dict[str, Any]
BITS = 1 / math.log(2)


@dataclass
class LossFlags(FairseqDataclass):  # type: ignore[misc]
    """The flags of every criterion that has a cross-entropy."""

    label_smoothing: float = flag(0.1, "label smoothing of the words")
    sentence_avg: bool = II("optimization.sentence_avg")


@dataclass
class RewardFlags(FairseqDataclass):  # type: ignore[misc]
    """The flags of every criterion that has a policy gradient."""

    reward: str = flag("bleu", "distance (minus the edit distance), bleu, chrf or bleu+chrf")
    reward_samples: int = flag(4, "samples for each sentence; they are each other's baseline")


@dataclass
class TemperedRewardFlags(RewardFlags):
    """The flags of a policy gradient that samples at a temperature."""

    reward_temperature: float = flag(0.5, "the temperature of the policy that is sampled")


def check_reward_flags(cfg: RewardFlags) -> None:
    """Refuse an unknown reward, and values that are out of range."""
    check_choice("--reward", cfg.reward, REWARDS)
    check_range("--reward-samples", cfg.reward_samples, 2, 100)
    check_range("--reward-temperature", getattr(cfg, "reward_temperature", 1), 0.01, 100)


def task_reward(name: str, task: Any) -> Reward:
    """Make the reward `name` for the target language of `task`, which may be fairseq's own."""
    language, chosen = (getattr(task.cfg, key, None) for key in ("target_lang", "bleu_tokenizer"))
    to_text = TextDictionary.like(task.target_dictionary).text
    return make_reward(name, to_text, bleu_tokenizer(language or "", chosen))


class Criterion(FairseqCriterion):  # type: ignore[misc]
    """A criterion whose `loss` is a sum over the batch, which fairseq then divides by `count`.

    So the gradient is the same however a batch is split among workers or accumulation steps.
    """

    count = "ntokens"

    def __init__(self, cfg: LossFlags | None, task: Any) -> None:
        super().__init__(task)
        if cfg is not None:
            check_range("--label-smoothing", cfg.label_smoothing, 0, 1)
            self.smoothing = cfg.label_smoothing
            if cfg.sentence_avg:
                self.count = "nsentences"

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        """Return the loss, the number to divide it by, and the statistics to log."""
        # Roll-ins run without gradient. Autocast would cache their detached copies of the weights,
        # and then train on those.
        with without_cast_cache():
            loss, log = self.loss(model, sample)
        log |= {key: sample[key] for key in ("ntokens", "nsentences")} | {"loss": loss.detach()}
        return loss, sample[self.count], log

    def check_model(self, model: Any) -> None:
        """Refuse flags that do not apply to this model. The task calls this before training."""

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        """Return the loss of one batch and its statistics, each summed over the batch."""
        raise NotImplementedError

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        """Add up the statistics of all workers, and log their means."""
        log_mean(logging_outputs, "loss", "loss", cls.count, BITS)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


class FamilyCriterion(Criterion):
    """A criterion that trains only models of this package, and so needs `--task levt`."""

    arch: str  # an architecture that it trains, to suggest in error messages
    takes_drafts = False

    def __init__(self, cfg: LossFlags | None, task: Any) -> None:
        if not isinstance(task.target_dictionary, TextDictionary):
            raise LevtError(
                f"This criterion does not work with {type(task).__name__}; "
                f"use --task levt and --arch {self.arch} or another size."
            )
        super().__init__(cfg, task)


@contextlib.contextmanager
def without_cast_cache() -> Iterator[None]:
    """Stop autocast from caching its low-precision copies of the weights."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)


def head_sums(heads: Mapping[str, HeadLoss]) -> Log:
    """Return the statistics of each named head, in the form that `log_heads` reads."""
    return {
        f"{name}_{key}": getattr(sums, key)
        for name, sums in heads.items()
        for key in ("nll", "correct", "decisions")
    }


def log_heads(logs: list[Log], names: Iterable[str]) -> None:
    """Log the loss in bits and the accuracy of each named head."""
    for name in names:
        log_mean(logs, f"{name}_loss", f"{name}_nll", f"{name}_decisions", BITS)
        log_mean(logs, f"{name}_accuracy", f"{name}_correct", f"{name}_decisions")


def log_mean(logs: list[Log], name: str, total: str, count: str, scale: float = 1.0) -> None:
    """Log as `name` the sum of the statistic `total` divided by the sum of `count`."""
    if any(total in log for log in logs):
        value, weight = (float(sum(log.get(key, 0) for log in logs)) for key in (total, count))
        metrics.log_scalar(name, scale * value / max(weight, 1), weight, round=3)
