"""The Levenshtein Transformer's decoder, on the quickest path that serves the options."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_levt.decoding.decoder import Decoder, Reranker
from fairseq_levt.decoding.graphs import CudaCapture
from fairseq_levt.decoding.levenshtein import halting, rescoring
from fairseq_levt.decoding.levenshtein.graphs import GraphedStep
from fairseq_levt.decoding.levenshtein.native import NativeRefiner
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.search import branch
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.loop import Step, read_edits, refine
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.spelling import Spelling
from fairseq_levt.decoding.start import Request
from fairseq_levt.decoding.state import FLOATING, Hypothesis, State
from fairseq_levt.edits import apply
from fairseq_levt.nn.halting import Glimpse, Halting
from fairseq_levt.nn.levenshtein import LevenshteinNetwork


class LevenshteinDecoder(Decoder):
    family = "the Levenshtein Transformer"
    lacks = ("insertion", "fertility")

    def __init__(
        self,
        networks: Sequence[LevenshteinNetwork],
        spelling: Spelling,
        options: DecodeOptions,
        reranker: Reranker | None = None,
        halting: Halting | None = None,
    ) -> None:
        super().__init__(networks, spelling, options, reranker)
        self.networks, self.iterations = networks, options.iterations(10)
        self.step = LevenshteinStep(options, spelling, self.device)
        self.halting = None if options.force_max_iterations else halting
        self.native = self.graphed = None
        if self.halting:
            options.refuse(["int8"], "a model with a halting policy")
        elif self.can_go_native:
            self.native = NativeRefiner(networks[0], self.step)
        elif self.fast and self.device.type == "cuda":
            self.graphed = GraphedStep(networks[0], self.step, CudaCapture(self.device))

    @torch.inference_mode()
    def keep_probabilities(self, source: Tensor, draft: Sequence[int]) -> list[float]:
        scores = self._policy(source).deletion(apply.sentences([draft], self.device))
        return scores[0, 1:-1, 0].exp().tolist()

    @torch.no_grad()
    def trace(self, sources: Tensor, requests: Sequence[Request]) -> list[tuple[Tensor, Glimpse]]:
        """After each of all iterations: the sentences, and what a halting policy would see."""
        policy, (_, state) = self._policy(sources), self._begin(sources, requests)
        seen = []
        for _ in range(self.iterations):
            state = self.step(policy, state).state
            seen.append((state.tokens, halting.glimpse(policy, state)))
        return seen

    def _refine(self, sources: Tensor, state: State) -> list[Hypothesis]:
        seats = not self.native and bool(state.has(FLOATING).any())
        return self._run(sources, state, self.iterations, branches=seats)

    def _search(self, sources: Tensor, state: State) -> list[Hypothesis]:
        if self.iterations == 0 or (self.options.candidates == 1 and not self.options.sampling):
            return self._refine(sources, state)
        if self.halting:
            return self._run(sources, state, self.iterations, branches=True)
        first = branch(self.step, self._policy(sources), state)
        hypotheses = self._run(sources, first.state, self.iterations - 1, branches=False)
        for hypothesis, edit in zip(hypotheses, read_edits(state, first), strict=True):
            hypothesis.steps += edit.before != edit.after
            hypothesis.passes += first.passes
            if self.options.history:
                hypothesis.edits.insert(0, edit)
        return hypotheses

    def _run(
        self, sources: Tensor, state: State, iterations: int, *, branches: bool
    ) -> list[Hypothesis]:
        if self.native:
            return self.native(sources, state, iterations)
        step: Step[NetworkPolicy] = self.graphed or self.step
        first = functools.partial(branch, self.step) if branches else step
        if not self.halting:
            return refine(step, self._policy(sources), state, iterations, self.options, first)
        watched = halting.Watched(self._policy(sources), self.halting)
        return refine(
            halting.watch(step), watched, state, iterations, self.options, halting.watch(first)
        )

    def _policy(self, sources: Tensor) -> NetworkPolicy:
        if self.graphed:
            return self.graphed.encode(sources)
        return NetworkPolicy.encode(self.networks, sources)

    def _token_scores(self, sources: Tensor, tokens: Tensor) -> Tensor:
        return rescoring.token_scores(self._policy(sources), tokens)

    def _attention(self, sources: Tensor, tokens: Tensor) -> Tensor:
        return rescoring.token_attention(self._policy(sources), tokens)

    def _place(
        self, source: Tensor, sentence: list[int], term: Sequence[int], places: list[int]
    ) -> int:
        return rescoring.best_place(self._policy(source), self.device, sentence, term, places)
