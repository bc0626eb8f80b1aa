"""The Levenshtein Transformer's decoding options, and the values that `tune` tries for them."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.options import (
    DECODING_OPTIONS,
    FIRST_PASS,
    ITERATIONS,
    DecodeOptions,
    Grid,
    Search,
    Settings,
    flag_of,
)
from fairseq_levt.errors import LevtError
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.text.vocabulary import Vocabulary

# CTC's best path drops the words that it is unsure of, so it is easier to add words to it.
_GREEDY_GROWTH_THRESHOLD = 0.2
# A model's other stored settings, its beam included, were chosen for its first pass.
_KEPT_WITHOUT_FIRST_PASS = ("edit_threshold", "max_length_b")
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
    family_name = "levenshtein"
    family = "the Levenshtein Transformer"
    speed_settings = frozenset({"first_pass_iterations", "skip_threshold"})

    @classmethod
    def from_settings(cls, given: Settings, stored: Settings) -> "LevenshteinOptions":
        if given.get("skip_first_pass"):
            stored = {name: stored[name] for name in _KEPT_WITHOUT_FIRST_PASS if name in stored}
        return super().from_settings(given, stored)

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

    def growth_threshold(self) -> float:
        """Return the probability that a change must exceed to make a first pass longer."""
        return _GREEDY_GROWTH_THRESHOLD if self.candidates == 1 else 0.5

    def idle_warnings(self, given: Collection[str]) -> list[str]:
        if self.max_iterations is not None or self.iterations_after_first_pass():
            return []
        return [
            f"{flag_of(name)} has no effect on a plain translation, because this model is set "
            f"not to refine its first pass; to refine it, add --iter-decode-max-iter {ITERATIONS}."
            for name in ("eos_penalty", "skip_threshold", "rules")
            if name in given and name in self._changed()
        ]

    def refuse_first_pass_options(self) -> None:
        """Refuse the options that need a first pass. Call this for a model that has none."""
        DECODING_OPTIONS.refuse_if_needing(FIRST_PASS, self._changed())

    def read_ngrams(self, vocabulary: Vocabulary) -> Ngrams | None:
        """Open the n-gram model, if the options name one and ask for a search."""
        if self.candidates == 1 or not self.ngram_model:
            return None
        ngrams = Ngrams.read(Path(self.ngram_model), vocabulary)
        if not ngrams.lexicon and self._changed().get("word_penalty"):
            raise LevtError(
                f"--word-penalty needs a list of words, which {self.ngram_model} lacks; "
                "count a model with `fairseq-levt ngrams`, or drop the flag."
            )
        return ngrams

    def searches(self, config: Any) -> list[Search]:
        """Search with and without refinement, since the best blank penalty differs between them."""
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

    def _changed(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        return {k: v for k, v in vars(self).items() if v != DECODING_OPTIONS[k].default}
