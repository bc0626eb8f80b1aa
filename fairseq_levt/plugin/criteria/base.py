"""The base classes of the criteria, with their common flags and their logging."""

import contextlib
import math
from collections.abc import Iterator, Mapping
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
from fairseq_levt.text.scoring.bleu import bleu_tokenizer
from fairseq_levt.text.subwords.vocabulary import Vocabulary

Log = dict[str, Any]
BITS = 1 / math.log(2)


@dataclass
class LossFlags(FairseqDataclass):  # type: ignore[misc]
    """The flags of every criterion that has a cross-entropy."""

    label_smoothing: float = flag(0.1, "label smoothing of the tokens")
    sentence_avg: bool = II("optimization.sentence_avg")


@dataclass
class RewardFlags(FairseqDataclass):  # type: ignore[misc]
    """The flags of every criterion that has a policy gradient."""

    reward: str = flag("bleu", "distance (minus the edit distance), bleu, chrf or bleu+chrf")
    reward_samples: int = flag(4, "how many samples to draw for each sentence")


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
    to_text = TextDictionary.of(Vocabulary(task.target_dictionary.symbols)).text
    return make_reward(name, to_text, bleu_tokenizer(language or "", chosen))


class Criterion(FairseqCriterion):  # type: ignore[misc]
    """A criterion whose `loss` is a sum over the batch, which fairseq then divides by `count`.

    So the gradient is the same however a batch is split among workers or accumulation steps.
    """

    count = "ntokens"
    has_reward = False  # so --bleu-tokenizer applies to it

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
        sizes = {key: sample[key] for key in ("ntokens", "nsentences")}
        # The log shows the loss in the same unit with or without --sentence-avg.
        log = mean("loss", BITS * loss.detach(), sample[type(self).count]) | sizes | log
        return loss, sample[self.count], log

    def check_model(self, model: Any) -> None:
        """Refuse flags that do not apply to this model. The task calls this before training."""

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        """Return the loss, summed over a batch, and the statistics to log, made with `mean`."""
        raise NotImplementedError

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        """Add up the statistics of all workers, and log their means."""
        keys = dict.fromkeys(key for log in logging_outputs for key in log)
        wanted = (key for key in keys if key.endswith(("_total", "_count")))
        sums = _as_numbers({key: sum(log.get(key, 0) for log in logging_outputs) for key in wanted})
        for name in (key.removesuffix("_total") for key in sums if key.endswith("_total")):
            total, count = sums[f"{name}_total"], sums.get(f"{name}_count", 0)
            metrics.log_scalar(name, total / max(count, 1), count, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _as_numbers(log: Log) -> Log:
    """Turn the scalar tensors of `log` into numbers, with one wait for the GPU."""
    tensors = {key: value.double() for key, value in log.items() if torch.is_tensor(value)}
    numbers = torch.stack([*tensors.values()]).tolist() if tensors else []
    return log | dict(zip(tensors, numbers, strict=True))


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


def mean(name: str, total: Tensor | float, count: Tensor | int) -> Log:
    """Return the statistics that log `total / count` as `name`, over all workers and batches."""
    return {f"{name}_total": total, f"{name}_count": count}


def head_means(heads: Mapping[str, HeadLoss]) -> Log:
    """Return the statistics that log the loss in bits and the accuracy of each named head."""
    log: Log = {}
    for name, head in heads.items():
        log |= mean(f"{name}_loss", BITS * head.nll, head.decisions)
        log |= mean(f"{name}_accuracy", head.correct, head.decisions)
    return log
