"""Declares every decoding option. To add one, add a field to `DecodeOptions`, and read it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from fairseq_levt.decoding.declaration import OptionTable, Prerequisite, option
from fairseq_levt.decoding.declaration import Settings as Settings
from fairseq_levt.errors import LevtError, as_flag, check_range
from fairseq_levt.models.levenshtein.config import BLANK_PENALTY

ITERATIONS = 10  # the Levenshtein Transformer's default
MAX_ITERATIONS = 1000
USUAL_LENGTH = 200  # tokens; fairseq's default length limit
MAX_TERMS = 64
_MAX_CANDIDATES = 100

DRAFTS = Prerequisite("drafts")
TERMS = Prerequisite("terms")
FIRST_PASS = Prerequisite(
    "a model with --first-pass ctc, and no --skip-first-pass",
    lambda settings: not settings.get("skip_first_pass"),
)
_SEARCH = Prerequisite(
    "--iter-decode-with-beam 2 or more",
    lambda settings: settings.get("candidates", 1) > 1 and not settings.get("sampling"),
)
_NGRAM_MODEL = Prerequisite("--ngram-model", lambda settings: settings.get("ngram_model"))
_UNORDERED = Prerequisite("--unordered-terms", lambda settings: settings.get("unordered_terms"))
_NO_OTHER_LIMIT = Prerequisite(
    "no other limit on iterations",
    lambda settings: (
        settings.get("max_iterations") is None and not settings.get("force_max_iterations")
    ),
)

_LEVENSHTEIN = ("levenshtein",)
_EDITING = ("levenshtein", "insertion", "pretrained")
_NON_AUTOREGRESSIVE = (*_EDITING, "fertility")

# For each option that `tune` may set, the values to try. A tie goes to the earlier value.
Grid = dict[str, Sequence[float]]
Options = TypeVar("Options", bound="DecodeOptions")


class Search(NamedTuple):
    """One search of `tune`: it applies the `start` settings, and then goes through the `grid`."""

    start: Settings
    grid: Grid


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
    # Keep or undo each change to a draft or a first pass as a whole; see levenshtein/review.py.
    reviews: bool = True


PAPER_RULES = Rules(quantile=0.5, mode_counts=True, repeat_penalty=0.0, reviews=False)


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """The values of all decoding options. Each family's subclass says how to tune them."""

    family_name: ClassVar[str]  # as the declarations name the family
    family: ClassVar[str]  # as messages name it
    supported: ClassVar[frozenset[str]]  # the options that are declared for it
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
        families=(*_EDITING, "multipass"),
        storable=True,
    )
    force_max_iterations: bool = option(
        False,
        "run all the iterations, even when a sentence no longer changes",
        fairseq="iter_decode_force_max_iter",
        families=("levenshtein", "multipass"),
    )
    rules: Rules = option(
        Rules(),
        "take the most likely edit everywhere, as the papers do",
        keyword="paper_decoding",
        when_true=PAPER_RULES,
        families=("levenshtein", "insertion", "fertility"),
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
        families=("levenshtein", "insertion"),
        storable=True,
    )

    # Search and scores
    candidates: int = option(
        1,
        "search among this many candidate translations",
        keyword="beam",
        fairseq="iter_decode_with_beam",
        between=(1, _MAX_CANDIDATES),
        families=("levenshtein", "fertility", "multipass"),
        storable=True,
    )
    unk_penalty: float = option(
        0.0,
        "subtract this from the log-probability of the unknown word",
        fairseq="unkpen",
        families=("levenshtein", "insertion", "fertility", "multipass"),
    )
    length_penalty: float = option(
        1.0, "divide a sentence's log-probability by its length to this power", fairseq="lenpen"
    )

    # The first pass
    skip_first_pass: bool = option(
        False,
        "start from the empty sentence, as the paper does, even if the model has a first pass; "
        "the stored settings that were tuned for the first pass are then ignored",
        families=_LEVENSHTEIN,
    )
    blank_penalty: float = option(
        BLANK_PENALTY,
        "subtract this from the log-probability of the CTC blank, to make the first pass longer",
        between=(-100, 100),
        needs=(FIRST_PASS,),
        families=_LEVENSHTEIN,
        storable=True,
    )
    first_pass_iterations: int = option(
        ITERATIONS,
        "stop after this many iterations for a sentence that has no draft, terms or prefix",
        between=(0, MAX_ITERATIONS),
        needs=(FIRST_PASS, _NO_OTHER_LIMIT),
        families=_LEVENSHTEIN,
        storable=True,
    )
    skip_threshold: float = option(
        1.0,
        "do not refine a first pass in which every token has a higher probability than this",
        between=(0, 1),
        needs=(FIRST_PASS,),
        families=_LEVENSHTEIN,
        storable=True,
    )
    ngram_model: Path | str | None = option(
        None,
        "guide the first pass's search with this n-gram model, "
        "which is an ARPA file or a file from `fairseq-levt ngrams`",
        needs=(FIRST_PASS, _SEARCH),
        families=_LEVENSHTEIN,
        storable=True,
    )
    ngram_weight: float = option(
        0.4,
        "multiply the n-gram model's log-probabilities by this weight",
        between=(0, 100),
        needs=(FIRST_PASS, _NGRAM_MODEL, _SEARCH),
        families=_LEVENSHTEIN,
        storable=True,
    )
    length_bonus: float = option(
        2.0,
        "add this to the search's score for each token, since an n-gram model prefers short text",
        between=(-100, 100),
        needs=(FIRST_PASS, _NGRAM_MODEL, _SEARCH),
        families=_LEVENSHTEIN,
        storable=True,
    )
    word_penalty: float = option(
        2.0,
        "subtract this from the search's score for each token of a word that is in neither the "
        "source nor the text that `fairseq-levt ngrams` counted; above 0, edits make no such words",
        between=(0, 100),
        needs=(FIRST_PASS, _NGRAM_MODEL, _SEARCH),
        families=_LEVENSHTEIN,
        storable=True,
    )

    # Drafts and terms
    edit_threshold: float = option(
        0.5,
        "make only the edits to a draft that have a higher probability than this; "
        "values below 0.5 are for the pretrained model",
        between=(0.15, 1),
        needs=(DRAFTS,),
        families=_EDITING,
        storable=True,
    )
    sentence_threshold: float = option(
        0.0,
        "leave a draft unchanged unless the probability that at least one of its first edits is "
        "right exceeds this",
        between=(0, 1),
        needs=(DRAFTS,),
        families=("pretrained",),
        storable=True,
    )
    word_by_word: bool = option(
        False,
        "correct misspelt words that stand side by side one at a time; training stores this for a "
        "model that edits its source",
        needs=(DRAFTS,),
        families=("pretrained",),
        storable=True,
    )
    check_meaning: bool | None = option(
        None,
        "replace the words of a draft that the first pass finds very unlikely, which is the "
        "default for a model that has a first pass",
        needs=(FIRST_PASS, DRAFTS),
        families=_LEVENSHTEIN,
        storable=True,
    )
    soft_terms: bool = option(
        False,
        "insert the terms, but let the model change them afterwards",
        needs=(TERMS,),
        families=_EDITING,
    )
    unordered_terms: bool = option(
        False, "let the terms appear in any order", needs=(TERMS,), families=_EDITING
    )
    term_orders: int = option(
        24,
        "try at most this many orders of the terms",
        keyword="max_term_orders",
        between=(1, 120),
        needs=(_UNORDERED,),
        families=_EDITING,
    )

    # The other families
    insertion_decoding: str | None = option(
        None,
        "insert into all slots at once, or into one at a time; the default depends on the model",
        choices=("parallel", "sequential"),
        families=("insertion",),
    )
    fertility_decoding: str = option(
        "average",
        "how to choose the fertility of each source token",
        choices=("argmax", "average", "noisy"),
        families=("fertility",),
    )

    # The implementation
    int8: bool = option(
        False, "decode with 8-bit weights, on a CPU", families=("levenshtein", "pretrained")
    )
    plain: bool = option(
        False,
        "decode with the reference implementation in plain torch",
        keyword="plain_decoder",
        families=_NON_AUTOREGRESSIVE,
    )
    cuda_graphs: bool = option(
        False,
        "on a GPU, replay each iteration as a CUDA graph, which no real GPU has tested yet",
        families=_LEVENSHTEIN,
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
        families=("levenshtein", "insertion", "multipass"),
    )
    history: bool = option(
        False, "print the sentence after each step", keyword=None, fairseq="retain_iter_history"
    )
    attention: bool = option(
        False,
        "print an alignment with the source",
        keyword=None,
        fairseq="print_alignment",
        families=("levenshtein", "pretrained"),
    )

    def __init_subclass__(cls) -> None:
        cls.supported = frozenset(
            name
            for name, declared in DECODING_OPTIONS.items()
            if declared.families is None or cls.family_name in declared.families
        )

    def __post_init__(self) -> None:
        if self.sampling:  # The number of samples comes from another flag.
            check_range("--nbest", self.candidates, 1, _MAX_CANDIDATES)
        DECODING_OPTIONS.check_values(self)
        check_range("--edit-threshold", self.edit_threshold, self.thresholds[-1], 1)

    @classmethod
    def from_settings(cls: type[Options], given: Settings, stored: Settings) -> Options:
        """Combine a user's settings with those that the model stores, and check them all."""
        values = {}
        for name, value in {**stored, **given}.items():
            if not (declared := DECODING_OPTIONS.get(name)):
                raise LevtError(f"There is no decoding option '{name}'; check its spelling.")
            values[name] = declared.field_value(value)
            counts_samples = name == "candidates" and given.get("sampling")
            if not (name in cls.supported or values[name] == declared.default or counts_samples):
                raise LevtError(f"{declared.flag} does not apply to {cls.family}; drop it.")
        options = cls(**values)
        DECODING_OPTIONS.check_prerequisites(given, stored)
        return options

    def iterations(self, default: int) -> int:
        """Return the limit on iterations, or the family's `default` if none is set."""
        return default if self.max_iterations is None else self.max_iterations

    def spares(self, probabilities: Sequence[float]) -> bool:
        """Tell whether a draft stays as it is, given the probabilities of its first edits."""
        all_wrong = math.prod(1 - probability for probability in probabilities)
        return 1 - all_wrong <= self.sentence_threshold

    def searches(self, config: Any) -> list[Search]:
        """Return the searches that `tune` compares, without drafts, for a network of this `config`.

        The first search starts from the current values.
        """
        return [Search({}, {})]

    def idle_warnings(self, given: Collection[str]) -> list[str]:
        """Return a warning for each `given` option that the model's stored settings leave idle."""
        return []


DECODING_OPTIONS = OptionTable(DecodeOptions)


def flag_of(name: str) -> str:
    """Return the flag of a decoding option, or of any other argument."""
    return DECODING_OPTIONS[name].flag if name in DECODING_OPTIONS else as_flag(name)
