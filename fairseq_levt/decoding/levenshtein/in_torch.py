"""The Levenshtein Transformer's torch backend. It defines the output that the native one must give.

It also serves GPUs, ensembles, sampling, and a user's own heads and steps.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fairseq_levt.decoding.backend import Backend, Tokens
from fairseq_levt.decoding.graphs import capture_on
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.levenshtein.backend import LevenshteinBackend
from fairseq_levt.decoding.levenshtein.custom_steps import find_step
from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.decoding.levenshtein.first_pass.writing import FirstPass
from fairseq_levt.decoding.levenshtein.graphs import GraphedStep
from fairseq_levt.decoding.levenshtein.masking import MaskedSentence, Prediction
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.rules import SharedRules
from fairseq_levt.decoding.levenshtein.scoring import Query
from fairseq_levt.decoding.levenshtein.search import Branching
from fairseq_levt.decoding.levenshtein.torch_scorer import TorchScorer
from fairseq_levt.decoding.loop import Loop, Step, without_terms
from fairseq_levt.decoding.marks import UNPLACED
from fairseq_levt.decoding.options.levenshtein import GRAPHED_BATCH, LevenshteinOptions
from fairseq_levt.decoding.start import Mode, Start, by_start, each_candidate
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.models.levenshtein.changes import changed_part
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.native_weights import as_arrays
from fairseq_levt.ops.runtime.wire import Callback
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS, PLACEHOLDER

_MOST_BATCH_TOKENS = 32768


class TorchBackend(LevenshteinBackend):
    def __init__(
        self,
        networks: Sequence[LevenshteinNetwork],
        subword_info: SubwordInfo,
        options: LevenshteinOptions,
        threads: int | None = None,
    ) -> None:
        super().__init__([network.config for network in networks], subword_info, options)
        if len({network.config.source_bos for network in networks if network.config.ctc}) > 1:
            raise LevtError("An ensemble's first passes must agree on --source-bos.")
        self.networks, self.device = networks, networks[0].embedding.weight.device
        step = find_step(options.decoding_step)
        if not step.reviews:
            options = replace(options, rules=replace(options.rules, reviews=False))
        self.step = step(options, subword_info, self.device, after_first_pass=self.has_first_pass)
        if self.has_scorer:  # The judge compares tokens by their embeddings.
            table = networks[0].embedding.weight.detach().float().cpu().numpy()
            self.language |= {"input.rows": table} | as_arrays({"width": table.shape[1]})
        self.rules = SharedRules(self.language, options, threads)
        self.first_pass = FirstPass(self.rules, self.step.word_bias)
        self.loop = Loop(options, self.device, self.rules.review)
        self.graphed = None
        # A user's code may wait for the GPU, which a graph cannot record.
        is_plain = options.plain or options.decoding_step or changed_part(networks[0])
        if self.device.type == "cuda" and len(networks) == 1 and not is_plain:
            if options.cuda_graphs is not False:
                self.graphed = GraphedStep(networks[0], self.step, capture_on(self.device))
        elif options.cuda_graphs:
            raise LevtError(
                "--cuda-graphs needs a GPU and one unchanged model, with no --plain-decoder or "
                "--decoding-step; drop it."
            )
        self._turn: AbstractContextManager[Any] = nullcontext()
        if self.device.type == "cuda":
            self._turn = threading.Lock()  # The size of a batch assumes that it is alone there.
            self.frees_python = True
            self.batch_tokens = _gpu_batch_tokens(self.device, len(subword_info.vocabulary))

    @torch.inference_mode()
    def iterate(self, starts: Sequence[Start], iterations: int) -> list[list[Hypothesis]]:
        # The starts of one batch must agree on their route, and on their number of candidates.
        kinds = [(self._route(start, iterations), start.candidates) for start in starts]
        results: dict[int, list[Hypothesis]] = {}
        for decode, candidates in dict.fromkeys(kinds):
            rows = [row for row, own in enumerate(kinds) if own == (decode, candidates)]
            batch = [starts[row] for row in rows]
            with self._turn:
                hypotheses = decode(batch, iterations)
            results.update(zip(rows, by_start(hypotheses, batch), strict=True))
        return [results[row] for row in range(len(starts))]

    @torch.inference_mode()
    def predict(
        self, sentences: Sequence[MaskedSentence], *, attention: bool = False
    ) -> list[Prediction]:
        if not sentences:
            return []
        policy = self._encode([each.source for each in sentences])
        tokens = apply.sentences([each.tokens for each in sentences], self.device)
        places = [(row, at + 1) for row, each in enumerate(sentences) for at in each.positions]
        flat = tokens.new_tensor([row * tokens.size(1) + at for row, at in places])
        masked = tokens.flatten().index_fill(0, flat, PLACEHOLDER).view_as(tokens)
        words = policy.words(masked, flat)
        scores, best = words.gather(1, tokens.flatten()[flat, None])[:, 0], words.max(1)
        weights: list[Any] = [()] * len(places)
        if attention:
            table = policy.attention(masked).float().cpu().numpy()
            weights = [table[row, at, : len(sentences[row].source) + 1] for row, at in places]
        columns = scores.tolist(), best.indices.tolist(), best.values.tolist(), weights
        return list(map(Prediction, *columns))

    @torch.inference_mode()
    def answer(self, sources: Sequence[Tokens], queries: Sequence[Query]) -> list[Query]:
        scorer = TorchScorer(self.networks[0], self._encode(sources).memories[0])
        return self.rules.engine("score", queries=queries, scorer=Callback(scorer))

    @torch.inference_mode()
    def deletion_probabilities(self, source: Tokens, sentence: Tokens) -> list[float]:
        scores = self._encode([source]).deletion(apply.sentences([sentence], self.device))
        return scores[0, 1:-1, 1].exp().tolist()

    @torch.inference_mode()
    def insertion_scores(self, source: Tokens, sentence: Tokens) -> list[float]:
        scores = self._encode([source]).placeholders(apply.sentences([sentence], self.device))
        return scores[0, :, 1:].logsumexp(1).tolist()

    @torch.inference_mode()
    def first_pass_support(self, source: Tokens) -> np.ndarray:
        _, lattices = self._encode_with_lattices([source])
        ((_, scores),) = lattices.scores()
        return scores.amax(0).cpu().numpy()

    def _route(
        self, start: Start, iterations: int
    ) -> Callable[[Sequence[Start], int], list[Hypothesis]]:
        if start.mode == Mode.WRITE:
            return self._write_and_refine if self.has_first_pass else self._refine_given
        return (
            self._edit_drafts if iterations and self._is_for_editor(start) else self._refine_given
        )

    def _is_for_editor(self, start: Start) -> bool:
        """Tell whether the editor gets a draft or a first pass without the policies' iterations."""
        is_long_enough = len(start.tokens) - 2 >= max(1, self.options.min_length)
        is_written = is_long_enough and not start.marks[1] & UNPLACED
        return self.has_scorer and start.mode != Mode.KEEP and is_written

    def _write_and_refine(self, starts: Sequence[Start], iterations: int) -> list[Hypothesis]:
        """Write each candidate with the first pass, and refine those that it is unsure of."""
        policy, lattices = self._encode_with_lattices([start.source for start in starts])
        candidates, copies = self.first_pass(lattices, starts), starts[0].candidates
        results = [each.hypothesis for each in candidates]
        doubtful = {row: each.start for row, each in enumerate(candidates) if each.start}
        if not (doubtful and iterations):
            return results
        rows = [row for row, start in doubtful.items() if not self._is_for_editor(start)]
        if rows:
            state = State.of([doubtful[row] for row in rows])
            owners = torch.tensor(rows, device=self.device) // copies
            steps = self._steps(policy, state, iterations)
            self.loop(steps, policy.select(owners), state, results=[results[row] for row in rows])
        if not self.has_scorer:
            return results
        doubtful |= {row: _continued(doubtful[row], results[row]) for row in rows}
        groups = (range(first, first + copies) for first in range(0, len(results), copies))
        best = {max(group, key=lambda row: results[row].search_total or 0) for group in groups}
        written = {row: start for row, start in doubtful.items() if row in best}
        self._edit_written(written, results, policy, iterations, lattices)
        return results

    def _refine_given(self, starts: Sequence[Start], iterations: int) -> list[Hypothesis]:
        """Refine without a first pass. In a search, the first iteration differs by candidate."""
        rows, copies = each_candidate(starts), starts[0].candidates
        policy, state = self._encode([row.source for row in rows]), State.of(rows)
        branches = copies > 1 or self.options.sampling is not None
        steps = self._steps(policy, state, iterations, copies if branches else None)
        results = self.loop(steps, policy, state, branches=branches)
        if not (self.has_scorer and iterations):
            return results
        pairs = enumerate(zip(rows, results, strict=True))
        written = {row: _continued(*pair) for row, pair in pairs if pair[0].mode == Mode.WRITE}
        self._edit_written(written, results, policy, iterations)
        return results

    def _edit_written(
        self,
        written: dict[int, Start],
        results: list[Hypothesis],
        policy: NetworkPolicy,
        rounds: int,
        lattices: Lattices | None = None,
    ) -> None:
        """Edit the `written` sentences with the scorer, and update their rows of `results`."""
        rows = [row for row, start in written.items() if not start.is_empty]
        if not rows:
            return
        owners = [row * len(policy.memories[0].mask) // len(results) for row in rows]
        encoded = policy.memories[0].select(torch.tensor(owners, device=self.device))
        choices = self.first_pass.choices(lattices.select(owners)) if lattices else None
        scorer, starts = TorchScorer(self.networks[0], encoded), [written[row] for row in rows]
        for row, edited in zip(
            rows, self.rules.edit(starts, scorer, rounds, choices, None), strict=True
        ):
            earlier, gain = results[row], edited.search_total or 0.0
            results[row] = replace(
                edited,
                steps=earlier.steps + edited.steps,
                passes=earlier.passes + edited.passes,
                met_limit=earlier.met_limit,
                edits=earlier.edits + edited.edits,
                search_total=earlier.search_total and earlier.search_total + gain,
            )

    def _edit_drafts(self, starts: Sequence[Start], rounds: int) -> list[Hypothesis]:
        """Let the policies and the first pass propose edits, and the editor decide."""
        sources, choices = [start.source for start in starts], None
        if self.has_first_pass:
            policy, lattices = self._encode_with_lattices(sources)
            choices = self.first_pass.choices(lattices)
        else:
            policy = self._encode(sources)
        state = State.of([replace(start, mode=Mode.EDIT, threshold=0) for start in starts])
        proposed = self.step(replace(policy, static=False), state.to(self.device)).on_cpu()
        scorer = TorchScorer(self.networks[0], policy.memories[0])
        return [
            replace(each, passes=each.passes + proposed.passes, search_total=None)
            for each in self.rules.edit(starts, scorer, rounds, choices, proposed)
        ]

    def _steps(
        self, policy: NetworkPolicy, state: State, iterations: int, copies: int | None = None
    ) -> list[Step]:
        """Return each iteration's step. A search has so many `copies` of each sentence."""

        def first(policy: NetworkPolicy, given: State) -> Iteration:
            branching = Branching(self.rules, given, copies or 1)
            return self.step(policy, without_terms(given), first=branching)

        # A policy is static if a graph has encoded its sources.
        steps: list[Step] = [self.graphed if self.graphed and policy.static else self.step]
        steps *= iterations
        if steps and (copies or state.has(UNPLACED).any()):
            steps[0] = first
        return steps

    def _encode(self, sources: Sequence[Tokens]) -> NetworkPolicy:
        """Return the policies for these sources. A source that repeats is encoded only once."""
        distinct = {source: row for row, source in enumerate(dict.fromkeys(map(tuple, sources)))}
        batch = apply.source_batch(list(distinct), self.device)
        if graphed := self._graphs_for(sources):
            policy = graphed.encode(batch)
        else:
            policy = NetworkPolicy.encode(self.networks, batch)
        if len(distinct) == len(sources):
            return policy
        return policy.select(batch.new_tensor([distinct[tuple(source)] for source in sources]))

    def _encode_with_lattices(self, sources: Sequence[Tokens]) -> tuple[NetworkPolicy, Lattices]:
        batch = apply.source_batch(sources, self.device)
        if graphed := self._graphs_for(sources):
            return graphed.with_lattices(batch)
        return NetworkPolicy.with_lattices(self.networks, batch)

    def _graphs_for(self, sources: Sequence[Tokens]) -> GraphedStep | None:
        return self.graphed if self.options.cuda_graphs or len(sources) <= GRAPHED_BATCH else None


def _continued(start: Start, result: Hypothesis) -> Start:
    """Return a start with the sentence that the loop has made of it."""
    tokens, scores = [BOS, *result.tokens, EOS], [0, *result.token_scores, 0]
    return replace(start, tokens=tokens, scores=scores, marks=result.marks)


def _gpu_batch_tokens(device: torch.device, vocabulary: int) -> int:
    """Choose large batches, whose logits take at most about a quarter of the GPU's memory."""
    # An output may be half as long again, and each of its tokens has four rows of float32 logits.
    bytes_per_token = 1.5 * 4 * 4 * vocabulary
    fitting = int(torch.cuda.get_device_properties(device).total_memory / 4 / bytes_per_token)
    return max(Backend.batch_tokens, min(fitting, _MOST_BATCH_TOKENS))
