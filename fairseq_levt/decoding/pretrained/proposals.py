"""Chooses the edits that the pretrained editor is sure enough of, after one pass.

An edit deletes a run of tokens, which may be empty, and fills the gap. It is accepted or rejected
as a whole, so a word is never deleted for a replacement that is then rejected.

Where errors stand side by side, the model misjudges how many tokens they need together, and would
write `I don` for `i dont`. With `word_by_word`, it first respells each such word by itself.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import OSA

from fairseq_levt.decoding.marks import JOINED, LOCKED, TERM_END, TERM_START
from fairseq_levt.decoding.options.pretrained import PretrainedOptions
from fairseq_levt.decoding.pretrained.reading import Reading, log_sigmoid, log_softmax
from fairseq_levt.decoding.start import Start
from fairseq_levt.models.pretrained.config import COUNTS, SIMILARITY_SCALE, Gap
from fairseq_levt.models.pretrained.similarity import SpellingSimilarity
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, UNK

_COUNTS_TRIED = 2  # for each gap of a draft
_FILLED_AT_ONCE = 32  # gaps, which bounds the memory for their logits
_DOUBTFUL = math.log(0.25)  # A neighbour that is likelier to be deleted may be an error too.
_LEAST_SIMILARITY = 0.6  # of a respelling to its word


@dataclass
class Proposal:
    """One possible edit: `count` new tokens in place of those inside the gap."""

    gap: Gap
    count: int
    confidence: float  # the log-probability of the whole edit
    tokens: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    is_respelling: bool = False  # of one word beside another error; it goes before other edits

    @property
    def growth(self) -> int:
        return self.count - (self.gap.right - self.gap.left - 1)


class _Candidate(NamedTuple):
    """A gap to try, with the log-probability that its tokens should go."""

    gap: Gap
    score: float
    is_word: bool = False  # only a respelling may fill it


class Proposer:
    def __init__(
        self, subword_info: SubwordInfo, writable: slice, options: PretrainedOptions
    ) -> None:
        self.min_length, self.word_by_word = options.min_length, options.word_by_word
        self.writable = writable
        self.subword_info, self.similarity = (
            subword_info,
            SpellingSimilarity(subword_info, writable),
        )
        self.unwritable = subword_info.forbidden | np.array(subword_info.is_foreign)
        self.unwritable[UNK] = True
        self.continues = np.array(subword_info.continues)

    def __call__(self, reading: Reading, sentences: Sequence[Start]) -> list[list[Proposal]]:
        """Return each sentence's edits, from left to right. They do not touch each other."""
        candidates = [
            candidate
            for row, sentence in enumerate(sentences)
            for find in (_gaps, *[self._crowded_words] * self.word_by_word)
            for candidate in find(row, sentence, reading.deletion_logits[row])
        ]
        gaps = [candidate.gap for candidate in candidates]
        counts = log_softmax(reading.count_logits(gaps)) if gaps else ()
        proposals = [
            replace(proposal, is_respelling=is_word)
            for (gap, score, is_word), scores in zip(candidates, counts, strict=True)
            for proposal in self._with_counts(sentences[gap.row], gap, score, scores)
        ]
        unfilled = [proposal for proposal in proposals if proposal.count]
        for first in range(0, len(unfilled), _FILLED_AT_ONCE):
            self._fill(reading, sentences, unfilled[first : first + _FILLED_AT_ONCE])
        proposals = [p for p in proposals if not p.is_respelling or self._is_near(sentences, p)]
        return [
            _accept(sentence, self.min_length, [each for each in proposals if each.gap.row == row])
            for row, sentence in enumerate(sentences)
        ]

    def _crowded_words(self, row: int, sentence: Start, logits: np.ndarray) -> Iterator[_Candidate]:
        """Yield the whole words of a draft that are likely to be wrong, beside another error."""
        deleted, tokens = _deletion_scores(sentence, logits)[0], sentence.tokens
        starts = [
            at for at in range(1, len(tokens)) if not self.subword_info.sticks_left[tokens[at]]
        ]
        for start, stop in itertools.pairwise(starts if sentence.is_draft else ()):
            score = max(deleted[start:stop])
            is_free = min(deleted[start:stop]) > -math.inf
            is_crowded = max(deleted[start - 1], deleted[stop]) > _DOUBTFUL
            if is_free and is_crowded and score > math.log(sentence.threshold):
                # The model keeps the pieces that both spellings start or end with.
                wrong = [
                    at for at in range(start, stop) if deleted[at] > min(score, _DOUBTFUL) - 1e-6
                ]
                yield _Candidate(Gap(row, wrong[0] - 1, wrong[-1] + 1), score, is_word=True)

    def _is_near(self, sentences: Sequence[Start], proposal: Proposal) -> bool:
        """Tell whether a proposal writes one word, which is spelled much like the old one."""
        row, left, right = proposal.gap
        old, new = (
            "".join(self.similarity.surfaces[token] for token in tokens)
            for tokens in (sentences[row].tokens[left + 1 : right], proposal.tokens)
        )
        is_in_place = old[:1].isspace() == new[:1].isspace() and len(new.split()) == 1
        return is_in_place and OSA.normalized_similarity(old, new) >= _LEAST_SIMILARITY

    def _with_counts(
        self, sentence: Start, gap: Gap, score: float, scores: np.ndarray
    ) -> Iterator[Proposal]:
        """Yield a proposal for each likely count, by its log-probability in `scores` `[COUNTS]`."""
        removed, length = gap.right - gap.left - 1, len(sentence.tokens) - 2
        is_open = not sentence.marks[gap.right] & JOINED
        if sentence.is_draft:
            likeliest = np.argsort(-scores[: COUNTS if is_open else 1], kind="stable")
            counts = [c for c in likeliest.tolist()[: _COUNTS_TRIED + 1] if c or removed]
            counts = [c for c in counts if score + scores[c] > math.log(sentence.threshold)]
        else:
            fewest = min(self.min_length, sentence.limit, COUNTS - 1) if length == removed else 0
            counts = [(fewest + int(scores[fewest:].argmax())) * is_open]
        for count in counts[:_COUNTS_TRIED]:
            if count or (removed and not self._fuses(sentence, gap)):
                # A draft's edit that does not fit is left out whole, later on.
                room = count if sentence.is_draft else max(1, sentence.limit - length + removed)
                yield Proposal(gap, min(count, room), score + float(scores[count]))

    def _fuses(self, sentence: Start, gap: Gap) -> bool:
        """Return whether closing the gap would join the rest of a word to the word before it."""
        first, after = sentence.tokens[gap.left + 1], sentence.tokens[gap.right]
        is_guarded = sentence.marks[gap.left] & TERM_END or not self.continues[first]
        is_loose_end = self.subword_info.sticks_left[after] and is_guarded
        return bool(is_loose_end and (sentence.is_draft or sentence.marks[gap.left] & TERM_END))

    def _fill(
        self, reading: Reading, sentences: Sequence[Start], proposals: list[Proposal]
    ) -> None:
        gaps, counts = [each.gap for each in proposals], [each.count for each in proposals]
        removed = [sentences[row].tokens[left + 1 : right] for row, left, right in gaps]
        logits, gate = reading.word_logits(gaps, counts)
        similarity = self.similarity(removed, counts)
        favoured = logits[:, self.writable] + SIMILARITY_SCALE * gate * similarity
        logits = np.full_like(logits, -np.inf)
        logits[:, self.writable] = np.where(similarity < 0, -np.inf, favoured)
        rows = iter(log_softmax(logits))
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


