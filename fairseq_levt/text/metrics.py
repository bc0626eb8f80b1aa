"""BLEU, chrF++ and TER against fixed references, as scores that can be resampled."""

import functools
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import CHRF, TER

from fairseq_levt.text.bootstrap import CorpusScore
from fairseq_levt.text.scoring import make_bleu

_SPLIT_AT_SPACES = ("13a", "intl", "none")  # With these tokenisers, TER keeps its usual words.


class Metric:
    """One of sacreBLEU's metrics. It counts each distinct output of a line only once.

    sacreBLEU has no public way to get the counts of a line, so this calls the two methods that
    its own significance tests use.
    """

    def __init__(
        self, metric: Any, references: Sequence[Sequence[str]], splitter: Any = None
    ) -> None:
        """`references` has each line's references. A `splitter` is a tokeniser to run first."""
        self._metric, self._references, self._splitter = metric, references, splitter
        self._counts = functools.cache(self._count)

    def __call__(self, outputs: Sequence[str]) -> CorpusScore:
        assert len(outputs) == len(self._references)
        return CorpusScore([self._counts(*line) for line in enumerate(outputs)], self._score)

    def signature(self) -> str:
        """sacreBLEU's record of its settings. It is known once something has been scored."""
        words = f"|words:{self._splitter.signature()}" if self._splitter else ""
        return f"{self._metric.get_signature()}{words}"

    def _count(self, row: int, output: str) -> list[float]:
        split = self._splitter or str
        references = [[split(text)] for text in self._references[row]]
        return self._metric._extract_corpus_statistics([split(output)], references)[0]

    def _score(self, counts: list[float]) -> float:
        return float(self._metric._compute_score_from_stats(counts).score)


class Metrics:
    def __init__(self, references: Sequence[Sequence[str]], tokenizer: str) -> None:
        """`references` has each line's references, and `tokenizer` names one of sacreBLEU's."""
        bleu = make_bleu(tokenizer)
        self.bleu = Metric(bleu, references)
        self.chrf = Metric(CHRF(word_order=2), references)
        splitter = None if tokenizer in _SPLIT_AT_SPACES else bleu.tokenizer
        self.ter = Metric(TER(case_sensitive=True), references, splitter)


def length_ratio(bleu: CorpusScore) -> float:
    """The outputs' length over the references', in the tokens that BLEU counts."""
    outputs, references = bleu.counts.sum(0)[:2]
    return float(outputs / max(references, 1))


def better_and_worse(ter_before: CorpusScore, ter_after: CorpusScore) -> tuple[int, int]:
    """How many lines need fewer edits than before, and how many need more."""
    changes = ter_after.counts[:, 0] - ter_before.counts[:, 0]
    return int((changes < 0).sum()), int((changes > 0).sum())
