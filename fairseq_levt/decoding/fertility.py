"""Decodes with the non-autoregressive Transformer with fertilities (Gu et al., 2018).

It writes a sentence in one decoder pass.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.backend import Backend
from fairseq_levt.decoding.distributions import sample
from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.loop import Loop
from fairseq_levt.decoding.options import PAPER_RULES, Sampling
from fairseq_levt.decoding.options.fertility import FertilityOptions
from fairseq_levt.decoding.start import Request, Start, by_start, each_candidate
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.decoding.trained import TrainedNetwork, torch_networks
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.models.fertility import copying
from fairseq_levt.models.fertility.network import EncodedSource, FertilityConfig, FertilityNetwork
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PLACEHOLDER


def _collapsible(subword_info: SubwordInfo) -> np.ndarray:
    """Return a mask `[V]` of the tokens that are nearly always a mistake when they are doubled."""
    is_separator = np.array([text.strip() in ("", ",", ".") for text in subword_info.surfaces])
    has_digit = np.array([any(map(str.isdigit, text)) for text in subword_info.surfaces])
    return (~subword_info.may_repeat | is_separator) & ~(has_digit | subword_info.is_foreign)


class FertilityStep:
    def __init__(
        self, network: FertilityNetwork, options: FertilityOptions, subword_info: SubwordInfo
    ) -> None:
        self.network, self.options = network, options
        device = network.embedding.weight.device
        self.word_bias = torch.tensor(subword_info.word_bias(options.unk_penalty), device=device)
        collapses = _collapsible(subword_info) & (options.rules != PAPER_RULES)
        self.collapses = torch.tensor(collapses, device=device)

    def __call__(self, encoded: EncodedSource, state: State) -> Iteration:
        """Write each sentence of an empty `state`."""
        counts = self.network.counts(encoded, self._classes(encoded.scores))
        counts = copying.fit_total(encoded.tokens, counts, self.options.min_length, state.limits)
        states, _ = self.network.states(encoded, counts)
        scores = self.network.token_head(states).float().log_softmax(1)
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
        """Choose fertilities `[B, S]` from scores `[B, S, C]`; a first candidate has no noise."""
        if self.options.fertility_decoding == "argmax":
            return scores.argmax(2)
        classes = torch.arange(scores.size(2), device=scores.device)
        means = (scores.exp() * classes).sum(2).round().long()
        if self.options.fertility_decoding != "noisy":
            return means
        first = torch.arange(len(scores), device=scores.device) % self.options.beam_size == 0
        return torch.where(first[:, None], means, sample(Sampling(), scores))


class FertilityBackend(Backend):
    def __init__(
        self,
        models: Sequence[TrainedNetwork],
        subword_info: SubwordInfo,
        options: FertilityOptions,
        threads: int | None,
    ) -> None:
        is_noisy = options.fertility_decoding == "noisy"
        if is_noisy != (options.beam_size > 1):
            raise LevtError(
                "Noisy parallel decoding takes all of --fertility-decoding noisy, "
                "--iter-decode-with-beam K, --iter-decode-with-external-reranker and "
                "--path student.pt:teacher.pt; add what is missing."
            )
        (self.network,), config = torch_networks(models, threads), models[0].config
        super().__init__(options, config.decoder.max_positions - 2)
        self.step = FertilityStep(self.network, options, subword_info)

    def refusal(self, request: Request) -> str | None:
        if request.draft or request.terms or request.prefix:
            return (
                "the fertility model writes a whole sentence at once, so it takes no draft, "
                "terms or prefix; use a levt_* model"
            )
        return None

    @torch.inference_mode()
    def refine(self, starts: Sequence[Start]) -> list[list[Hypothesis]]:
        rows, device = each_candidate(starts), self.step.word_bias.device
        encoded = self.network.read(apply.source_batch([row.source for row in rows], device))
        return by_start(Loop(self.options, device)([self.step], encoded, State.of(rows)), starts)


FAMILY = Family(
    name="fertility",
    config=FertilityConfig,
    network=FertilityNetwork,
    options=FertilityOptions,
    backend=FertilityBackend,
)
