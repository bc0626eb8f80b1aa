"""Adds to a training's log: the time that it still needs, and parameters that do not learn."""

import logging
import time

from fairseq.logging import metrics
from torch import nn

logger = logging.getLogger(__name__)


def warn_of_idle_parameters(*modules: nn.Module) -> None:
    """Name the trainable parameters that the backward pass, which has just run, did not reach."""
    idle = [
        name
        for module in modules
        for name, weight in module.named_parameters()
        if weight.requires_grad
        and weight.grad is None
        and name not in getattr(module, "_ddp_params_and_buffers_to_ignore", ())
    ]
    if idle:
        logger.warning(
            f"These parameters got no gradient in the first update: {', '.join(idle)}. "
            "They are not trained unless a loss uses them."
        )


class TimeLeft:
    """Estimates the remaining time from this process's updates, since a run may be resumed."""

    def __init__(self, max_update: int) -> None:
        self.max_update = max_update
        self.start: tuple[int, float] | None = None

    def log(self, update: int) -> None:
        """Log the minutes left. Call it at the start of each update, with the number done."""
        now = time.monotonic()
        # The first update also loads data and builds tables, so timing starts after it.
        if self.start is None or update <= self.start[0]:
            self.start = (self.start[0] if self.start else update + 1, now)
        elif self.max_update:
            first, began = self.start
            seconds = (now - began) / (update - first) * (self.max_update - update - 1)
            metrics.log_scalar("minutes_left", seconds / 60, weight=0, priority=900, round=1)
