"""The Levenshtein Transformer's decoding options, and the values that `tune` tries for them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.declaration import Prerequisite, option
from fairseq_levt.decoding.options import (
    DECODING_OPTIONS,
    DRAFTS,
    FOR_EDITING,
    ITERATIONS,
    MAX_ITERATIONS,
    DecodeOptions,
    Settings,
    TuningGrid,
    flag_of,
)
from fairseq_levt.errors import LevtError
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.models.levenshtein.config import BLANK_PENALTY
from fairseq_levt.text.subwords.vocabulary import Vocabulary

FIRST_PASS = Prerequisite(
    "a model with --first-pass ctc, and no --skip-first-pass",
    lambda settings: not settings.get("skip_first_pass"),
)
SCORER = Prerequisite("a model with a scorer")
_SCORER_IS_ON = Prerequisite(
    "no --scorer-weight 0, --sampling, --decoding-step, --check-meaning or --paper-decoding"
)
_SEARCH = Prerequisite(
    "--iter-decode-with-beam 2 or more",
    lambda settings: settings.get("beam_size", 1) > 1 and not settings.get("sampling"),
)
_NGRAM_MODEL = Prerequisite("--ngram-model", lambda settings: settings.get("ngram_model"))
_NO_OTHER_LIMIT = Prerequisite(
    "no other limit on iterations",
    lambda settings: (
        settings.get("max_iterations") is None and not settings.get("force_max_iterations")
    ),
)

GRAPHED_BATCH = 8  # Graphs save launches, which matter less in a larger batch than its padding.
# A model's other stored settings, its beam included, were chosen for its first pass.
_KEPT_WITHOUT_FIRST_PASS = ("edit_threshold", "max_length_b")
_NGRAM_GRID: dict[str, Sequence[float]] = {
    "ngram_weight": (0.1, 0.2, 0.3, 0.4, 0.5, 0.7),
    "length_bonus": (-1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0),
}
_SCORER_GRID: dict[str, Sequence[float]] = {
    "scorer_weight": (0.3, 0.5, 0.7, 1.0, 1.5),
    "scorer_bonus": (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0),
}
_UNREFINED_GRID: dict[str, Sequence[float]] = {
    "blank_penalty": (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0)
}
_REFINED_GRID = _UNREFINED_GRID | {
    "eos_penalty": (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0),
    "first_pass_iterations": (1, 2, ITERATIONS),
    "skip_threshold": (0.2, 0.3, 0.4, 0.5, 0.7, 1.0),
}


@dataclass(frozen=True, kw_only=True)
class LevenshteinOptions(DecodeOptions):
    family_name = "levenshtein"
    family = "the Levenshtein Transformer"
    shares = (
        *(*FOR_EDITING, "force_max_iterations", "rules", "eos_penalty", "beam_size", "unk_penalty"),
        *("int8", "plain", "sampling", "attention"),
    )
    speed_settings = frozenset({"first_pass_iterations", "skip_threshold"})
    thresholds = (*DecodeOptions.thresholds, 0.3, 0.1, 0.03, 0.01, 0.0)

    # The first pass
    skip_first_pass: bool = option(
        False,
        "start from the empty sentence, as the paper does, even if the model has a first pass; "
        "the stored settings that were tuned for the first pass are then ignored",
    )
    blank_penalty: float = option(
        BLANK_PENALTY,
        "subtract this from the log-probability of the CTC blank, to make the first pass longer",
        between=(-100, 100),
        needs=(FIRST_PASS,),
        storable=True,
    )
    first_pass_iterations: int = option(
        ITERATIONS,
        "stop after this many iterations for a sentence that has no draft, terms or prefix",
        between=(0, MAX_ITERATIONS),
        needs=(FIRST_PASS, _NO_OTHER_LIMIT),
        storable=True,
    )
    skip_threshold: float = option(
        1.0,
        "do not refine a first pass in which every token has a higher probability than this",
        between=(0, 1),
        needs=(FIRST_PASS,),
        storable=True,
    )
    ngram_model: Path | str | None = option(
        None,
        "guide the first pass's search with this n-gram model, "
        "which is an ARPA file or a file from `fairseq-levt ngrams`",
        needs=(FIRST_PASS, _SEARCH),
        storable=True,
    )
    ngram_weight: float = option(
        0.4,
        "multiply the n-gram model's log-probabilities by this weight",
        between=(0, 100),
        needs=(FIRST_PASS, _NGRAM_MODEL, _SEARCH),
        storable=True,
    )
    length_bonus: float = option(
        2.0,
        "add this to the search's score for each token, since an n-gram model prefers short text",
        between=(-100, 100),
        needs=(FIRST_PASS, _NGRAM_MODEL, _SEARCH),
        storable=True,
    )
    word_penalty: float = option(
        2.0,
        "subtract this from the search's score for each token of a word that is in neither the "
        "source nor the text that `fairseq-levt ngrams` counted; above 0, edits make no such words",
        between=(0, 100),
        needs=(FIRST_PASS, _NGRAM_MODEL, _SEARCH),
        storable=True,
    )
    check_meaning: bool | None = option(
        None,
        "replace the words of a draft that the first pass finds very unlikely, and use no scorer; "
        "this is on for a model with a first pass but no scorer, until --no-check-meaning",
        needs=(FIRST_PASS, DRAFTS),
        storable=True,
    )

    # The scorer
    scorer_weight: float = option(
        1.0,
        "weigh the scorer against the first pass's search by this factor; "
        "0 turns the scorer off, also for drafts",
        between=(0, 100),
        needs=(SCORER, _SCORER_IS_ON),
        storable=True,
    )
    scorer_bonus: float = option(
        1.5,
        "add this to the scorer's log-probability of each token, since it prefers short text",
        between=(-100, 100),
        needs=(SCORER, _SCORER_IS_ON),
        storable=True,
    )

    # The implementation
    decoding_step: str | None = option(
        None, "choose the edits with the step that your --user-dir registers under this name"
    )
    cuda_graphs: bool | None = option(
        None,
        f"replay CUDA graphs for batches of any size; by default, a GPU does so for up to "
        f"{GRAPHED_BATCH} sentences, and --no-cuda-graphs turns that off",
    )

    @classmethod
    def from_settings(cls, given: Settings, stored: Settings) -> "LevenshteinOptions":
        if given.get("skip_first_pass"):
            stored = {name: stored[name] for name in _KEPT_WITHOUT_FIRST_PASS if name in stored}
        options = super().from_settings(given, stored)
        if not options._leaves_scorer_on():
            wanted = {k: v for k, v in given.items() if (k, v) != ("scorer_weight", 0)}
            DECODING_OPTIONS.refuse_if_needing(_SCORER_IS_ON, wanted)
        return options

    def iterations(self, default: int = ITERATIONS) -> int:
        return super().iterations(default)

    def iterations_after_first_pass(self) -> int:
        """Return the limit on iterations for a sentence without a draft, terms or a prefix."""
        if self.force_max_iterations:
            return self.iterations()
        return self.iterations(self.first_pass_iterations)

    def checks_meaning(self) -> bool:
        """Tell whether a first pass checks drafts. The paper's rules have no such check."""
        if self.check_meaning is None:
            return self.rules.reviews and self.iterations() > 0
        return self.check_meaning

    def idle_warnings(self, given: Collection[str]) -> list[str]:
        if self.max_iterations is not None or self.iterations_after_first_pass():
            return []
        return [
            f"{flag_of(name)} has no effect on a plain translation, because this model is set "
            f"not to refine its first pass; to refine it, add --iter-decode-max-iter {ITERATIONS}."
            for name in ("eos_penalty", "skip_threshold", "rules", "decoding_step")
            if name in given and name in self._changed()
        ]

    def refuse_first_pass_options(self) -> None:
        """Refuse the options that need a first pass. Call this for a model that has none."""
        DECODING_OPTIONS.refuse_if_needing(FIRST_PASS, self._changed())

    def refuse_scorer_options(self) -> None:
        """Refuse the options that need a scorer. Call this for a model that has none."""
        DECODING_OPTIONS.refuse_if_needing(SCORER, self._changed())

    def edit_thresholds(self, config: Any) -> Sequence[float]:
        """The policies never make an edit that they find less likely than not."""
        return self.thresholds if self.uses_scorer(config) else DecodeOptions.thresholds

    def uses_scorer(self, config: Any) -> bool:
        """Tell whether a network has a scorer, and no other way to decide on edits is chosen."""
        return bool(config.scorer_layers) and self._leaves_scorer_on()

    def read_ngrams(self, vocabulary: Vocabulary) -> Ngrams | None:
        """Open the n-gram model, if the options name one and ask for a search."""
        if self.beam_size == 1 or not self.ngram_model:
            return None
        ngrams = Ngrams.read(Path(self.ngram_model), vocabulary)
        if not ngrams.lexicon and self._changed().get("word_penalty"):
            raise LevtError(
                f"--word-penalty needs a list of words, which {self.ngram_model} lacks; "
                "count a model with `fairseq-levt ngrams`, or drop the flag."
            )
        return ngrams

    def tuning_grids(self, config: Any) -> list[TuningGrid]:
        """Tune with and without refinement, since the best blank penalty differs between them."""
        has_scorer = self.uses_scorer(config)
        if self.ngram_model and self.beam_size > 1:
            return [TuningGrid({}, _NGRAM_GRID | (_SCORER_GRID if has_scorer else {}))]
        if has_scorer and config.ctc:
            return [TuningGrid({}, _UNREFINED_GRID | _SCORER_GRID)]
        if not config.ctc:
            return [TuningGrid({}, {"eos_penalty": (-1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0)})]
        is_refined = self.iterations_after_first_pass() > 0
        if self.max_iterations is not None:
            grid = _REFINED_GRID if is_refined else _UNREFINED_GRID
            return [TuningGrid({}, {k: v for k, v in grid.items() if k != "first_pass_iterations"})]
        unrefined = TuningGrid({"first_pass_iterations": 0}, _UNREFINED_GRID)
        iterations = self.first_pass_iterations or ITERATIONS
        refined = TuningGrid({"first_pass_iterations": iterations}, _REFINED_GRID)
        return [refined, unrefined] if is_refined else [unrefined, refined]

    def _leaves_scorer_on(self) -> bool:
        is_claimed = self.sampling or self.decoding_step or self.check_meaning
        return bool(self.scorer_weight) and self.rules.reviews and not is_claimed

    def _changed(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        return {k: v for k, v in vars(self).items() if v != DECODING_OPTIONS[k].default}
