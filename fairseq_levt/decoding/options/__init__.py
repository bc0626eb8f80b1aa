"""Declares the decoding options that families share. Each family's own are in a module here.

Those modules import no torch, so that every command can list all options.
"""

import importlib
import pkgutil
from collections.abc import Collection, Sequence
from dataclasses import Field, dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

from fairseq_levt.decoding.declaration import OptionTable, Prerequisite, option
from fairseq_levt.decoding.declaration import Settings as Settings
from fairseq_levt.errors import LevtError, as_flag, check_range

ITERATIONS = 10  # the Levenshtein Transformer's default
MAX_ITERATIONS = 1000
USUAL_LENGTH = 200  # tokens; fairseq's default length limit
MAX_TERMS = 64
_MAX_CANDIDATES = 100

DRAFTS = Prerequisite("drafts")
TERMS = Prerequisite("terms")
_UNORDERED = Prerequisite(
    "terms in any order", lambda settings: settings.get("unordered_terms") is not False
)


# The shared options of all families, and those of the families that take drafts and terms.
_FOR_ALL = ("max_length_a", "max_length_b", "min_length", "length_penalty", "nbest", "history")
FOR_EDITING = ("max_iterations", "edit_threshold", "soft_terms", "unordered_terms", "term_orders")

Options = TypeVar("Options", bound="DecodeOptions")


class TuningGrid(NamedTuple):
    """The values that `tune` tries for some options, after it has applied the `start` settings."""

    start: Settings
    values: dict[str, Sequence[float]]  # A tie goes to the earlier value.


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How to draw from a distribution, instead of taking its most likely value."""

    top_k: int = 0  # 0 keeps every value
    top_p: float = 1.0
    temperature: float = 1.0

    def __post_init__(self) -> None:
        check_range("--sampling-topp", self.top_p, 1e-9, 1)
        check_range("--temperature", self.temperature, 1e-9, 1e9)


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How the policies' probabilities are turned into edits. docs/decoding.md gives the reasons."""

    # Without a draft, a token is deleted only above this probability, and a gap gets this quantile
    # of its distribution of counts. At 2/3, a missing word costs twice as much as an extra one.
    quantile: float = 2 / 3
    mode_counts: bool = False  # use the most likely count instead of the quantile
    # Subtracted from the log-probability of filling a placeholder with its neighbour's token.
    repeat_penalty: float = 4.0
    # Keep or undo each change to a draft or a first pass as a whole; see csrc/runtime/review.h.
    reviews: bool = True


