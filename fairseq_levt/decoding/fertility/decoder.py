"""Decoding with the fertility model: one step, of one decoder pass.

This is the reference. csrc/runtime/fertility.h does the same natively, and tests hold the two
together.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.base import Tokens
from fairseq_levt.decoding.decoder import Decoder, Reranker
from fairseq_levt.decoding.distributions import sample
from fairseq_levt.decoding.fertility.options import FertilityOptions
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.loop import refine
from fairseq_levt.decoding.options import PAPER_RULES, Sampling
from fairseq_levt.decoding.rows import read_hypotheses
from fairseq_levt.decoding.start import Request, Start
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.models.edits import apply
from fairseq_levt.models.edits.apply import unpadded
from fairseq_levt.models.fertility import copying
from fairseq_levt.models.fertility.network import EncodedSource, FertilityNetwork
from fairseq_levt.models.native_weights import NamedWeights, network_weights
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.ops.runtime.packing import pack
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PLACEHOLDER


class FertilityStep:
    def __init__(
        self, network: FertilityNetwork, options: FertilityOptions, subword_info: SubwordInfo
    ) -> None:
        self.network, self.options = network, options
        self.average = options.fertility_decoding != "argmax"
        device = network.embedding.weight.device
        self.word_bias = torch.tensor(subword_info.word_bias(options.unk_penalty), device=device)
        # A token twice in a row is nearly always one word said twice; digits and bytes are not.
        collapses = [
            options.rules != PAPER_RULES and not foreign and not any(map(str.isdigit, surface))
            for surface, foreign in zip(subword_info.surfaces, subword_info.is_foreign, strict=True)
        ]
        self.collapses = torch.tensor(collapses, device=device)

    def __call__(self, encoded: EncodedSource, state: State) -> Iteration:
        """The `state` is empty."""
        counts = self.network.counts(encoded, self._classes(encoded.scores))
        counts = copying.fit_total(encoded.tokens, counts, self.options.min_length, state.limits)
        states, _ = self.network.states(encoded, counts)
        scores = (states @ self.network.token_head.weight.T).float().log_softmax(1)
        words = (scores + self.word_bias).argmax(1, keepdim=True)

        opened = state.moved(*apply.insert(state.tokens, counts.sum(1, keepdim=True)))
        empty = opened.tokens == PLACEHOLDER
        tokens = opened.tokens.masked_scatter(empty, words)
        filled = replace(
            opened, scores=opened.scores.masked_scatter(empty, scores.gather(1, words))
        )
        repeats = F.pad(tokens[:, 1:] == tokens[:, :-1], (1, 0)) & self.collapses[tokens]
        filled = filled.moved(*apply.delete(tokens, repeats))
        shown = filled.tokens.masked_fill(apply.is_word(filled.tokens), PLACEHOLDER)
        deleted = torch.zeros_like(state.tokens, dtype=torch.bool)
        return Iteration(filled, deleted, shown, apply.lengths(tokens), passes=1)

    def _classes(self, scores: Tensor) -> Tensor:
        """`[B, S, C]` to `[B, S]`. Of a sentence's noisy copies, the first has no noise."""
        if not self.average:
            return scores.argmax(2)
        classes = torch.arange(scores.size(2), device=scores.device)
        means = (scores.exp() * classes).sum(2).round().long()
        if self.options.fertility_decoding != "noisy":
            return means
        first = torch.arange(len(scores), device=scores.device) % self.options.candidates == 0
        return torch.where(first[:, None], means, sample(Sampling(), scores))


class FertilityDecoder(Decoder):
    def __init__(
        self,
        networks: Sequence[FertilityNetwork],
        subword_info: SubwordInfo,
        options: FertilityOptions,
        reranker: Reranker | None = None,
    ) -> None:
        super().__init__(networks, subword_info, options, reranker)
        if len(networks) > 1:
            raise LevtError("Fertility models cannot form an ensemble; give one in --path.")
        noisy = options.fertility_decoding == "noisy"
        if noisy != (options.candidates > 1) or (noisy and not reranker):
            raise LevtError(
                "Noisy parallel decoding takes all of --fertility-decoding noisy, "
                "--iter-decode-with-beam K, --iter-decode-with-external-reranker and "
                "--path student.pt:teacher.pt; add what is missing."
            )
        (self.network,) = networks
        self.step = FertilityStep(self.network, options, subword_info)
        self.native = None
        if self.can_go_native and not noisy:
            config = self.network.config
            weights = NamedWeights(
                pack(network_weights(self.network), int8=options.int8),
                config,
                subword_info.word_bias(options.unk_penalty),
                decoder_layers=config.decoder.layers,
                decoder_reads_source=True,
            )
            weights.add(
                uniform=config.uniform,
                counts=self.network.count_head.out_features,
                min_length=options.min_length,
                average=self.step.average,
                collapses=self.step.collapses.numpy(),
            )
            self.native = Engine("fertility", weights.arrays)

    def _starts(self, source: Tokens, row: int, request: Request, limit: int) -> list[Start]:
        if request.draft or request.terms or request.prefix:
            raise SentenceError(
                row,
                "the fertility model writes a whole sentence at once, so it takes no draft, "
                "terms or prefix; use a levt_* model",
            )
        return [Start()]

    def _refine(self, sources: Tensor, state: State) -> list[Hypothesis]:
        if not self.native:
            return refine(self.step, self.network.read(sources), state, 1, self.options)
        integers = [len(sources)]
        for source, limit in zip(unpadded(sources), state.limits.tolist(), strict=True):
            integers += [len(source), *source, limit]
        return read_hypotheses(len(sources), *self.native("copy_and_fill", integers))[0]
