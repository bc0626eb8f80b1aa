"""The Levenshtein Transformer's torch backend. It defines the output that the native one must give.

It also serves GPUs, ensembles and sampling.
"""

import functools
from collections.abc import Sequence

import numpy as np
import torch

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.decoding.graphs import CudaCapture
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.levenshtein.backend import LevenshteinBackend
from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.decoding.levenshtein.first_pass.writing import FirstPass
from fairseq_levt.decoding.levenshtein.graphs import GraphedStep
from fairseq_levt.decoding.levenshtein.masking import MaskedSentence, Prediction
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.review import Reviewer
from fairseq_levt.decoding.levenshtein.search import branch
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.loop import Step, read_edits, refine
from fairseq_levt.decoding.marks import ORIGIN_SHIFT, UNPLACED
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Start, by_start, each_candidate
from fairseq_levt.decoding.state import State
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PLACEHOLDER


class TorchBackend(LevenshteinBackend):
    def __init__(
        self,
        networks: Sequence[LevenshteinNetwork],
        subword_info: SubwordInfo,
        options: LevenshteinOptions,
    ) -> None:
        super().__init__([network.config for network in networks], subword_info, options)
        if len({network.config.source_bos for network in networks if network.config.ctc}) > 1:
            raise LevtError("An ensemble's first passes must agree on --source-bos.")
        self.networks, self.device = networks, networks[0].embedding.weight.device
        self.step = LevenshteinStep(
            options, subword_info, self.device, after_first_pass=self.has_first_pass
        )
        if self.has_first_pass:
            can_copy = networks[0].config.share_source_embedding
            self.first_pass = FirstPass(options, subword_info, self.device, can_copy=can_copy)
        ngrams = options.read_ngrams(subword_info.vocabulary)
        self.reviewer = Reviewer(
            reviews_all=self.has_first_pass,
            growth_threshold=options.growth_threshold(),
            min_length=options.min_length,
            lexicon=ngrams.lexicon if ngrams and options.word_penalty else None,
        )
        self.graphed = None
        if options.cuda_graphs:
            if self.device.type != "cuda" or options.plain or networks[1:]:
                raise LevtError(
                    "--cuda-graphs needs a GPU and one model, with no --plain-decoder; drop it."
                )
            self.graphed = GraphedStep(networks[0], self.step, CudaCapture(self.device))

    @torch.inference_mode()
    def iterate(self, starts: Sequence[Start], iterations: int) -> list[list[Hypothesis]]:
        # The starts of one batch must agree on the first pass, and on their number of candidates.
        kinds = [(self.has_first_pass and s.is_from_nothing, s.candidates) for s in starts]
        results: dict[int, list[Hypothesis]] = {}
        for kind in sorted(set(kinds)):
            rows = [row for row, own in enumerate(kinds) if own == kind]
            batch = [starts[row] for row in rows]
            decode = self._write_and_refine if kind[0] else self._search
            results.update(zip(rows, by_start(decode(batch, iterations), batch), strict=True))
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
        weights: Sequence[np.ndarray | None] = [None] * len(places)
        if attention:
            table = policy.attention(masked).float().cpu().numpy()
            weights = [table[row, at, : len(sentences[row].source) + 1] for row, at in places]
        columns = scores.tolist(), best.indices.tolist(), best.values.tolist(), weights
        return list(map(Prediction, *columns))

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

    def _write_and_refine(self, starts: Sequence[Start], iterations: int) -> list[Hypothesis]:
        """Write each candidate with the first pass, and refine those that it is unsure of."""
        policy, lattices = self._encode_with_lattices([start.source for start in starts])
        written = self.first_pass(lattices, starts)
        results = {row: _unrefined(each.start) for row, each in enumerate(written) if each.is_final}
        if rows := [row for row in range(len(written)) if row not in results]:
            owners = torch.tensor(rows, device=self.device) // starts[0].candidates
            state = State.of([written[row].start for row in rows], self.device)
            refined = self._loop(policy.select(owners), state, starts, iterations)
            results.update(zip(rows, refined, strict=True))
        for row, each in enumerate(written):
            if each.fits:
                tokens = each.start.tokens[1:-1]
                edit = Edit([], [], [PLACEHOLDER] * len(tokens), tokens)
                self._prepend(results[row], edit, each.start.limit, passes=1)
                results[row].steps += bool(tokens)
                results[row].search_total = each.total
        return [results[row] for row in range(len(written))]

    def _search(self, starts: Sequence[Start], iterations: int) -> list[Hypothesis]:
        """Refine without a first pass. In a search, the first iteration differs by candidate."""
        rows, copies = each_candidate(starts), starts[0].candidates
        policy, state = self._encode([row.source for row in rows]), State.of(rows, self.device)
        if not iterations or (copies == 1 and not self.options.sampling):
            return self._loop(policy, state, starts, iterations)
        first = self._reviewed(functools.partial(branch, self.step, copies), starts)(policy, state)
        results = self._loop(policy, first.state, starts, iterations - 1)
        for result, edit, row in zip(results, read_edits(state, first), rows, strict=True):
            self._prepend(result, edit, row.limit, first.passes)
            result.steps += edit.after != row.tokens[1:-1]
        return results

    def _loop(
        self,
        policy: NetworkPolicy,
        state: State,
        starts: Sequence[Start],
        iterations: int,
    ) -> list[Hypothesis]:
        first = step = self._reviewed(self.graphed or self.step, starts)
        if state.has(UNPLACED).any():
            first = self._reviewed(functools.partial(branch, self.step, 1), starts)
        return refine(step, policy, state, iterations, self.options, first)

    def _reviewed(self, step: Step[NetworkPolicy], starts: Sequence[Start]) -> Step[NetworkPolicy]:
        """Follow a step by a review, if that applies to any of the starts."""
        applies = self.has_first_pass or any(start.threshold for start in starts)
        return self.reviewer.around(step) if applies and self.options.rules.reviews else step

    def _prepend(self, result: Hypothesis, edit: Edit, limit: int, passes: int) -> None:
        """Record in a hypothesis an edit that came before the refinement loop."""
        result.passes += passes
        result.met_limit |= 0 < limit <= len(edit.after)
        if self.options.history:
            result.edits.insert(0, edit)

    def _encode(self, sources: Sequence[Tokens]) -> NetworkPolicy:
        """Return the policies for these sources. A source that repeats is encoded only once."""
        distinct = {source: row for row, source in enumerate(dict.fromkeys(map(tuple, sources)))}
        batch = apply.source_batch(list(distinct), self.device)
        if self.graphed:
            policy = self.graphed.encode(batch)
        else:
            policy = NetworkPolicy.encode(self.networks, batch)
        if len(distinct) == len(sources):
            return policy
        return policy.select(batch.new_tensor([distinct[tuple(source)] for source in sources]))

    def _encode_with_lattices(self, sources: Sequence[Tokens]) -> tuple[NetworkPolicy, Lattices]:
        batch = apply.source_batch(sources, self.device)
        if self.graphed:
            return self.graphed.with_lattices(batch)
        return NetworkPolicy.with_lattices(self.networks, batch)


def _unrefined(start: Start) -> Hypothesis:
    origins = [mark >> ORIGIN_SHIFT for mark in start.marks[1:-1]]
    return Hypothesis(start.tokens[1:-1], start.scores[1:-1], steps=0, passes=0, origins=origins)
