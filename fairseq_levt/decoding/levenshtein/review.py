"""Keeps or undoes each change of an iteration as a whole, so that refinement does no harm.

The three policies decide one after another, so a word may be deleted for a replacement that turns
out to be poor. A change is all that happened in one gap between two kept tokens. Its probability
compares two outcomes: that the place needs an edit and the new tokens fit, and that it was right.

This is the reference for csrc/runtime/review.h.
"""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from fairseq_levt.decoding.hypothesis import Change, Edit
from fairseq_levt.decoding.loop import P, Step
from fairseq_levt.decoding.marks import DRAFTED, LOCKED, UNPLACED
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.files.lexicon import Lexicon
from fairseq_levt.models.edits import apply
from fairseq_levt.text.symbols import PAD

T = TypeVar("T")

# The policies learn to delete any word that the reference lacks, even if it only has a wrong form.
# Its meaning is then lost, so a first pass gives up tokens only where they are sure.
_SHRINKING_THRESHOLD = 0.8


class _Row(NamedTuple):
    """One sentence before and after an iteration. The lists include <s> and </s>."""

    old_tokens: list[int]
    old_marks: list[int]
    deleted: list[int]
    opened: list[int]
    tokens: list[int]
    marks: list[int]
    old_scores: list[float]
    keep_scores: list[float]
    scores: list[float]
    stays_empty: list[float]  # for each gap between the kept tokens


@dataclass(frozen=True, kw_only=True)
class Reviewer:
    """Reviews the changes to drafts and, with `reviews_all`, to all other sentences too."""

    reviews_all: bool
    growth_threshold: float  # what a change that lengthens a first pass must exceed
    min_length: int
    lexicon: Lexicon | None

    def around(self, step: Step[P]) -> Step[P]:
        """Return the same step, followed by a review."""
        return lambda policy, state: self(state, step(policy, state))

    def __call__(self, before: State, iteration: Iteration) -> Iteration:
        """Undo the rejected changes. This runs on the CPU, and waits for the GPU once."""
        rows, settings = _rows(before, iteration)
        if any(wanted > iteration.state.tokens.size(1) for *_, wanted in settings):
            return iteration  # The loop will run it again with more room.
        reviewed, probabilities = [], []
        for row, (threshold, limit, _) in zip(rows, settings, strict=True):
            own: list[float] = []
            if self._applies(row, threshold):
                row, own = self._review(row, threshold, limit)
            reviewed.append(row)
            probabilities.append(own)

        def padded(name: str, like: Tensor, fill: float) -> Tensor:
            lists = [getattr(row, name) for row in reviewed]
            width = max(like.size(1), *map(len, lists))
            rows = [[*each, *[fill] * (width - len(each))] for each in lists]
            return torch.tensor(rows, dtype=like.dtype).to(like.device, non_blocking=True)

        after = iteration.state
        tokens = padded("tokens", after.tokens, PAD)
        scores, marks = padded("scores", after.scores, 0), padded("marks", after.marks, 0)
        return replace(
            iteration,
            state=replace(after, tokens=tokens, scores=scores, marks=marks),
            deleted=padded("deleted", iteration.deleted, 0),
            opened=padded("opened", iteration.opened, PAD),
            wanted=apply.lengths(tokens),
            probabilities=probabilities,
        )

    def _applies(self, row: _Row, threshold: float) -> bool:
        """A sentence that is still unwritten or too short needs all that it can get."""
        is_written = len(row.old_tokens) - 2 >= max(1, self.min_length)
        is_written = is_written and not row.old_marks[1] & UNPLACED
        return is_written and (threshold > 0 or self.reviews_all)

    def _review(self, row: _Row, threshold: float, limit: float) -> tuple[_Row, list[float]]:
        """Return a row without its rejected changes, and the probabilities of the others."""
        changes = Edit(
            row.old_tokens, list(map(bool, row.deleted)), row.opened, row.tokens
        ).changes()
        probabilities = {change: _probability(row, change) for change in changes}
        accepted = [
            change
            for change in changes
            if probabilities[change] > self._least_probability(change, threshold)
            and not self._breaks_a_word(row, change)
        ]
        accepted = _without_half_moves(row, changes, accepted)
        length = len(row.old_tokens) - 2 + sum(len(new) - len(old) for old, new in accepted)
        accepted = accepted if self.min_length <= length <= limit else []
        rejected = [change for change in changes if change not in accepted]

        # A draft's token is scored by the probability of keeping it.
        old_scores = [
            keep if mark & (DRAFTED | LOCKED) == DRAFTED else score
            for score, keep, mark in zip(
                row.old_scores, row.keep_scores, row.old_marks, strict=True
            )
        ]
        restored = {at for change in rejected for at in change.old}
        reviewed = row._replace(
            deleted=[
                is_deleted and at not in restored for at, is_deleted in enumerate(row.deleted)
            ],
            opened=_undone(row.opened, row.old_tokens, rejected),
            tokens=_undone(row.tokens, row.old_tokens, rejected),
            marks=_undone(row.marks, row.old_marks, rejected),
            scores=_undone(row.scores, old_scores, rejected),
        )
        return reviewed, [probabilities[change] for change in accepted]

    def _least_probability(self, change: Change, threshold: float) -> float:
        if threshold:
            return threshold
        if len(change.new) < len(change.old):
            return _SHRINKING_THRESHOLD
        return self.growth_threshold if len(change.new) > len(change.old) else 0.5

    def _breaks_a_word(self, row: _Row, change: Change) -> bool:
        """Tell whether a change makes a word that neither the lexicon nor the sentence has."""
        if not self.lexicon:
            return False
        edited = list(row.old_tokens)
        edited[change.old.start : change.old.stop] = _part(row.tokens, change.new)
        return bool(self.lexicon.unknown(edited) - self.lexicon.unknown(row.old_tokens))


