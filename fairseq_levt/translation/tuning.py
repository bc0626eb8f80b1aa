"""Finds the decoding settings that do best on a validation set.

A setting keeps its value unless another value is significantly better in a paired bootstrap test.
A setting that affects speed also changes if another value is clearly faster and scores no lower.
"""

import copy
import functools
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.options import DecodeOptions, Settings, TuningGrid
from fairseq_levt.decoding.options.pretrained import PretrainedOptions
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.markup.restoring import restore
from fairseq_levt.text.scoring.bootstrap import CorpusScore
from fairseq_levt.text.scoring.edit_score import EditScore, count_edits
from fairseq_levt.text.scoring.metrics import Metrics
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.sentence import Outcome, Sentence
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
        sentences: Sequence[Sentence],
        references: list[str],
        *,
        metric: str,
        tokenizer: str,
    ) -> None:
        """`metric` is bleu, ter or f0.5, and `tokenizer` names one of sacreBLEU's."""
        self.model, self.metric = model, metric
        self.sentences, self.references = sentences, references
        self.metrics = Metrics([[reference] for reference in references], tokenizer)
        self._decoded: dict[DecodeOptions, list[Outcome]] = {}

    def run(self, settings: Settings) -> Trial:
        """Decode the set and score it."""
        outcomes = self.outcomes(settings)
        outputs = [outcome.text for outcome in outcomes]
        passes = sum(outcome.hypothesis.passes for outcome in outcomes) / len(outcomes)
        return Trial(settings, outputs, passes, self._score(outputs))

    def changed_share(self, settings: Settings) -> float:
        """Return the share of the drafts that these settings change."""
        pairs = zip(self.outcomes(settings), self.drafts, strict=True)
        return statistics.fmean(outcome.text != draft for outcome, draft in pairs)

    def outcomes(self, settings: Settings) -> list[Outcome]:
        """Decode the set, or as little of it as the results for other settings leave open."""
        options = self.model.options(settings)
        if options not in self._decoded:
            known = self._from_lower_threshold(settings) if options.ranks_edits else {}
            rows = [row for row in range(len(self.sentences)) if row not in known]
            known |= zip(rows, self._decode(rows, settings), strict=True)
            self._decoded[options] = [known[row] for row in sorted(known)]
        return self._decoded[options]

    @functools.cached_property
    def drafts(self) -> list[str]:
        """The text of each segment's draft, before any editing."""
        return list(map(_draft_text, self.sentences))

    def _from_lower_threshold(self, settings: Settings) -> dict[int, Outcome]:
        """Return the next lower threshold's outcomes, where all their edits pass this one too."""
        options = self.model.options(settings)
        if isinstance(options, PretrainedOptions) and options.sentence_threshold:
            return self._from_all_sentences(settings, options)
        lower = [value for value in options.thresholds if value < options.edit_threshold]
        if not (lower and any(self.drafts)):
            return {}
        return {
            row: outcome
            for row, outcome in enumerate(self.outcomes({**settings, "edit_threshold": max(lower)}))
            if all(
                probability > options.edit_threshold
                for edit in outcome.hypothesis.edits
                for probability in edit.probabilities
            )
        }

    def _from_all_sentences(
        self, settings: Settings, options: PretrainedOptions
    ) -> dict[int, Outcome]:
        """Return the outcomes for a sentence threshold, from those without one."""
        edited = {**settings, "sentence_threshold": 0.0}
        pairs = zip(
            self.outcomes(edited), self.outcomes(edited | {"edit_threshold": 1.0}), strict=True
        )
        return {
            row: unchanged if edits and options.spares(edits[0].probabilities) else outcome
            for row, (outcome, unchanged) in enumerate(pairs)
            for edits in [outcome.hypothesis.edits]
        }

    def _decode(self, rows: list[int], settings: Settings) -> list[Outcome]:
        """Decode some of the segments. No draft exceeds the length limit."""
        longest = max(
            len(sentence.draft.tokens) if sentence.draft else 0 for sentence in self.sentences
        )
        options = self.model.options(settings)
        limit = options.max_length_b and max(options.max_length_b, longest)
        settings = {**settings, "max_length_b": limit, "history": options.ranks_edits}
        sentences = [copy.copy(self.sentences[row]) for row in rows]
        stages.translate(sentences, Translator(self.model, settings).decoder)
        if sum(bool(sentence.error) for sentence in sentences) == len(self.sentences):
            stages.raise_first_error(sentences)
        # As in `evaluate`, a line whose translation is refused counts as a blank output.
        blank = Outcome(Hypothesis([], [], steps=0, passes=0), "")
        return [blank if sentence.error else sentence.outcomes[0] for sentence in sentences]

    def _score(self, outputs: list[str]) -> CorpusScore:
        if self.metric == "f0.5":
            counts = list(map(count_edits, self.drafts, outputs, self.references))
            return CorpusScore(counts, lambda totals: EditScore.of_counts(*totals).f_half)
        return self.metrics.bleu(outputs) if self.metric == "bleu" else -self.metrics.ter(outputs)


def _draft_text(sentence: Sentence) -> str:
    """Return a draft as its writer has it. A match gets the source's spans, if they fit into it."""
    if sentence.written_draft and not sentence.match:
        return sentence.written_draft
    text = sentence.fixed_output or (sentence.draft.text if sentence.draft else "")
    if sentence.is_exact or not text:
        return text
    try:
        return restore(sentence.masked, text, sentence.masked_draft).text
    except SentenceError:
        return sentence.written_draft or text


@dataclass(frozen=True, kw_only=True)
class Tuner:
    """Searches for the best settings by coordinate ascent, one setting at a time."""

    run: Callable[[Settings], Trial]
    show: Callable[[str, TuningGrid, list[Trial]], None]  # called with each setting's trials
    speed_settings: Collection[str] = ()
    # Whether to try every value. Otherwise a direction is given up at a clearly worse value.
    is_exhaustive: bool = False

    def best(self, current: Settings, grids: Sequence[TuningGrid]) -> Settings:
        """Return the best settings. `current` has a value for each one that the searches set."""
        best, *rivals = (self._search(current, grid) for grid in grids)
        for rival in rivals:
            best = rival if rival.wins_over(best, speed_counts=True) else best
        return best.settings

    def _search(self, current: Settings, grid: TuningGrid) -> Trial:
        """Tune one setting after another, each with the best values of the earlier ones."""
        best = self.run({**current, **grid.start})
        for name, values in grid.values.items():
            trials = self._try(best, name, values)
            self.show(name, grid, trials)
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
