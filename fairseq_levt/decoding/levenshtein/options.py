"""The Levenshtein Transformer's decoding options."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.options import (
    BASIC,
    EDITING,
    MAX_ITERATIONS,
    DecodeOptions,
    Grid,
    Search,
    flag_of,
)
from fairseq_levt.errors import LevtError, as_flag, check_range
from fairseq_levt.models.levenshtein.config import BLANK_PENALTY

ITERATIONS = 10
FIRST_PASS = (
    "first_pass_iterations",
    "blank_penalty",
    "skip_threshold",
    "ngram_model",
    "ngram_weight",
    "length_bonus",
    "check_meaning",
)
_NGRAM_GRID: Grid = {
    "ngram_weight": (0.1, 0.2, 0.3, 0.4, 0.5, 0.7),
    "length_bonus": (-1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0),
}
_UNREFINED_GRID: Grid = {"blank_penalty": (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0)}
_REFINED_GRID: Grid = _UNREFINED_GRID | {
    "eos_penalty": (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0),
    "first_pass_iterations": (1, 2, ITERATIONS),
    "skip_threshold": (0.2, 0.3, 0.4, 0.5, 0.7, 1.0),
}


@dataclass(frozen=True, kw_only=True)
class LevenshteinOptions(DecodeOptions):
    family = "the Levenshtein Transformer"
    supported = frozenset(
        {*BASIC, *EDITING, "max_iterations", "force_max_iterations", "eos_penalty", "rules"}
        | {"candidates", "sampling", "attention", "int8", "plain", *FIRST_PASS}
    )
    speed_settings = frozenset({"first_pass_iterations", "skip_threshold"})

    # What `tune` stores: the iterations for a first pass that has no terms and no prefix.
    # `max_iterations` takes its place, and applies to every sentence.
    first_pass_iterations: int = ITERATIONS
    blank_penalty: float = BLANK_PENALTY  # taken off the blank's log-probability
    # A first pass is not refined if each of its tokens is likelier than this.
    skip_threshold: float = 1.0
    check_meaning: bool = False  # let it replace a draft's words that it finds no ground for
    # These guide its search: for each token, the weighted log-probability, and the bonus.
    ngram_model: Path | str | None = None
    ngram_weight: float = 0.4
    length_bonus: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("first_pass_iterations", self.first_pass_iterations, 0, MAX_ITERATIONS)
        check_range("--blank-penalty", self.blank_penalty, -100, 100)
        check_range("--skip-threshold", self.skip_threshold, 0, 1)
        check_range("--ngram-weight", self.ngram_weight, 0, 100)
        check_range("--length-bonus", self.length_bonus, -100, 100)

    def iterations(self, default: int = ITERATIONS) -> int:
        return super().iterations(default)

    def iterations_after_first_pass(self) -> int:
        """The most iterations for a sentence that the first pass wrote by itself."""
        if self.force_max_iterations:
            return self.iterations()
        return self.iterations(self.first_pass_iterations)

    def idle_warnings(self, given: Collection[str]) -> list[str]:
        if self.max_iterations is not None or self.iterations_after_first_pass():
            return []
        return [
            f"{flag_of(name)} has no effect on a plain translation, because this model is tuned "
            f"not to refine its first pass; to refine it, add --iter-decode-max-iter {ITERATIONS}."
            for name in ("eos_penalty", "skip_threshold", "rules")
            if name in given and getattr(self, name) != getattr(LevenshteinOptions, name)
        ]

    def refuse_first_pass_options(self) -> None:
        """For a model that has no first pass."""
        for name in FIRST_PASS:
            if getattr(self, name) != getattr(LevenshteinOptions, name):
                raise LevtError(f"{as_flag(name)} needs a model with --first-pass ctc; drop it.")

    def searches(self, config: Any) -> list[Search]:
        """A first pass's best length depends on whether it is refined, so each gets a search."""
        if self.ngram_model and self.candidates > 1:
            return [Search({}, _NGRAM_GRID)]
        if not config.ctc:
            return [Search({}, {"eos_penalty": (-1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0)})]
        is_refined = self.iterations_after_first_pass() > 0
        if self.max_iterations is not None:
            grid = _REFINED_GRID if is_refined else _UNREFINED_GRID
            return [Search({}, {k: v for k, v in grid.items() if k != "first_pass_iterations"})]
        unrefined = Search({"first_pass_iterations": 0}, _UNREFINED_GRID)
        iterations = self.first_pass_iterations or ITERATIONS
        refined = Search({"first_pass_iterations": iterations}, _REFINED_GRID)
        return [refined, unrefined] if is_refined else [unrefined, refined]
