"""Runs the pretrained editor's network in torch, for a GPU or for --plain-decoder."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.models.edits import apply
from fairseq_levt.models.pretrained.config import Gap
from fairseq_levt.models.pretrained.network import PretrainedNetwork


class TorchReading:
    @torch.inference_mode()
    def __init__(
        self,
        network: PretrainedNetwork,
        sources: Sequence[Tokens],
        sentences: Sequence[Sequence[int]],
    ) -> None:
        self.network, self.device = network, network.positions.device
        sides = sources, [sentence[1:-1] for sentence in sentences]
        self.read = network.read(*(apply.sentences(side, self.device) for side in sides))
        logits = network.deletion_logits(self.read).cpu().numpy()
        self.deletion_logits = [own[: len(s)] for own, s in zip(logits, sentences, strict=True)]

    def states(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        source = self.read.source_states[row, 1 : int(self.read.starts[row])]
        sentence = self.read.states[row, 1 : len(self.deletion_logits[row]) - 1]
        return source.float().cpu().numpy(), sentence.float().cpu().numpy()

    @torch.inference_mode()
    def count_logits(self, gaps: Sequence[Gap]) -> np.ndarray:
        return self.network.count_logits(*self._features(gaps)).cpu().numpy()

    @torch.inference_mode()
    def word_logits(
        self, gaps: Sequence[Gap], counts: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        sizes = torch.tensor(counts, device=self.device)
        logits, gate = self.network.word_logits(self.read, *self._features(gaps), sizes)
        return logits.cpu().numpy(), gate.cpu().numpy()

    def _features(self, gaps: Sequence[Gap]) -> tuple[Tensor, Tensor]:
        places = torch.tensor(gaps, device=self.device)
        return self.network.gap_features(self.read, places), places
