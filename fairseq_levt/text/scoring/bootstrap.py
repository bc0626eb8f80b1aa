"""Corpus scores with confidence intervals, by bootstrap resampling (Koehn, 2004)."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

# As in sacreBLEU. The fixed seed also gives any two systems the same samples of lines.
RESAMPLES, SEED = 1000, 12345


class CorpusScore:
    """A corpus-level score, such as BLEU, computed from counts that add up over the lines."""

    def __init__(
        self, counts: Sequence[Sequence[float]], formula: Callable[[list[float]], float]
    ) -> None:
        """Take a row of `counts` for each line, and a `formula` from their sum to the score."""
        self.counts, self._formula = np.array(counts, np.float64), formula
        self.value = formula(self.counts.sum(0).tolist())

    def __neg__(self) -> "CorpusScore":
        return CorpusScore(self.counts.tolist(), lambda totals: -self._formula(totals))

    def of_lines(self, rows: Sequence[int]) -> float:
        """Return the score of only these lines."""
        return self._formula(self.counts[list(rows)].sum(0).tolist())

    def interval(self) -> tuple[float, float]:
        """Return the 95% confidence interval."""
        return _middle_95_percent(self._resampled)

    def exceeds(self, other: "CorpusScore") -> bool:
        """Return whether this score is significantly higher, by a paired bootstrap test at 95%."""
        if self.value <= other.value:
            return False
        return _middle_95_percent(self._resampled - other._resampled)[0] > 0

    def p_value(self, other: "CorpusScore") -> float:
        """Return how likely a difference this large is between two equally good systems.

        This is a two-sided paired bootstrap test. The differences of the samples, less their mean,
        show how the difference varies by chance.
        """
        differences = self._resampled - other._resampled
        by_chance = abs(differences - differences.mean())
        return (int((by_chance >= abs(self.value - other.value)).sum()) + 1) / (RESAMPLES + 1)

    @functools.cached_property
    def _resampled(self) -> np.ndarray:
        generator, lines = np.random.default_rng(SEED), len(self.counts)
        draws = (generator.integers(lines, size=lines) for _ in range(RESAMPLES))
        return np.array([self._formula(self.counts[draw].sum(0).tolist()) for draw in draws])


def _middle_95_percent(values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
