"""How much of the reference a model still gets to see, by the update count."""

from dataclasses import dataclass

DECAYS = ("linear", "exponential", "inverse_sigmoid")
# The two curves that never reach 0 are down to about one part in this many at `updates`.
_DEPTH = 100.0


@dataclass(frozen=True)
class Schedule:
    decay: str
    updates: int
    floor: float

    def __call__(self, update: int) -> float:
        """Falls from 1 to the `floor`."""
        progress = min(update / self.updates, 50)
        if self.decay == "linear":
            left = max(0.0, 1 - progress)
        elif self.decay == "exponential":
            left = _DEPTH**-progress
        else:
            left = _DEPTH / (_DEPTH + _DEPTH ** (2 * progress))
        return self.floor + (1 - self.floor) * left
