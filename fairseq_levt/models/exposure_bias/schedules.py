"""Schedules for the share of reference tokens that a model sees during training."""

from dataclasses import dataclass

DECAYS = ("linear", "exponential", "inverse_sigmoid")
# At `updates`, the exponential and inverse sigmoid curves have fallen by about this factor.
_DEPTH = 100.0


@dataclass(frozen=True)
class Schedule:
    decay: str
    updates: int
    floor: float

    def __call__(self, update: int) -> float:
        """Return the reference's share at this update, which falls from 1 to `floor`."""
        progress = min(update / self.updates, 50)
        if self.decay == "linear":
            left = max(0.0, 1 - progress)
        elif self.decay == "exponential":
            left = _DEPTH**-progress
        else:
            left = _DEPTH / (_DEPTH + _DEPTH ** (2 * progress))
        return self.floor + (1 - self.floor) * left
