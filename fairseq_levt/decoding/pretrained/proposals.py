"""From one pass to the edits that it is sure enough of.

An edit strikes out a run of tokens, which may be empty, and fills the gap. It is taken or left as
a whole, so a word is never deleted for a replacement that then fails to come.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fairseq_levt.decoding.base import Tokens
from fairseq_levt.decoding.marks import JOINED, LOCKED, TERM_END, TERM_START
from fairseq_levt.decoding.pretrained.reading import Reading, log_sigmoid, log_softmax
from fairseq_levt.models.pretrained.config import COUNTS, SIMILARITY_SCALE, Gap
from fairseq_levt.models.pretrained.similarity import SpellingSimilarity
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, UNK

_COUNTS_TRIED = 2  # for each gap of a draft
_FILLED_AT_ONCE = 32  # gaps, which bounds the memory for their logits


@dataclass
class Sentence:
    source: Tokens
    tokens: list[int]  # with boundaries
    marks: list[int]
    scores: list[float]
    least: int  # tokens, like the limit
    limit: int
    threshold: float  # 0 without a draft: the likeliest edits are then all made


@dataclass
class Proposal:
    gap: Gap
    count: int
    confidence: float  # the log-probability of the whole edit
    tokens: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)

    @property
    def growth(self) -> int:
        return self.count - (self.gap.right - self.gap.left - 1)


class Proposer:
    def __init__(self, subword_info: SubwordInfo) -> None:
        self.subword_info, self.likeness = subword_info, SpellingSimilarity(subword_info)
        self.unwritable = subword_info.forbidden | np.array(subword_info.is_foreign)
        self.unwritable[UNK] = True
        self.continues = np.array(subword_info.continues)

    def __call__(self, reading: Reading, sentences: Sequence[Sentence]) -> list[list[Proposal]]:
        """For each sentence, edits that do not touch each other, from left to right."""
        doubted = dict(
            found
            for row, sentence in enumerate(sentences)
            for found in _gaps(row, sentence, reading.deletion_logits[row])
        )
        counts = log_softmax(reading.count_logits(list(doubted))) if doubted else ()
        proposals = [
            proposal
            for (gap, belief), scores in zip(doubted.items(), counts, strict=True)
            for proposal in self._counted(sentences[gap.row], gap, belief, scores)
        ]
        unfilled = [proposal for proposal in proposals if proposal.count]
        for first in range(0, len(unfilled), _FILLED_AT_ONCE):
            self._fill(reading, sentences, unfilled[first : first + _FILLED_AT_ONCE])
        return [
            _chosen(sentence, [each for each in proposals if each.gap.row == row])
            for row, sentence in enumerate(sentences)
        ]

    def word_logits(
        self,
        reading: Reading,
        gaps: Sequence[Gap],
        counts: Sequence[int],
        struck: Sequence[Sequence[int]],
    ) -> np.ndarray:
        """`[M, V]`, as in training."""
        logits, gate = reading.word_logits(gaps, counts)
        alike = self.likeness(struck, counts)
        return np.where(alike < 0, -np.inf, logits + SIMILARITY_SCALE * gate * alike)

    def _counted(
        self, sentence: Sentence, gap: Gap, belief: float, scores: np.ndarray
    ) -> Iterator[Proposal]:
        """`scores` `[COUNTS]` are log-probabilities."""
        struck, length = gap.right - gap.left - 1, len(sentence.tokens) - 2
        is_open = not sentence.marks[gap.right] & JOINED
        if sentence.threshold:
            likeliest = np.argsort(-scores[: COUNTS if is_open else 1], kind="stable")
            counts = [c for c in likeliest.tolist()[: _COUNTS_TRIED + 1] if c or struck]
            counts = [c for c in counts if belief + scores[c] > math.log(sentence.threshold)]
        else:
            fewest = min(sentence.least, COUNTS - 1) if length == struck else 0
            counts = [(fewest + int(scores[fewest:].argmax())) * is_open]
        for count in counts[:_COUNTS_TRIED]:
            if count or (struck and not self._fuses(sentence, gap)):
                # A draft's edit that does not fit is left out whole, later on.
                room = count if sentence.threshold else max(1, sentence.limit - length + struck)
                yield Proposal(gap, min(count, room), belief + float(scores[count]))

    def _fuses(self, sentence: Sentence, gap: Gap) -> bool:
        """Whether closing the gap would join the rest of a word to the word before it."""
        first, after = sentence.tokens[gap.left + 1], sentence.tokens[gap.right]
        is_guarded = sentence.marks[gap.left] & TERM_END or not self.continues[first]
        is_loose_end = self.subword_info.sticks_left[after] and is_guarded
        return bool(is_loose_end and (sentence.threshold or sentence.marks[gap.left] & TERM_END))

    def _fill(
        self, reading: Reading, sentences: Sequence[Sentence], proposals: list[Proposal]
    ) -> None:
        gaps, counts = [each.gap for each in proposals], [each.count for each in proposals]
        struck = [sentences[row].tokens[left + 1 : right] for row, left, right in gaps]
        rows = iter(log_softmax(self.word_logits(reading, gaps, counts, struck)))
        for proposal in proposals:
            sentence, (_, left, right) = sentences[proposal.gap.row], proposal.gap
            for place, scores in enumerate(itertools.islice(rows, proposal.count)):
                scores[self.unwritable] = -np.inf
                if not place and sentence.marks[left] & TERM_END:
                    scores[self.subword_info.glues_left] = -np.inf
                if not place and sentence.tokens[left] == BOS:
                    scores[self.continues] = -np.inf
                proposal.tokens.append(token := int(scores.argmax()))
                proposal.scores.append(float(scores[token]))
            proposal.confidence += sum(proposal.scores)
            if sentence.marks[right] & TERM_START and self.subword_info.unfinished[token]:
                proposal.confidence = -math.inf


def _gaps(row: int, sentence: Sentence, logits: np.ndarray) -> Iterator[tuple[Gap, float]]:
    """The gaps to try, each with the log-probability that just its own tokens should go."""
    doomed, kept = log_sigmoid(logits), log_sigmoid(-logits)
    is_fixed = np.array([bool(mark & LOCKED) for mark in sentence.marks])
    is_fixed[[0, -1]] = True
    doomed[is_fixed], kept[is_fixed] = -np.inf, 0
    doomed, kept = doomed.tolist(), kept.tolist()
    floor = math.log(sentence.threshold or 0.5)
    for left in range(len(doomed) - 1):
        weakest, right = 0.0, left + 1
        while weakest > floor:
            # The tokens of a run stand or fall together, so its weakest speaks for all.
            belief = weakest + kept[left] + kept[right]
            if belief > floor if sentence.threshold else min(kept[left], kept[right]) >= floor:
                yield Gap(row, left, right), belief
            weakest, right = min(weakest, doomed[right]), right + 1


def _chosen(sentence: Sentence, proposals: list[Proposal]) -> list[Proposal]:
    """The surest first, as long as the sentence keeps within its lengths."""
    floor = math.log(sentence.threshold) if sentence.threshold else -math.inf
    chosen, length = list[Proposal](), len(sentence.tokens) - 2
    for new in sorted(proposals, key=lambda proposal: -proposal.confidence):
        is_apart = all(new.gap.right <= e.gap.left or e.gap.right <= new.gap.left for e in chosen)
        fits = min(sentence.least, length) <= length + new.growth <= sentence.limit
        if new.confidence > floor and is_apart and fits:
            chosen.append(new)
            length += new.growth
    return sorted(chosen, key=lambda proposal: proposal.gap)