def _probability(row: _Row, change: Change) -> float:
    """Weigh a change against the tokens that it replaces. A run has its tokens' geometric mean."""
    old, new = change
    if _part(row.old_tokens, old) == _part(row.tokens, new):
        return 0.0
    stays_empty = row.stays_empty[old.start - 1 - sum(row.deleted[: old.start])]
    keep = math.exp(statistics.fmean(_part(row.keep_scores, old))) if old else stays_empty
    fit = math.exp(statistics.fmean(_part(row.scores, new))) if new else stays_empty
    edit = (1 - keep) * fit
    return edit / (edit + keep + 1e-30)


def _without_half_moves(row: _Row, changes: list[Change], accepted: list[Change]) -> list[Change]:
    """Reject each change that gives a token to a rejected one, or takes a token from it."""
    old = {change: Counter(_part(row.old_tokens, change.old)) for change in changes}
    new = {change: Counter(_part(row.tokens, change.new)) for change in changes}

    def gives(giver: Change, taker: Change) -> bool:
        return bool((old[giver] - new[giver]) & (new[taker] - old[taker]))

    rejected = [change for change in changes if change not in accepted]
    for other in rejected:  # The list grows, since a change may be part of two moves.
        tied = [change for change in accepted if gives(change, other) or gives(other, change)]
        accepted = [change for change in accepted if change not in tied]
        rejected += tied
    return accepted


def _part(values: list[T], positions: range) -> list[T]:
    return values[positions.start : positions.stop]


def _undone(values: list[T], earlier: list[T], changes: Sequence[Change]) -> list[T]:
    values = list(values)
    for old, new in reversed(changes):
        values[new.start : new.stop] = _part(earlier, old)
    return values


def _rows(before: State, iteration: Iteration) -> tuple[list[_Row], list[list[float]]]:
    """Copy a batch to lists. Also return each row's threshold, limit and wanted length."""
    after = iteration.state
    assert iteration.keep_scores is not None and iteration.stays_empty is not None
    columns = before.thresholds, before.limits, iteration.wanted
    tensors = [
        *(before.tokens, before.marks, iteration.deleted, iteration.opened),
        *(after.tokens, after.marks, before.scores, iteration.keep_scores),
        *(after.scores, iteration.stays_empty, torch.stack([c.double() for c in columns], 1)),
    ]
    table = torch.cat([tensor.double() for tensor in tensors], 1).cpu()
    *parts, settings = table.split([tensor.size(1) for tensor in tensors], 1)
    lists = [part.long().tolist() for part in parts[:6]] + [part.tolist() for part in parts[6:]]
    return [_unpadded(_Row(*each)) for each in zip(*lists, strict=True)], settings.tolist()


def _unpadded(row: _Row) -> _Row:
    old, new = (len(tokens) - tokens.count(PAD) for tokens in (row.old_tokens, row.tokens))
    lengths = (old, old, old, new, new, new, old, old, new, old)
    lists: list[Any] = list(row)
    return _Row(*(values[:length] for values, length in zip(lists, lengths, strict=True)))
