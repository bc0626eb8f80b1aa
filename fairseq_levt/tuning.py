"""Finds the decoding settings that do best on a validation set."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sacrebleu.metrics import BLEU, TER

from fairseq_levt.decoding.options import Grid, Settings
from fairseq_levt.errors import SentenceError
from fairseq_levt.loaded_model import LoadedModel
from fairseq_levt.text_decoder import Input, TextDecoder

# From most cautious, which leaves every draft alone and so wins a tie, to least.
EDITING_GRID: Grid = {
    "edit_threshold": (1.0, 0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5)
}


@dataclass(frozen=True)
class Trial:
    outputs: list[str]
    bleu: float
    length_ratio: float
    passes: float  # decoder passes for each sentence


class Validation:
    def __init__(self, model: LoadedModel, inputs: Sequence[Input], references: list[str]) -> None:
        self.model, self.inputs, self.references = model, inputs, references
        self._bleu = BLEU(force=True, references=[references])
        self._ter = TER(case_sensitive=True)
        self._edits = functools.cache(self._count_edits)

    def run(self, settings: Settings) -> Trial:
        longest = max(len(request.draft) for _, request in self.inputs)
        limit = max(self.model.options(settings).max_length_b, longest)
        decoder = TextDecoder(self.model, {**settings, "max_length_b": limit})
        try:
            hypotheses = decoder.decode(self.inputs)
        except SentenceError as error:
            raise error.at_line(error.row + 1) from None
        outputs = [decoder.text(best.tokens) for best in hypotheses]
        bleu = self._bleu.corpus_score(outputs, None)
        passes = sum(best.passes for best in hypotheses) / len(hypotheses)
        return Trial(outputs, bleu.score, bleu.sys_len / max(bleu.ref_len, 1), passes)

    def error_rate(self, trial: Trial) -> float:
        """TER, with case."""
        words = sum(len(reference.split()) for reference in self.references)
        return 100 * sum(map(self._edits, range(len(trial.outputs)), trial.outputs)) / max(words, 1)

    def changes(self, trial: Trial) -> Iterator[int]:
        """How many more edits each output needs than its draft did."""
        for row, ((_, request), output) in enumerate(zip(self.inputs, trial.outputs, strict=True)):
            yield self._edits(row, output) - self._edits(row, self.model.target.text(request.draft))

    def _count_edits(self, row: int, output: str) -> int:
        score = self._ter.sentence_score(output, [self.references[row]])
        return int(score.num_edits)
