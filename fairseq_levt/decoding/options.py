"""What a user can choose about decoding."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, TypeVar

from fairseq_levt.errors import LevtError, as_flag, check_range

MAX_ITERATIONS = 1000
MAX_CANDIDATES = 100
MAX_TERM_ORDERS = 120
MAX_TERMS = 64

# The options whose flag has another name.
_FLAGS = {
    "max_iterations": "--iter-decode-max-iter",
    "first_pass_iterations": "--iter-decode-max-iter",
    "force_max_iterations": "--iter-decode-force-max-iter",
    "max_length_a": "--max-len-a",
    "max_length_b": "--max-len-b",
    "min_length": "--min-len",
    "eos_penalty": "--iter-decode-eos-penalty",
    "unk_penalty": "--unkpen",
    "length_penalty": "--lenpen",
    "rules": "--paper-decoding",
    "candidates": "--iter-decode-with-beam",
    "unordered_terms": "--constraints",
    "term_orders": "--max-term-orders",
    "history": "--retain-iter-history",
    "attention": "--print-alignment",
    "plain": "--plain-decoder",
}
# Groups of options, for a family to declare.
BASIC = frozenset(
    {"max_length_a", "max_length_b", "min_length", "unk_penalty", "length_penalty"}
    | {"history", "nbest"}
)
EDITING = frozenset({"edit_threshold", "soft_terms", "unordered_terms", "term_orders"})

# Options by name. One that is left out keeps its default.
Settings = Mapping[str, Any]
# For each option that `tune` may set, the values to try. Of equal winners, the first is taken.
Grid = dict[str, Sequence[float]]
Options = TypeVar("Options", bound="DecodeOptions")


class Search(NamedTuple):
    """One run of `tune` through a grid, after it has made the settings in `start`."""

    start: Settings
    grid: Grid


def flag_of(option: str) -> str:
    return _FLAGS.get(option) or as_flag(option)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    top_k: int = 0  # 0 keeps every choice
    top_p: float = 1.0
    temperature: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How probabilities become edits. docs/decoding.md explains the defaults."""

    # Without a draft, a token goes only past this probability, and a gap gets this quantile of
    # its count. At 2/3, a missing word costs twice as much as a spurious one.
    quantile: float = 2 / 3
    mode_counts: bool = False  # the likeliest count instead of a quantile
    # Taken off the log-probability of filling a placeholder with the token beside it.
    repeat_penalty: float = 4.0


PAPER_RULES = Rules(quantile=0.5, mode_counts=True, repeat_penalty=0.0)


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """The options that shared code reads. A family's subclass adds its own, and lists in
    `supported` all that it honours; any other is refused."""

    family: ClassVar[str]  # as messages name it
    supported: ClassVar[frozenset[str]]
    # Training stores this. A model that stores none keeps 0.5, at which half of its edits do harm.
    safe_threshold: ClassVar[float] = 0.75
    # What `tune` tries: from the most cautious to the least that is allowed.
    thresholds: ClassVar[tuple[float, ...]] = (
        *(1.0, 0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5),
    )
    # Options that trade quality for speed. `tune` takes a faster value that scores no lower.
    speed_settings: ClassVar[frozenset[str]] = frozenset()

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
    nbest: int | None = None  # the caller reads only so many hypotheses; None for all
    sampling: Sampling | None = None
    soft_terms: bool = False
    unordered_terms: bool = False
    term_orders: int = 24
    history: bool = False
    attention: bool = False
    int8: bool = False
    plain: bool = False

    @classmethod
    def from_settings(cls: type[Options], settings: Settings) -> Options:
        defaults = {item.name: item.default for item in fields(cls)}
        for name, value in settings.items():
            is_default = name in defaults and value == defaults[name]
            if name not in cls.supported and not is_default:
                raise LevtError(f"{flag_of(name)} does not apply to {cls.family}; drop it.")
        return cls(**settings)

    def grid(self, config: Any) -> Grid:
        """What to tune for translating from nothing, with a network of this `config`."""
        return {}

    def searches(self, config: Any) -> list[Search]:
        """The searches that `tune` compares. The first starts from the present values."""
        return [Search({}, self.grid(config))]

    def idle_warnings(self, given: Collection[str]) -> list[str]:
        """Warns of `given` options that the model's stored settings leave with little effect."""
        return []

    def __post_init__(self) -> None:
        sampling = self.sampling or Sampling()
        candidates = "--nbest" if self.sampling else "--iter-decode-with-beam"
        for flag, value, low, high in [
            ("--iter-decode-max-iter", self.max_iterations or 0, 0, MAX_ITERATIONS),
            (candidates, self.candidates, 1, MAX_CANDIDATES),
            ("--max-term-orders", self.term_orders, 1, MAX_TERM_ORDERS),
            ("--edit-threshold", self.edit_threshold, self.thresholds[-1], 1),
            ("--iter-decode-eos-penalty", self.eos_penalty, -1e9, 1e9),
            ("--max-len-a", self.max_length_a, 0, 1e6),
            ("--max-len-b", self.max_length_b, 0, 1e9),
            ("--min-len", self.min_length, 0, 1e9),
            ("--sampling-topp", sampling.top_p, 1e-9, 1),
            ("--temperature", sampling.temperature, 1e-9, 1e9),
        ]:
            check_range(flag, value, low, high)

    def iterations(self, default: int) -> int:
        return default if self.max_iterations is None else self.max_iterations
