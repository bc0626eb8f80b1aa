"""The Levenshtein Transformer's decoder, on the quickest path that serves the options."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_levt.decoding.base import EditProbabilities, Tokens
from fairseq_levt.decoding.decoder import Decoder, Reranker
from fairseq_levt.decoding.graphs import CudaCapture
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.levenshtein import halting, rescoring
from fairseq_levt.decoding.levenshtein.graphs import GraphedStep
from fairseq_levt.decoding.levenshtein.native import NativeRefiner
from fairseq_levt.decoding.levenshtein.options import LevenshteinOptions
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.search import branch
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.loop import Step, read_edits, refine
from fairseq_levt.decoding.marks import UNPLACED
from fairseq_levt.decoding.start import Request
from fairseq_levt.decoding.state import State
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.halting import Halting, PassStates
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.native_weights import network_weights
from fairseq_levt.ops.runtime.packing import pack
from fairseq_levt.text.subword_info import SubwordInfo


class LevenshteinDecoder(Decoder):
    has_phases = True

    def __init__(
        self,
        networks: Sequence[LevenshteinNetwork],
        subword_info: SubwordInfo,
        options: LevenshteinOptions,
        reranker: Reranker | None = None,
        halting: Halting | None = None,
    ) -> None:
        super().__init__(networks, subword_info, options, reranker)
        self.networks, self.iterations = networks, options.iterations()
        self.step = LevenshteinStep(
            options, subword_info, self.device, after_first_pass=self.has_first_pass
        )
        self.halting = None if options.force_max_iterations else halting
        self.native = self.graphed = None
        if self.halting:
            if options.int8:
                raise LevtError("--int8 does not apply to a model with a halting policy; drop it.")
        elif self.can_go_native:
            # It works on a copy of the weights, so it does not follow later training.
            packed = pack(network_weights(networks[0]), int8=options.int8)
            self.native = NativeRefiner(packed, networks[0].config, subword_info, options)
        elif self.fast and self.device.type == "cuda":
            self.graphed = GraphedStep(networks[0], self.step, CudaCapture(self.device))

    @torch.inference_mode()
    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities:
        policy = self._policy(apply.source_batch([source], self.device))
        sentence = apply.sentences([draft], self.device)
        kept, whole = policy.deletion(sentence)[0, 1:-1, 0], policy.placeholders(sentence)[0, :, 0]
        return EditProbabilities.of_policies((-kept.expm1()).tolist(), (-whole.expm1()).tolist())

    @torch.no_grad()
    def trace(
        self, sources: Tensor, requests: Sequence[Request]
    ) -> list[tuple[Tensor, PassStates]]:
        """After each of all iterations: the sentences, and what a halting policy would see."""
        policy, (_, state) = self._policy(sources), self._begin(sources, requests)
        state, seen = self._initial(sources, state), []
        for _ in range(self.iterations):
            state = self.step(policy, state).state
            seen.append((state.tokens, halting.pass_states(policy, state)))
        return seen

    def _initial(self, sources: Tensor, state: State) -> State:
        """What the first iteration starts from."""
        return state

    def _refine(self, sources: Tensor, state: State) -> list[Hypothesis]:
        return self._edit(sources, state, self.iterations, None)

    def _edit(
        self, sources: Tensor, state: State, iterations: int, policy: NetworkPolicy | None
    ) -> list[Hypothesis]:
        places_terms = not self.native and bool(state.has(UNPLACED).any())
        return self._run(sources, state, iterations, branches=places_terms, policy=policy)

    def _search(self, sources: Tensor, state: State) -> list[Hypothesis]:
        if self.iterations == 0:
            return self._refine(sources, state)
        if self.halting:
            return self._run(sources, state, self.iterations, branches=True)
        first = branch(self.step, self._policy(sources), state)
        hypotheses = self._run(sources, first.state, self.iterations - 1, branches=False)
        edits, limits = read_edits(state, first), state.limits.tolist()
        for hypothesis, edit, limit in zip(hypotheses, edits, limits, strict=True):
            hypothesis.met_limit |= 0 < limit <= len(edit.after)
            hypothesis.steps += edit.before != edit.after
            hypothesis.passes += first.passes
            if self.options.history:
                hypothesis.edits.insert(0, edit)
        return hypotheses

    def _run(
        self,
        sources: Tensor,
        state: State,
        iterations: int,
        *,
        branches: bool,
        policy: NetworkPolicy | None = None,
    ) -> list[Hypothesis]:
        """A `policy` saves encoding the sources again."""
        if self.native:
            return self.native(state.rows(sources), iterations)
        step: Step[NetworkPolicy] = self.graphed or self.step
        first = functools.partial(branch, self.step) if branches else step
        policy = policy or self._policy(sources)
        if not self.halting:
            return refine(step, policy, state, iterations, self.options, first)
        bound = halting.HaltingPolicy(policy, self.halting)
        return refine(
            halting.with_halting(step),
            bound,
            state,
            iterations,
            self.options,
            halting.with_halting(first),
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
