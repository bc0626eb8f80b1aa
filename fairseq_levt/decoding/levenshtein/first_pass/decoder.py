"""The decoder of a Levenshtein Transformer that has a first pass."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.levenshtein.decoder import LevenshteinDecoder
from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.decoding.levenshtein.first_pass.meaning import check_meaning
from fairseq_levt.decoding.levenshtein.first_pass.placement import Token, Written
from fairseq_levt.decoding.levenshtein.first_pass.writing import (
    FirstPass,
    starts_from_nothing,
    with_sentences,
)
from fairseq_levt.decoding.levenshtein.iterations import refine_by_kind
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.loop import read_edits
from fairseq_levt.decoding.marks import DRAFTED, ORIGIN_SHIFT
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.text.symbols import PLACEHOLDER


class FirstPassDecoder(LevenshteinDecoder):
    has_first_pass = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if len({net.config.source_bos for net in self.networks if net.config.ctc}) > 1:
            raise LevtError("An ensemble's first passes must agree on --source-bos.")
        self.first_pass = FirstPass(self.step.options, self.subword_info, self.device)

    def _refine(self, sources: Tensor, state: State) -> list[Hypothesis]:
        return self._after_checking_meaning(self._write_and_refine, sources, state)

    def _search(self, sources: Tensor, state: State) -> list[Hypothesis]:
        return self._after_checking_meaning(self._search_each_kind, sources, state)

    def _after_checking_meaning(
        self, decode: Callable[[Tensor, State], list[Hypothesis]], sources: Tensor, state: State
    ) -> list[Hypothesis]:
        """A swap counts as a step of its own, before all others."""
        if not (self.step.options.check_meaning and state.has(DRAFTED).any()):
            return decode(sources, state)
        policy, lattices = NetworkPolicy.with_lattices(self.networks, sources)
        checked = check_meaning(policy, lattices, state, self.subword_info)
        swapped = checked.tokens != state.tokens
        opened = state.tokens.masked_fill(swapped, PLACEHOLDER)
        edits = read_edits(state, Iteration(checked, swapped, opened, state.limits, passes=0))
        results = decode(sources, checked)
        for result, edit in zip(results, edits, strict=True):
            if any(edit.deleted):
                result.steps += 1
                result.edits[:0] = [edit] if self.options.history else []
        return results

    def _write_and_refine(self, sources: Tensor, state: State) -> list[Hypothesis]:
        if self.native:
            return self.native.write_and_refine(state.rows(sources))
        rows = starts_from_nothing(state)
        if not rows:
            return super()._refine(sources, state)
        policy, lattices = self._lattices(sources)
        return self._refine_written(sources, policy, state, self.first_pass(lattices, state, rows))

    def _copies(self, state: State) -> int:
        """Refinement does not change a prefix search's ranking, so only its winners need any."""
        wanted = self.options.nbest
        is_final = self.first_pass.search and not self.reranker and state.tokens.size(1) == 2
        return (
            min(wanted, self.options.candidates) if wanted and is_final else super()._copies(state)
        )

    def _search_each_kind(self, sources: Tensor, state: State) -> list[Hypothesis]:
        copies, fresh = self._copies(state), starts_from_nothing(state)
        results: dict[int, Hypothesis] = {}
        if drafted := sorted(set(range(len(sources))) - set(fresh)):
            rows = state.limits.new_tensor(drafted)
            # With fewer copies than candidates, these are blank lines, with nothing to search.
            search = super()._search if copies == self.options.candidates else super()._refine
            results.update(zip(drafted, search(sources[rows], state.select(rows)), strict=True))
        if fresh:
            rows = state.limits.new_tensor(fresh)
            found = self._search_lattices(sources[rows], state.select(rows), copies)
            results.update(zip(fresh, found, strict=True))
        return [results[row] for row in range(len(sources))]

    def _search_lattices(self, sources: Tensor, state: State, copies: int) -> list[Hypothesis]:
        distinct = state.map(lambda tensor: tensor[::copies])
        policy, lattices = self._lattices(sources[::copies])
        written = self.first_pass(lattices, distinct, list(range(len(distinct.tokens))), copies)
        policy = policy and policy.select(apply.copies(distinct.tokens, copies))
        results = self._refine_written(sources, policy, state, written)
        for first in range(0, len(results), copies) if self.first_pass.search else ():
            if first in written:
                rivals = range(first, first + copies)
                self._score_by_search({row: written[row].total for row in rivals}, results)
        return results

    def _score_by_search(self, totals: dict[int, float], results: list[Hypothesis]) -> None:
        """The winner gets the usual score, and each rival less by what it lost in the search."""
        winner = max(totals, key=totals.__getitem__)
        best, length = self._usual_score(results[winner]), max(1, len(results[winner].tokens))
        for row, total in totals.items():
            results[row].search_score = best - (totals[winner] - total) / length

    def _initial(self, sources: Tensor, state: State) -> State:
        _, lattices = self._lattices(sources)
        return with_sentences(state, self.first_pass(lattices, state, starts_from_nothing(state)))

    def _lattices(self, sources: Tensor) -> tuple[NetworkPolicy | None, Lattices]:
        """The native path keeps its encoder's output to itself."""
        if self.native:
            states, lengths = self.native.lattices(apply.unpadded(sources))
            head = self.networks[0].token_head.weight
            return None, Lattices([torch.from_numpy(states)], [head], lengths)
        if self.graphed:
            return self.graphed.with_lattices(sources)
        return NetworkPolicy.with_lattices(self.networks, sources)

    def _refine_written(
        self,
        sources: Tensor,
        policy: NetworkPolicy | None,
        state: State,
        written: dict[int, Written],
    ) -> list[Hypothesis]:
        limits = state.limits.tolist()
        results = {
            row: _unrefined(sentence)
            for row, (sentence, _) in written.items()
            if self.first_pass.is_confident(sentence)
        }
        doubtful = [row for row in range(len(sources)) if row not in results]

        def refine(chosen: list[int], iterations: int) -> list[Hypothesis]:
            rows = state.limits.new_tensor([doubtful[at] for at in chosen])
            start = with_sentences(state, written).select(rows)
            start = start.widened(int(apply.lengths(start.tokens).max()))
            return self._edit(sources[rows], start, iterations, policy and policy.select(rows))

        lengths = apply.lengths(state.tokens).tolist()
        refined = refine_by_kind(refine, [lengths[row] == 2 for row in doubtful], self.step.options)
        results.update(zip(doubtful, refined, strict=True))
        for row, (sentence, _) in written.items():
            self._count_first_pass(results[row], [t.token for t in sentence], limits[row])
        return [results[row] for row in range(len(sources))]

    def _count_first_pass(self, result: Hypothesis, tokens: Sequence[int], limit: int) -> None:
        result.steps += bool(tokens)
        result.passes += 1
        result.met_limit |= len(tokens) >= limit
        if self.options.history:
            result.edits.insert(0, Edit([], [], [PLACEHOLDER] * len(tokens), list(tokens)))


def _unrefined(sentence: Sequence[Token]) -> Hypothesis:
    origins = [token.marks >> ORIGIN_SHIFT for token in sentence]
    tokens, scores = [token.token for token in sentence], [token.score for token in sentence]
    return Hypothesis(tokens, scores, steps=0, passes=0, origins=origins)
