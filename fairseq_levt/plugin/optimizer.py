"""Registers the SOAP optimiser, and the schedule that goes with it, with fairseq."""

from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II
from torch import Tensor

from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.models.soap import Soap
from fairseq_levt.plugin.flags import flag


@dataclass
class SoapConfig(FairseqDataclass):  # type: ignore[misc]
    weight_decay: float = flag(0.0, "decoupled weight decay of the matrices")
    lr: list[float] = II("optimization.lr")


@register_optimizer("soap", dataclass=SoapConfig)
class SoapOptimizer(FairseqOptimizer):  # type: ignore[misc]
    def __init__(self, cfg: SoapConfig, params: Any) -> None:
        super().__init__(cfg)
        check_range("--weight-decay", cfg.weight_decay, 0, 10)
        self._optimizer = Soap(params, **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, float]:
        return {"lr": self.cfg.lr[0], "weight_decay": self.cfg.weight_decay}

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        """Clip all gradients in a few operations, where fairseq takes one for each weight."""
        weights = [weight for weight in self.params if weight.grad is not None]
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in weights])
        if aggregate_norm_fn:
            norm = aggregate_norm_fn(norm)
        if max_norm > 0:
            torch.nn.utils.clip_grads_with_norm_(weights, max_norm, norm)
        return norm


@dataclass
class TrapezoidConfig(FairseqDataclass):  # type: ignore[misc]
    warmup_updates: Optional[int] = flag(None, "length of the rise (a tenth, at most 100)")
    cooldown_updates: Optional[int] = flag(None, "length of the final fall to zero (half the run)")
    max_update: int = II("optimization.max_update")
    lr: list[float] = II("optimization.lr")


@register_lr_scheduler("trapezoid", dataclass=TrapezoidConfig)
class TrapezoidSchedule(FairseqLRScheduler):  # type: ignore[misc]
    """A linear warm-up, a constant rate, and a linear decay that ends at --max-update."""

    def __init__(self, cfg: TrapezoidConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        if not cfg.max_update:
            raise LevtError("--lr-scheduler trapezoid needs --max-update, where its decay ends.")
        if len(cfg.lr) > 1:
            raise LevtError("A rate for each epoch needs --lr-scheduler fixed; add that.")
        self.peak, self.end = cfg.lr[0], cfg.max_update
        self.warmup = min(self.end // 10, 100) if cfg.warmup_updates is None else cfg.warmup_updates
        self.cooldown = self.end / 2 if cfg.cooldown_updates is None else cfg.cooldown_updates
        check_range("--warmup-updates", self.warmup, 0, 1e12)
        check_range("--cooldown-updates", self.cooldown, 0, 1e12)

    def step_update(self, num_updates: int) -> float:
        rising = (num_updates + 1) / (self.warmup + 1)
        falling = max(self.end - num_updates, 0) / max(self.cooldown, 1)
        rate = self.peak * min(rising, 1, falling)
        self.optimizer.set_lr(rate)
        return rate
