"""Finds the decoding settings that do best on a validation set.

A setting keeps its value unless another value is significantly better in a paired bootstrap test.
A setting that affects speed also changes if another value is clearly faster and scores no lower.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from fairseq_levt.decoding.options import DecodeOptions, Search, Settings
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.bootstrap import CorpusScore
from fairseq_levt.text.edit_score import EditScore, count_edits
from fairseq_levt.text.metrics import Metrics
from fairseq_levt.text.restoring import restore
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.pipeline.segment import PreparedSegment
from fairseq_levt.translation.translator import Translator

_CLEARLY_FASTER = 0.9  # A trial is faster if it needs at most this share of the decoder passes.


@dataclass(frozen=True)
class Trial:
    """The result of decoding the validation set with some settings."""

    settings: Settings
    outputs: list[str]
    passes: float  # decoder passes for each sentence
    score: CorpusScore  # the higher, the better

    def wins_over(self, other: "Trial", *, speed_counts: bool) -> bool:
        """Tell whether this trial is significantly better, or faster and no worse."""
        is_faster = speed_counts and self.passes <= _CLEARLY_FASTER * other.passes
        is_no_worse = self.score.value >= other.score.value
        return (is_faster and is_no_worse) or self.score.exceeds(other.score)


class Validation:
    """A validation set that can be decoded and scored with different settings."""

    def __init__(
        self,
        model: LoadedModel,
        prepared_segments: Sequence[PreparedSegment],
        references: list[str],
        *,
        metric: str,
        tokenizer: str,
    ) -> None:
        """`metric` is bleu, ter or f0.5, and `tokenizer` names one of sacreBLEU's."""
        self.model, self.metric = model, metric
        self.prepared_segments, self.references = prepared_segments, references
        self.metrics = Metrics([[reference] for reference in references], tokenizer)
        self._decoded: dict[DecodeOptions, tuple[list[str], float]] = {}

    def run(self, settings: Settings) -> Trial:
        """Decode the set and score it. Outputs are cached for each combination of settings."""
        if (options := self.model.options(settings)) not in self._decoded:
            self._decoded[options] = self._decode(settings)
        outputs, passes = self._decoded[options]
        return Trial(settings, outputs, passes, self._score(outputs))

    @functools.cached_property
    def drafts(self) -> list[str]:
        """The text of each segment's draft, before any editing."""
        return list(map(_draft_text, self.prepared_segments))

    def _decode(self, settings: Settings) -> tuple[list[str], float]:
        """Return the outputs and the mean number of passes. No draft exceeds the length limit."""
        longest = max(
            len(prepared.draft.tokens) if prepared.draft else 0
            for prepared in self.prepared_segments
        )
        limit = self.model.options(settings).max_length_b
        try:
            outcomes = Translator(
                self.model, {**settings, "max_length_b": limit and max(limit, longest)}
            ).best(self.prepared_segments)
        except SentenceError as error:
            raise error.at_line(error.row + 1) from None
        passes = sum(outcome.hypothesis.passes for outcome in outcomes) / len(outcomes)
        return [outcome.text for outcome in outcomes], passes

    def _score(self, outputs: list[str]) -> CorpusScore:
        if self.metric == "f0.5":
            counts = list(map(count_edits, self.drafts, outputs, self.references))
            return CorpusScore(counts, lambda totals: EditScore.of_counts(*totals).f_half)
        return self.metrics.bleu(outputs) if self.metric == "bleu" else -self.metrics.ter(outputs)


def _draft_text(prepared: PreparedSegment) -> str:
    text = prepared.fixed_output or (prepared.draft.text if prepared.draft else "")
    if prepared.is_exact or not text:
        return text
    return restore(prepared.masked, text, prepared.masked_draft).text


@dataclass(frozen=True, kw_only=True)
class Tuner:
    """Searches for the best settings by coordinate ascent, one setting at a time."""

    run: Callable[[Settings], Trial]
    show: Callable[[str, Search, list[Trial]], None]  # called with each setting's trials
    speed_settings: Collection[str] = ()
    # Whether to try every value. Otherwise a direction is given up at a clearly worse value.
    is_exhaustive: bool = False

    def best(self, current: Settings, searches: Sequence[Search]) -> Settings:
        """Return the best settings. `current` has a value for each one that the searches set."""
        best, *rivals = (self._search(current, search) for search in searches)
        for rival in rivals:
            best = rival if rival.wins_over(best, speed_counts=True) else best
        return best.settings

    def _search(self, current: Settings, search: Search) -> Trial:
        """Tune one setting after another, each with the best values of the earlier ones."""
        best = self.run({**current, **search.start})
        for name, values in search.grid.items():
            trials = self._try(best, name, values)
            self.show(name, search, trials)
            speed_counts = name in self.speed_settings
            winners = [t for t in trials if t.wins_over(best, speed_counts=speed_counts)]
            if speed_counts:
                winners.sort(key=lambda trial: trial.passes)
            best = max(winners, key=lambda trial: trial.score.value, default=best)
        return best

    def _try(self, start: Trial, name: str, values: Sequence[float]) -> list[Trial]:
        """Try lower and then higher values than the start's. Return the trials in grid order."""
        own = start.settings[name]
        trials = {own: start}
        lower = sorted((value for value in values if value < own), reverse=True)
        for direction in (lower, sorted(value for value in values if value > own)):
            leader = start.score
            for value in direction:
                trials[value] = trial = self.run({**start.settings, name: value})
                if not self.is_exhaustive and leader.exceeds(trial.score):
                    break
                leader = max(leader, trial.score, key=lambda score: score.value)
        return [trials[value] for value in dict.fromkeys([*values, own]) if value in trials]