def _deletion_scores(sentence: Start, logits: np.ndarray) -> tuple[list[float], list[float]]:
    """Return the log-probabilities of deleting and of keeping each token. Locked ones stay."""
    deleted, kept = log_sigmoid(logits), log_sigmoid(-logits)
    is_fixed = np.array([bool(mark & LOCKED) for mark in sentence.marks])
    is_fixed[[0, -1]] = True
    deleted[is_fixed], kept[is_fixed] = -np.inf, 0
    return deleted.tolist(), kept.tolist()


def _gaps(row: int, sentence: Start, logits: np.ndarray) -> Iterator[_Candidate]:
    """Yield the gaps to try, each with the log-probability of deleting exactly its tokens."""
    deleted, kept = _deletion_scores(sentence, logits)
    floor = math.log(sentence.threshold if sentence.is_draft else 0.5)
    for left in range(len(deleted) - 1):
        weakest, right = 0.0, left + 1
        while weakest > floor:
            # A run is deleted as a whole, so it is as likely as its least likely deletion.
            score = weakest + kept[left] + kept[right]
            if score > floor if sentence.is_draft else min(kept[left], kept[right]) >= floor:
                yield _Candidate(Gap(row, left, right), score)
            weakest, right = min(weakest, deleted[right]), right + 1


def _accept(sentence: Start, min_length: int, proposals: list[Proposal]) -> list[Proposal]:
    """Accept the surest proposals first, as long as the sentence stays within its limits."""
    floor = math.log(sentence.threshold) if sentence.is_draft else -math.inf
    chosen, length = list[Proposal](), len(sentence.tokens) - 2
    for new in sorted(proposals, key=lambda each: (not each.is_respelling, -each.confidence)):
        is_apart = all(new.gap.right <= e.gap.left or e.gap.right <= new.gap.left for e in chosen)
        fits = min(min_length, length) <= length + new.growth <= sentence.limit
        if new.confidence > floor and is_apart and fits:
            chosen.append(new)
            length += new.growth
    return sorted(chosen, key=lambda proposal: proposal.gap)
