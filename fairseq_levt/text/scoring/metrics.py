"""BLEU, chrF++ and TER against fixed references, as scores that can be resampled."""

import functools
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import CHRF, TER

from fairseq_levt.text.scoring.bleu import make_bleu
from fairseq_levt.text.scoring.bootstrap import CorpusScore

_SPLIT_AT_SPACES = ("13a", "intl", "none")  # With these, TER splits words at spaces as usual.


class Metric:
    """One of sacreBLEU's metrics, with a cache of the statistics of each line's outputs.

    sacreBLEU has no public way to get the statistics of a line, so this calls the two methods that
    its own significance tests use.
    """

    def __init__(
        self, metric: Any, references: Sequence[Sequence[str]], splitter: Any = None
    ) -> None:
        """Take the references of each line, and optionally a tokeniser to run first."""
        self._metric, self._references, self._splitter = metric, references, splitter
        self._counts = functools.cache(self._count)

    def __call__(self, outputs: Sequence[str]) -> CorpusScore:
        assert len(outputs) == len(self._references)
        return CorpusScore([self._counts(*line) for line in enumerate(outputs)], self._score)

    def signature(self) -> str:
        """Return sacreBLEU's signature, which is known once something has been scored."""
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
        """Set up BLEU, chrF++ and TER for each line's references, with a sacreBLEU tokeniser."""
        bleu = make_bleu(tokenizer)
        self.bleu = Metric(bleu, references)
        self.chrf = Metric(CHRF(word_order=2), references)
        splitter = None if tokenizer in _SPLIT_AT_SPACES else bleu.tokenizer
        self.ter = Metric(TER(case_sensitive=True), references, splitter)
        self._tokenize = bleu.tokenizer

    def tokens(self, text: str) -> list[str]:
        """Split a text as BLEU does."""
        return str(self._tokenize(text)).split()


def length_ratio(bleu: CorpusScore) -> float:
    """Return the length of the outputs divided by that of the references, in BLEU's tokens."""
    outputs, references = bleu.counts.sum(0)[:2]
    return float(outputs / max(references, 1))


def better_and_worse(ter_before: CorpusScore, ter_after: CorpusScore) -> tuple[int, int]:
    """Count the lines whose TER has fewer edits than before, and those with more."""
    changes = ter_after.counts[:, 0] - ter_before.counts[:, 0]
    return int((changes < 0).sum()), int((changes > 0).sum())
