"""The report of `fairseq-levt evaluate`: scores against references, as a table or as JSON."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import regex

from fairseq_levt.text.bootstrap import CorpusScore
from fairseq_levt.text.metrics import Metric, Metrics, better_and_worse, length_ratio

_LETTERS = regex.compile(r"[\p{L}\p{M}]+")


@dataclass(frozen=True)
class Score:
    score: float
    interval: tuple[float, float]  # at 95%
    signature: str

    @classmethod
    def of(cls, metric: Metric, score: CorpusScore) -> "Score":
        return cls(score.value, score.interval(), metric.signature())

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.score:6.2f}  (95% interval {low:.2f} to {high:.2f})  {self.signature}"


@dataclass(frozen=True, kw_only=True)
class DraftScores:
    """The scores before and after editing, on the lines that have a draft."""

    lines: int
    bleu_before: Score
    ter_before: Score
    ter_after: Score
    better: int  # lines that need fewer edits than their drafts did
    worse: int


@dataclass(frozen=True)
class Speed:
    """The speed of translating from text to text, without the time to load the model."""

    seconds: float
    lines_per_second: float
    words_per_second: float  # of the source, split at spaces


@dataclass(frozen=True)
class UnknownWords:
    """The share of words that are in neither the training targets nor their own line's source.

    A rate far above that of the references shows that a model breaks words, or invents them.
    """

    outputs: float
    references: float

    @classmethod
    def count(
        cls,
        training_targets: Iterable[str],
        sources: Sequence[str],
        outputs: Sequence[str],
        references: Sequence[Sequence[str]],
    ) -> "UnknownWords":
        known = {word for line in training_targets for word in _words(line)}

        def share(lines: Iterable[str]) -> float:
            unknown = total = 0
            for source, line in zip(sources, lines, strict=True):
                words, copied = _words(line), set(_words(source))
                unknown += sum(word not in known and word not in copied for word in words)
                total += len(words)
            return unknown / max(total, 1)

        return cls(share(outputs), share(map(" ".join, references)))


def _words(text: str) -> list[str]:
    return list(_LETTERS.findall(text.casefold()))


@dataclass(frozen=True, kw_only=True)
class Report:
    lines: int
    bleu: Score
    chrf: Score
    length_ratio: float
    drafts: DraftScores | None
    speed: Speed | None
    unknown_words: UnknownWords | None = None

    def as_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def __str__(self) -> str:
        rows = {
            "Lines": f"{self.lines:6d}",
            "BLEU": str(self.bleu),
            "chrF++": str(self.chrf),
            "Length ratio": f"{self.length_ratio:6.3f}",
        }
        if unknown := self.unknown_words:
            rows["Unknown"] = (
                f"{unknown.outputs:6.2%}  of the words ({unknown.references:.2%} in the references)"
            )
        if drafts := self.drafts:
            rows |= {
                "Drafts": f"{drafts.lines:6d}  ({drafts.better} got better, {drafts.worse} worse)",
                "BLEU before": str(drafts.bleu_before),
                "TER before": str(drafts.ter_before),
                "TER after": str(drafts.ter_after),
            }
        if speed := self.speed:
            rows["Speed"] = (
                f"{speed.lines_per_second:6.1f}  lines a second "
                f"({speed.words_per_second:.0f} source words a second; {speed.seconds:.2f} s)"
            )
        return "\n".join(f"{name:13}{row}" for name, row in rows.items())


def evaluate(
    outputs: Sequence[str],
    references: Sequence[Sequence[str]],
    drafts: Sequence[str | None],
    tokenizer: str,
    speed: Speed | None = None,
) -> Report:
    """Score outputs. Each has one or more references, and a draft or None."""
    metrics = Metrics(references, tokenizer)
    bleu = metrics.bleu(outputs)
    edited = [line for line in zip(drafts, outputs, references, strict=True) if line[0]]
    return Report(
        lines=len(outputs),
        bleu=Score.of(metrics.bleu, bleu),
        chrf=Score.of(metrics.chrf, metrics.chrf(outputs)),
        length_ratio=length_ratio(bleu),
        drafts=_score_drafts(edited, tokenizer) if edited else None,
        speed=speed,
    )


def _score_drafts(
    lines: Sequence[tuple[str | None, str, Sequence[str]]], tokenizer: str
) -> DraftScores:
    drafts, outputs, references = zip(*lines, strict=True)
    metrics = Metrics(references, tokenizer)
    before, after = metrics.ter(drafts), metrics.ter(outputs)
    better, worse = better_and_worse(before, after)
    return DraftScores(
        lines=len(lines),
        bleu_before=Score.of(metrics.bleu, metrics.bleu(drafts)),
        ter_before=Score.of(metrics.ter, before),
        ter_after=Score.of(metrics.ter, after),
        better=better,
        worse=worse,
    )