PAPER_RULES = Rules(quantile=0.5, mode_counts=True, repeat_penalty=0.0, reviews=False)


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """The values of a model's decoding options. Each family's subclass adds its own options."""

    family_name: ClassVar[str]  # as config.json names the family
    family: ClassVar[str]  # as messages name it
    shares: ClassVar[Collection[str]]  # the options of this class that the family uses
    supported: ClassVar[frozenset[str]]  # those and its own; it refuses all others
    # Training stores this edit threshold, because at 0.5 half of a model's edits do harm.
    safe_threshold: ClassVar[float] = 0.75
    # The edit thresholds that `tune` tries, from the most cautious to the lowest allowed.
    thresholds: ClassVar[tuple[float, ...]] = (
        *(1.0, 0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5),
    )
    # Whether a higher edit threshold changes nothing but to drop the edits that fall below it.
    ranks_edits: ClassVar[bool] = False
    caution: ClassVar[str] = "edit_threshold"  # the option that `tune` raises against false alarms
    # Options that trade quality for speed. `tune` takes a faster value that scores no lower.
    speed_settings: ClassVar[frozenset[str]] = frozenset()

    # Iterations
    max_iterations: int | None = option(
        None,
        f"stop after this many iterations; the Levenshtein Transformer's default is {ITERATIONS}",
        fairseq="iter_decode_max_iter",
        between=(0, MAX_ITERATIONS),
        storable=True,
    )
    force_max_iterations: bool = option(
        False,
        "run all the iterations, even when a sentence no longer changes",
        fairseq="iter_decode_force_max_iter",
    )
    rules: Rules = option(
        Rules(),
        "take the most likely edit everywhere, as the papers do",
        keyword="paper_decoding",
        when_true=PAPER_RULES,
    )

    # Length
    max_length_a: float = option(
        0.0,
        "raise the length limit by this many tokens for each source token",
        fairseq="max_len_a",
        between=(0, 1e6),
    )
    max_length_b: int | None = option(
        None,
        f"limit each output to this many tokens (default: {USUAL_LENGTH}, more for long input)",
        keyword="max_length",
        fairseq="max_len_b",
        between=(0, 1e9),
        storable=True,
    )
    min_length: int = option(
        1,
        "if an output would have fewer tokens than this, insert the missing ones at its end",
        fairseq="min_len",
        between=(0, 1e9),
    )
    eos_penalty: float = option(
        0.0,
        "subtract this from the log-probability of inserting nothing, to make outputs longer",
        fairseq="iter_decode_eos_penalty",
        between=(-1e9, 1e9),
        storable=True,
    )

    # Search and scores
    beam_size: int = option(
        1,
        "search among this many candidate translations",
        keyword="beam",
        fairseq="iter_decode_with_beam",
        between=(1, _MAX_CANDIDATES),
        storable=True,
    )
    unk_penalty: float = option(
        0.0,
        "subtract this from the log-probability of the unknown word",
        fairseq="unkpen",
    )
    length_penalty: float = option(
        1.0, "divide a sentence's log-probability by its length to this power", fairseq="lenpen"
    )

    # Drafts and terms
    edit_threshold: float = option(
        0.5,
        "make only the edits to a draft that have a higher probability than this; "
        "values below 0.5 are for a model with a scorer, or the pretrained model",
        between=(0, 1),
        needs=(DRAFTS,),
        storable=True,
    )
    soft_terms: bool = option(
        False,
        "insert the terms, but let the model change them afterwards",
        needs=(TERMS,),
    )
    unordered_terms: bool | None = option(
        None,
        "let the terms appear in any order; they may, unless --constraints gives them in order",
        needs=(TERMS,),
    )
    term_orders: int = option(
        24,
        "try at most this many orders of the terms",
        keyword="max_term_orders",
        between=(1, 120),
        needs=(TERMS, _UNORDERED),
    )

    # The implementation
    int8: bool = option(False, "decode with 8-bit weights, on a CPU")
    plain: bool = option(
        False,
        "decode with the reference implementation in plain torch",
        keyword="plain_decoder",
    )

    # What fairseq's commands print. `translate` and `explain` set these as they need them.
    nbest: int | None = option(
        None, "print this many of the candidates, best first", keyword=None, fairseq="nbest"
    )
    sampling: Sampling | None = option(
        None,
        "draw the candidates at random",
        keyword=None,
        fairseq="sampling",
    )
    history: bool = option(
        False, "print the sentence after each step", keyword=None, fairseq="retain_iter_history"
    )
    attention: bool = option(
        False,
        "print an alignment with the source",
        keyword=None,
        fairseq="print_alignment",
    )

    def __init_subclass__(cls) -> None:
        own = [name for name, value in vars(cls).items() if isinstance(value, Field)]
        cls.supported = frozenset([*_FOR_ALL, *cls.shares, *own])

    def __post_init__(self) -> None:
        if self.sampling:  # The number of samples comes from another flag.
            check_range("--nbest", self.beam_size, 1, _MAX_CANDIDATES)
        DECODING_OPTIONS.check_values(self)
        check_range("--edit-threshold", self.edit_threshold, self.thresholds[-1], 1)

    @classmethod
    def from_settings(cls: type[Options], given: Settings, stored: Settings) -> Options:
        """Combine a user's settings with those that the model stores, and check them all."""
        values = {}
        for name, value in {**stored, **given}.items():
            if not (declared := DECODING_OPTIONS.get(name)):
                raise LevtError(f"There is no decoding option '{name}'; check its spelling.")
            if name in cls.supported or (name == "beam_size" and given.get("sampling")):
                values[name] = declared.field_value(value)
            elif value is not False and declared.field_value(value) != declared.default:
                raise LevtError(f"{declared.flag} does not apply to {cls.family}; drop it.")
        options = cls(**values)
        DECODING_OPTIONS.check_prerequisites(given, stored)
        return options

    @property
    def orders_terms(self) -> bool:
        """Whether terms keep their given order, as in fairseq. A `Translator` frees it."""
        return not self.unordered_terms

    def iterations(self, default: int) -> int:
        """Return the limit on iterations, or the family's `default` if none is set."""
        return default if self.max_iterations is None else self.max_iterations

    def edit_thresholds(self, config: Any) -> Sequence[float]:
        """Return the `thresholds` that a network of this `config` can use."""
        return self.thresholds

    def tuning_grids(self, config: Any) -> list[TuningGrid]:
        """Return the grids that `tune` compares, without drafts, for a network of this `config`.

        The first grid starts from the current values.
        """
        return [TuningGrid({}, {})]

    def idle_warnings(self, given: Collection[str]) -> list[str]:
        """Return a warning for each `given` option that the model's stored settings leave idle."""
        return []


def flag_of(name: str) -> str:
    """Return the flag of a decoding option, or of any other argument."""
    return DECODING_OPTIONS[name].flag if name in DECODING_OPTIONS else as_flag(name)


DECODING_OPTIONS = OptionTable(DecodeOptions)
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
for _options in DecodeOptions.__subclasses__():
    DECODING_OPTIONS.update(OptionTable(_options))
