"""The result of decoding one sentence, as tokens."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import LCSseq

from fairseq_levt.text.symbols import EOS, PLACEHOLDER


class Change(NamedTuple):
    """The positions of a run of deleted tokens, and of those in their place. One may be empty."""

    old: range
    new: range


@dataclass(frozen=True)
class Edit:
    """What one iteration did to one sentence. The lists leave out <s> and </s>."""

    before: list[int]
    deleted: list[bool]  # for each token of `before`
    opened: list[int]  # the tokens that were kept, with the inserted placeholders
    after: list[int]
    # For each of the `changes`, how likely the model finds it. Empty if the model cannot tell.
    probabilities: list[float] = field(default_factory=list, compare=False)
    # For each of them, by how much its edit raised the sentence's score. Empty without a scorer.
    gains: list[float] = field(default_factory=list, compare=False)

    @classmethod
    def between(cls, before: Sequence[int], after: Sequence[int]) -> "Edit":
        """Describe a change as the fewest deletions and insertions."""
        deleted, opened = [True] * len(before), [PLACEHOLDER] * len(after)
        for block in LCSseq.opcodes(before, after):
            if block.tag == "equal":
                kept = after[block.dest_start : block.dest_end]
                deleted[block.src_start : block.src_end] = [False] * len(kept)
                opened[block.dest_start : block.dest_end] = kept
        return cls(list(before), deleted, opened, list(after))

    def changes(self) -> list[Change]:
        """List what was done in each gap between two kept tokens, where anything was."""
        old = [at for at, is_deleted in enumerate([*self.deleted, False]) if not is_deleted]
        new = [at for at, token in enumerate([*self.opened, EOS]) if token != PLACEHOLDER]
        kept = [(-1, -1), *zip(old, new, strict=True)]
        gaps = (
            Change(range(left + 1, right), range(new_left + 1, new_right))
            for (left, new_left), (right, new_right) in itertools.pairwise(kept)
        )
        return [change for change in gaps if change.old or change.new]


class Proposal(NamedTuple):
    """An edit that the editor considers: `tokens` replace those from `begin` to `end`."""

    begin: int  # <s> is at 0
    end: int
    tokens: list[int]
    gain: float  # in the sentence's score, as far as the next few tokens show it
    probability: float  # the judge's, that it mends an error
    features: list[float]  # what the judge has read

    def applied(self, sentence: Sequence[int]) -> list[int]:
        """Return an edited copy of a sentence without <s> and </s>."""
        return [*sentence[: self.begin - 1], *self.tokens, *sentence[self.end - 1 :]]


@dataclass
class Hypothesis:
    """One candidate translation. A backend writes it, and the `Decoder` gives it its `score`."""

    tokens: list[int]  # without <s> and </s>
    token_scores: list[float]  # log-probabilities
    steps: int  # iterations that changed the sentence
    passes: int  # passes through the network's decoder
    met_limit: bool = False  # it reached the length limit, so words may be missing
    edits: list[Edit] = field(default_factory=list)  # empty unless the options ask for history
    score: float = 0.0
    search_total: float | None = None  # what a first pass's prefix search ranked it by
    attention: np.ndarray | None = None  # [L, S + 1], if the options ask for it
    # Where each token came from: 0 if the model wrote it. Otherwise its number, counted from 1,
    # among the tokens of the draft and then those of the terms.
    origins: list[int] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)  # with <s> and </s>; only from a `Loop`
    is_unrelated: bool = False  # it is a draft that does not translate its source, and is unedited
    proposals: list[Proposal] = field(default_factory=list)  # only with `Mode.JUDGE`
