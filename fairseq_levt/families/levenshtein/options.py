"""The Levenshtein Transformer's decoding options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.options import BASIC, EDITING, DecodeOptions, Grid
from fairseq_levt.errors import LevtError, as_flag, check_range
from fairseq_levt.families.levenshtein.config import BLANK_PENALTY

FIRST_PASS = (
    "blank_penalty",
    "skip_threshold",
    "ngram_model",
    "ngram_weight",
    "length_bonus",
    "check_meaning",
)


@dataclass(frozen=True, kw_only=True)
class LevenshteinOptions(DecodeOptions):
    family = "the Levenshtein Transformer"
    supported = frozenset(
        {*BASIC, *EDITING, "max_iterations", "force_max_iterations", "eos_penalty", "rules"}
        | {"candidates", "sampling", "attention", "int8", "plain", *FIRST_PASS}
    )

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
        check_range("--blank-penalty", self.blank_penalty, -100, 100)
        check_range("--skip-threshold", self.skip_threshold, 0, 1)
        check_range("--ngram-weight", self.ngram_weight, 0, 100)
        check_range("--length-bonus", self.length_bonus, -100, 100)

    def refuse_first_pass_options(self) -> None:
        """For a model that has no first pass."""
        for name in FIRST_PASS:
            if getattr(self, name) != getattr(LevenshteinOptions, name):
                raise LevtError(f"{as_flag(name)} needs a model with --first-pass ctc; drop it.")

    def grid(self, config: Any) -> Grid:
        if self.ngram_model and self.candidates > 1:
            return {
                "ngram_weight": (0.4, 0.2, 0.3, 0.5, 0.7),
                "length_bonus": (2.0, 0.5, 1.0, 1.5, 2.5, 3.0),
            }
        if not config.ctc:
            return {"eos_penalty": (0.0, -1.0, -0.5, 0.5, 1.0, 2.0, 3.0)}
        return {
            "blank_penalty": (1.5, 0.0, 1.0, 2.0, 2.5, 3.0, 4.0),
            "eos_penalty": (0.0, -1.0, -0.5, 0.5, 1.0),
            "skip_threshold": (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 1.0),
        }
