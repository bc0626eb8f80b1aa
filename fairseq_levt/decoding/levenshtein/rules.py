"""Calls the rules that need no network, which are written once, in C++, for both backends.

They are the search, the placing of terms, the review and the editor. csrc/api/rules.cpp is the
other side.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fairseq_levt.decoding.hypothesis import Edit, Hypothesis, Proposal
from fairseq_levt.decoding.levenshtein.scoring import Query
from fairseq_levt.decoding.levenshtein.torch_scorer import Forest, TorchScorer
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Start
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.models.edits import apply
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.ops.runtime.wire import Callback
from fairseq_levt.text.symbols import PLACEHOLDER


class Candidate(NamedTuple):
    """One sentence that a first pass wrote."""

    hypothesis: Hypothesis
    start: Start | None  # None if the first pass is so sure of it that refinement is skipped


class SharedRules:
    def __init__(
        self, language: dict[str, np.ndarray], options: LevenshteinOptions, threads: int | None
    ) -> None:
        self.options = options
        replies = Candidate, Hypothesis, Edit, Proposal, Start, Query, Forest
        self.engine = Engine("rules", language, threads, replies)

    def review(self, before: State, iteration: Iteration) -> Iteration:
        """Undo the changes that csrc/runtime/review.h rejects. The tensors are on the CPU."""
        width = before.tokens.size(1) + iteration.state.tokens.size(1)  # room for all to come back
        after, opened = iteration.state.widened(width), apply.widen(iteration.opened, width)
        probabilities = self.engine(
            "review",
            options=self.options,
            before=before.to("cpu"),
            after=after,
            opened=opened,
            deleted=iteration.deleted,
            keep_scores=iteration.keep_scores,
            stays_empty=iteration.stays_empty,
        )
        wanted = apply.lengths(after.tokens)
        return replace(
            iteration, state=after, opened=opened, wanted=wanted, probabilities=probabilities
        )

    def edit(
        self,
        starts: Sequence[Start],
        scorer: TorchScorer,
        rounds: int,
        choices: dict[str, Any] | None,
        proposed: Iteration | None,
    ) -> list[Hypothesis]:
        """Run csrc/runtime/editor.h.

        Args:
            starts: all drafts, or all sentences that the model has written.
            scorer: for their sources.
            rounds: the limit on rounds of edits.
            choices: from `FirstPass.choices`, if the model has a first pass.
            proposed: for drafts, what the policies would do to them, on the CPU.
        """
        floats, tokens = np.zeros(0, np.float32), np.zeros(0, np.int64)
        return self.engine(
            "edit",
            options=self.options,
            rounds=rounds,
            starts=starts,
            scorer=Callback(scorer),
            after=proposed.state.tokens if proposed else tokens,
            deleted=proposed.deleted if proposed else np.zeros(0, bool),
            keep_scores=proposed.keep_scores if proposed else floats,
            stays_empty=proposed.stays_empty if proposed else floats,
            **choices or {"offsets": [], "blanks": floats, "scores": floats, "tokens": tokens},
        )

    def place_terms(self, terms: State, opened: State, scores: Tensor) -> State:
        """Write terms over the N placeholders of `opened`, by the tokens' `scores` `[N, V]`."""
        rows = (opened.tokens == PLACEHOLDER).nonzero()[:, 0]
        of_terms = scores.gather(1, terms.tokens[rows]).cpu()
        placed = replace(opened, tokens=opened.tokens.clone()).to("cpu")
        self.engine("place_terms", terms=terms.to("cpu"), opened=placed, scores=of_terms)
        return placed.to(scores.device)
