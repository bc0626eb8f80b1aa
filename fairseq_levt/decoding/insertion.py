"""Decodes with the Insertion Transformer (Stern et al., 2019).

A step inserts a token into every unfinished slot, or only into the best one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fairseq_levt.decoding.backend import MASKED_PASSES, Backend, Tokens, TokenScores
from fairseq_levt.decoding.distributions import mean_probability, sample
from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.loop import Loop
from fairseq_levt.decoding.marks import JOINED, TERM_END, TERM_START, UNPLACED
from fairseq_levt.decoding.options.insertion import InsertionOptions
from fairseq_levt.decoding.start import Start, by_start, each_candidate
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.decoding.trained import TrainedNetwork, torch_networks
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.models.insertion.network import InsertionConfig, InsertionNetwork, SlotScores
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import EOS, PLACEHOLDER


@dataclass(frozen=True)
class SlotPolicy:
    """Scores the slots of sentences, with one network or the mean of an ensemble."""

    networks: Sequence[InsertionNetwork]
    memories: Sequence[EncoderOutput]

    def select(self, rows: Tensor) -> "SlotPolicy":
        return replace(self, memories=[memory.select(rows) for memory in self.memories])

    def slots(self, tokens: Tensor) -> SlotScores:
        each = [n.slots(tokens, m) for n, m in zip(self.networks, self.memories, strict=True)]
        return SlotScores(*map(mean_probability, zip(*each, strict=True)))


class InsertionStep:
    def __init__(
        self,
        options: InsertionOptions,
        subword_info: SubwordInfo,
        device: torch.device,
        *,
        slots_end: bool,
    ) -> None:
        if options.insertion_decoding == "parallel" and not slots_end:
            raise LevtError(
                "--insertion-decoding parallel needs a model trained with --finalization slot; "
                "drop the flag."
            )
        self.options, self.slots_end = options, slots_end
        self.parallel = slots_end and options.insertion_decoding != "sequential"
        self.word_bias = torch.tensor(subword_info.word_bias(options.unk_penalty), device=device)
        self.glues_left = torch.tensor(subword_info.glues_left, device=device)
        self.glues_right = torch.tensor(subword_info.glues_right, device=device)

    def __call__(self, policy: SlotPolicy, state: State) -> Iteration:
        gaps = apply.is_gap(state.tokens)
        scores = policy.slots(state.tokens)
        words = self._choose_words(scores.words, state, gaps)

        def spread(values: Tensor) -> Tensor:
            """Spread `[N]` over `[B, L - 1]`, with minus infinity in the closed gaps."""
            everywhere = values.new_full(gaps.shape, -torch.inf).masked_scatter(gaps, values)
            return everywhere.masked_fill(state.has(JOINED)[:, 1:], -torch.inf)

        chosen = scores.words.gather(1, words[:, None])[:, 0]
        best = spread(scores.slots + chosen)
        going, end = best, spread(scores.slots + scores.words[:, EOS] - self.options.eos_penalty)
        if not self.slots_end:
            going, end = going.amax(1, keepdim=True), end.amax(1, keepdim=True)
        wanted = (going - end).sigmoid() > state.thresholds.clamp(min=0.5)[:, None]
        wanted = wanted & best.isfinite()

        short = apply.lengths(state.tokens) - 2 < self.options.min_length
        forced = (short & ~wanted.any(1))[:, None]
        wanted |= forced & best.isfinite()
        top = best.masked_fill(~wanted, -torch.inf).argmax(1, keepdim=True)
        wanted &= (apply.positions(gaps) == top) | (self.parallel & ~forced)

        counts = apply.fit_counts(state.tokens, wanted.long(), state.limits)
        opened = state.moved(*apply.insert(state.tokens, counts))
        empty, used = opened.tokens == PLACEHOLDER, counts[gaps] > 0
        tokens = opened.tokens.masked_scatter(empty, words[used])
        filled = replace(
            opened, tokens=tokens, scores=opened.scores.masked_scatter(empty, chosen[used])
        )
        deleted = torch.zeros_like(state.tokens, dtype=torch.bool)
        return Iteration(filled, deleted, opened.tokens, apply.lengths(tokens), passes=1)

    def _choose_words(self, scores: Tensor, state: State, gaps: Tensor) -> Tensor:
        """Return `[N]`: the word that each slot takes, if it takes one."""
        allowed = scores + self.word_bias
        for beside in (state.tokens[:, :-1], state.tokens[:, 1:]):
            penalty = allowed.new_full((len(allowed), 1), -self.options.rules.repeat_penalty)
            allowed.scatter_add_(1, beside[gaps][:, None], penalty)
        for at_term, glues in (
            (state.has(TERM_END)[:, :-1][gaps], self.glues_left),
            (state.has(TERM_START)[:, 1:][gaps], self.glues_right),
        ):
            allowed[at_term] = allowed[at_term].masked_fill(glues, -torch.inf)
        sampling = self.options.sampling
        return sample(sampling, allowed) if sampling else allowed.argmax(1)


class InsertionBackend(Backend):
    def __init__(
        self,
        models: Sequence[TrainedNetwork],
        subword_info: SubwordInfo,
        options: InsertionOptions,
        threads: int | None,
    ) -> None:
        super().__init__(options, min(model.config.decoder.max_positions for model in models) - 2)
        self.networks = torch_networks(models, threads)
        self.device = self.networks[0].embedding.weight.device
        slots_end = all(model.config.slots_end for model in models)
        self.step = InsertionStep(options, subword_info, self.device, slots_end=slots_end)
        # Every step but the last adds a word, so the length limit also limits the steps.
        self.iterations = options.iterations(self.max_length + 1)

    @torch.inference_mode()
    def refine(self, starts: Sequence[Start]) -> list[list[Hypothesis]]:
        # This model trains on sparse sentences, so it can start from the terms themselves.
        starts = [replace(s, marks=[mark & ~UNPLACED for mark in s.marks]) for s in starts]
        rows = each_candidate(starts)
        policy, state = self._encode([row.source for row in rows]), State.of(rows)
        loop = Loop(self.options, self.device)
        return by_start(loop([self.step] * self.iterations, policy, state), starts)

    @torch.inference_mode()
    def score_tokens(
        self, sources: Sequence[Tokens], sentences: Sequence[Tokens], *, attention: bool = False
    ) -> list[TokenScores]:
        """Remove each token, and score it as the word for the slot that it leaves."""
        policy, tokens = self._encode(sources), apply.sentences(sentences, self.device)
        scores = torch.zeros(tokens.shape, device=self.device)
        for turn in range(MASKED_PASSES):
            masked = apply.is_word(tokens) & (apply.positions(tokens) % MASKED_PASSES == turn)
            # The gap after a token that stays is the slot of the masked token that follows it.
            left, move = apply.delete(tokens, masked)
            holds_masked = move(masked.roll(-1, 1), False)[:, :-1][apply.is_gap(left)]
            words = policy.slots(left).words[holds_masked]
            scores[masked] = words.gather(1, tokens[masked][:, None])[:, 0]
        rows = zip(scores.tolist(), sentences, strict=True)
        return [TokenScores(row[1 : len(sentence) + 1]) for row, sentence in rows]

    @torch.inference_mode()
    def score_gaps(
        self, source: Tokens, sentence: Tokens, term: Tokens, gaps: Sequence[int]
    ) -> list[float]:
        words = self._encode([source]).slots(apply.sentences([sentence], self.device)).words
        return words[list(gaps)][:, list(term)].logsumexp(1).tolist()

    def _encode(self, sources: Sequence[Tokens]) -> SlotPolicy:
        batch = apply.source_batch(sources, self.device)
        return SlotPolicy(self.networks, [network.encode(batch) for network in self.networks])


FAMILY = Family(
    name="insertion",
    config=InsertionConfig,
    network=InsertionNetwork,
    options=InsertionOptions,
    backend=InsertionBackend,
    takes_ensembles=True,
)
