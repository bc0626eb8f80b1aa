"""What a user can choose about decoding."""

from collections.abc import Iterable
from dataclasses import dataclass

from fairseq_levt.errors import LevtError, check_choice, check_range

MAX_ITERATIONS = 1000
MAX_CANDIDATES = 100
MAX_TERM_ORDERS = 120
MAX_TERMS = 64

# The options that not every family has.
_FLAGS = {
    "max_iterations": "--iter-decode-max-iter",
    "force_max_iterations": "--iter-decode-force-max-iter",
    "eos_penalty": "--iter-decode-eos-penalty",
    "rules": "--paper-decoding",
    "edit_threshold": "--edit-threshold",
    "candidates": "--iter-decode-with-beam",
    "sampling": "--sampling",
    "soft_terms": "--soft-terms",
    "unordered_terms": "--constraints",
    "attention": "--print-alignment",
    "int8": "--int8",
    "plain": "--plain-decoder",
    "insertion": "--insertion-decoding",
    "fertility": "--fertility-decoding",
}


@dataclass(frozen=True, kw_only=True)
class Sampling:
    top_k: int = 0  # 0 keeps every choice
    top_p: float = 1.0
    temperature: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How probabilities become edits. docs/quality.md says what each default is worth."""

    # Without a draft, a token goes only past this probability, and a gap gets this quantile of
    # its count. At 2/3, a missing word costs twice as much as a spurious one.
    quantile: float = 2 / 3
    mode_counts: bool = False  # the likeliest count instead of a quantile
    # Taken off the log-probability of filling a placeholder with the token beside it.
    repeat_penalty: float = 4.0


PAPER_RULES = Rules(quantile=0.5, mode_counts=True, repeat_penalty=0.0)


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    max_iterations: int | None = None  # None: the family's own
    force_max_iterations: bool = False
    max_length_a: float = 0.0
    max_length_b: int = 200
    min_length: int = 1
    eos_penalty: float = 0.0
    unk_penalty: float = 0.0
    length_penalty: float = 1.0
    rules: Rules = Rules()
    edit_threshold: float = 0.5
    candidates: int = 1
    sampling: Sampling | None = None
    soft_terms: bool = False
    unordered_terms: bool = False
    term_orders: int = 24
    history: bool = False
    attention: bool = False
    int8: bool = False
    plain: bool = False
    insertion: str | None = None
    fertility: str | None = None

    def __post_init__(self) -> None:
        sampling = self.sampling or Sampling()
        candidates = "--nbest" if self.sampling else "--iter-decode-with-beam"
        for flag, value, low, high in [
            ("--iter-decode-max-iter", self.max_iterations or 0, 0, MAX_ITERATIONS),
            (candidates, self.candidates, 1, MAX_CANDIDATES),
            ("--max-term-orders", self.term_orders, 1, MAX_TERM_ORDERS),
            ("--edit-threshold", self.edit_threshold, 0.5, 1),
            ("--max-len-a", self.max_length_a, 0, 1e6),
            ("--max-len-b", self.max_length_b, 0, 1e9),
            ("--min-len", self.min_length, 0, 1e9),
            ("--sampling-topp", sampling.top_p, 1e-9, 1),
            ("--temperature", sampling.temperature, 1e-9, 1e9),
        ]:
            check_range(flag, value, low, high)
        check_choice("--insertion-decoding", self.insertion, ("parallel", "sequential"))
        check_choice("--fertility-decoding", self.fertility, ("argmax", "average", "noisy"))

    def iterations(self, default: int) -> int:
        return default if self.max_iterations is None else self.max_iterations

    def refuse(self, names: Iterable[str], family: str) -> None:
        """Raises if one of these options is not at its default."""
        for name in names:
            if getattr(self, name) != getattr(DecodeOptions, name):
                raise LevtError(f"{_FLAGS[name]} does not apply to {family}; drop it.")
