"""Finds the decoding settings that do best on a validation set."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sacrebleu.metrics import TER

from fairseq_levt.decoding.options import Settings
from fairseq_levt.errors import SentenceError
from fairseq_levt.loaded_model import LoadedModel
from fairseq_levt.pipeline.job import Job
from fairseq_levt.text.edit_score import EditScore, score_edits
from fairseq_levt.text.restoring import restore
from fairseq_levt.text.scoring import make_bleu
from fairseq_levt.text_decoder import TextDecoder

_PART_AT_SPACES = ("13a", "intl", "none")  # With these, TER keeps its usual words.


@dataclass(frozen=True)
class Trial:
    outputs: list[str]
    bleu: float
    length_ratio: float
    passes: float  # decoder passes for each sentence


class Validation:
    def __init__(
        self, model: LoadedModel, jobs: Sequence[Job], references: list[str], tokenizer: str
    ) -> None:
        """`tokenizer` names one of sacreBLEU's."""
        self.model, self.jobs, self.references = model, jobs, references
        self._bleu = make_bleu(tokenizer, references=[references])
        self._into_words = str if tokenizer in _PART_AT_SPACES else self._bleu.tokenizer
        self._ter = TER(case_sensitive=True)
        self._edits = functools.cache(self._count_edits)

    def run(self, settings: Settings) -> Trial:
        longest = max(len(job.draft.tokens) if job.draft else 0 for job in self.jobs)
        limit = max(self.model.options(settings).max_length_b, longest)
        try:
            outcomes = TextDecoder(self.model, {**settings, "max_length_b": limit}).best(self.jobs)
        except SentenceError as error:
            raise error.at_line(error.row + 1) from None
        outputs = [outcome.text for outcome in outcomes]
        bleu = self._bleu.corpus_score(outputs, None)
        passes = sum(outcome.hypothesis.passes for outcome in outcomes) / len(outcomes)
        return Trial(outputs, bleu.score, bleu.sys_len / max(bleu.ref_len, 1), passes)

    def error_rate(self, trial: Trial) -> float:
        """TER, with case."""
        words = sum(len(self._into_words(reference).split()) for reference in self.references)
        return 100 * sum(map(self._edits, range(len(trial.outputs)), trial.outputs)) / max(words, 1)

    def changes(self, trial: Trial) -> Iterator[int]:
        """How many more edits each output needs than its draft did."""
        for row, (draft, output) in enumerate(zip(self._drafts, trial.outputs, strict=True)):
            yield self._edits(row, output) - self._edits(row, draft)

    def edit_score(self, trial: Trial) -> EditScore:
        return score_edits(self._drafts, trial.outputs, self.references)

    @functools.cached_property
    def _drafts(self) -> list[str]:
        return [
            job.settled or (restore(job.masked, job.draft.text) if job.draft else "")
            for job in self.jobs
        ]

    def _count_edits(self, row: int, output: str) -> int:
        words, reference = map(self._into_words, (output, self.references[row]))
        return int(self._ter.sentence_score(words, [reference]).num_edits)
