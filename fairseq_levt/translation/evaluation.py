"""Scores the translations of one or more systems against references."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import regex

from fairseq_levt.text.scoring.bootstrap import CorpusScore
from fairseq_levt.text.scoring.metrics import Metric, Metrics, better_and_worse, length_ratio

_LONGEST_OF_GROUPS = (10, 20, 30, 40, 50)  # tokens; a last group has all longer references
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")


@dataclass(frozen=True)
class Score:
    score: float
    interval: tuple[float, float]  # at 95%
    signature: str
    p_value: float | None  # of its difference from the first system's score

    @classmethod
    def of(cls, metric: Metric, score: CorpusScore, baseline: CorpusScore | None = None) -> "Score":
        p_value = score.p_value(baseline) if baseline else None
        return cls(score.value, score.interval(), metric.signature(), p_value)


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
class WordShare:
    """The share of the words that have some fault. References have a few such words too."""

    outputs: float
    references: float


@dataclass(frozen=True)
class LengthGroup:
    """The scores of the lines whose first reference has between so many of BLEU's tokens."""

    shortest: int
    longest: int | None
    lines: int
    bleu: float
    chrf: float


@dataclass(frozen=True)
class System:
    """What is scored. Only a model that has just run has `iterations` and a `speed`."""

    name: str
    outputs: Sequence[str]
    drafts: Sequence[str]  # empty for a line without one
    iterations: float | None = None  # the mean, over the lines, of those that changed the sentence
    speed: Speed | None = None


@dataclass(frozen=True, kw_only=True)
class Report:
    """The results of one system."""

    name: str
    lines: int
    bleu: Score
    chrf: Score
    length_ratio: float
    repeated_words: WordShare  # the same as the word before
    unknown_words: WordShare | None  # in neither the training targets nor the line's source
    iterations: float | None
    by_length: list[LengthGroup]
    drafts: DraftScores | None
    speed: Speed | None


def evaluate(
    systems: Sequence[System],
    references: Sequence[Sequence[str]],
    tokenizer: str,
    sources: Sequence[str] = (),
    training_targets: Iterable[str] | None = None,
) -> list[Report]:
    """Score each system, and test whether it differs from the first.

    Args:
        systems: each has an output for each line.
        references: one or more for each line.
        tokenizer: the name of one of sacreBLEU's.
        sources: of each line, which only `training_targets` need.
        training_targets: if given, the words that are not in them are counted.
    """
    metrics, reports = Metrics(references, tokenizer), []
    tokenised = [[metrics.tokens(text) for text in own] for own in references]
    repeats = _repeated_share(itertools.chain.from_iterable(tokenised))
    known = {word for line in training_targets or () for word in _words(line)}
    scores = [(metrics.bleu(each.outputs), metrics.chrf(each.outputs)) for each in systems]
    for system, (bleu, chrf) in zip(systems, scores, strict=True):
        first_bleu, first_chrf = scores[0] if system is not systems[0] else (None, None)
        outputs, unknown = system.outputs, None
        if training_targets is not None:
            sides = (outputs, list(map(" ".join, references)))
            unknown = WordShare(*(_unknown_share(side, sources, known) for side in sides))
        edited = [line for line in zip(system.drafts, outputs, references, strict=True) if line[0]]
        report = Report(
            name=system.name,
            lines=len(outputs),
            bleu=Score.of(metrics.bleu, bleu, first_bleu),
            chrf=Score.of(metrics.chrf, chrf, first_chrf),
            length_ratio=length_ratio(bleu),
            repeated_words=WordShare(_repeated_share(map(metrics.tokens, outputs)), repeats),
            unknown_words=unknown,
            iterations=system.iterations,
            by_length=_by_length([len(own[0]) for own in tokenised], bleu, chrf),
            drafts=_score_drafts(edited, tokenizer) if edited else None,
            speed=system.speed,
        )
        reports.append(report)
    return reports


def _repeated_share(lines: Iterable[list[str]]) -> float:
    """Return the share of the words that repeat the token before them, in any case."""
    repeats = [
        token.casefold() == before.casefold()
        for tokens in lines
        for before, token in itertools.pairwise(["", *tokens])
        if _LETTERS.search(token)
    ]
    return statistics.fmean(repeats or [0])


def _unknown_share(lines: Sequence[str], sources: Sequence[str], known: set[str]) -> float:
    unknown = []
    for source, line in zip(sources, lines, strict=True):
        copied = set(_words(source))
        unknown += [word not in known and word not in copied for word in _words(line)]
    return statistics.fmean(unknown or [0])


def _words(text: str) -> list[str]:
    return list(_LETTERS.findall(text.casefold()))


def _by_length(lengths: Sequence[int], bleu: CorpusScore, chrf: CorpusScore) -> list[LengthGroup]:
    groups, shortest = [], 0
    for longest in (*_LONGEST_OF_GROUPS, None):
        rows = [row for row, n in enumerate(lengths) if shortest <= n <= (longest or n)]
        if rows:
            scores = bleu.of_lines(rows), chrf.of_lines(rows)
            groups.append(LengthGroup(shortest, longest, len(rows), *scores))
        shortest = (longest or 0) + 1
    return groups


def _score_drafts(lines: Sequence[tuple[str, str, Sequence[str]]], tokenizer: str) -> DraftScores:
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
