"""The decoder for callers that have tensors, and the reader for a GPU."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.base import Tokens
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.pretrained.decoder import PretrainedDecoder
from fairseq_levt.decoding.pretrained.native import NativeReader
from fairseq_levt.decoding.pretrained.options import PretrainedOptions
from fairseq_levt.decoding.pretrained.reading import Reader
from fairseq_levt.decoding.start import Request
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.models.native_weights import network_weights
from fairseq_levt.models.pretrained.config import Gap
from fairseq_levt.models.pretrained.network import PretrainedNetwork
from fairseq_levt.ops.runtime.packing import pack
from fairseq_levt.text.subword_info import SubwordInfo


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
        return self.network.count_logits(*self._described(gaps)).cpu().numpy()

    @torch.inference_mode()
    def word_logits(
        self, gaps: Sequence[Gap], counts: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        sizes = torch.tensor(counts, device=self.device)
        logits, gate = self.network.word_logits(self.read, *self._described(gaps), sizes)
        return logits.cpu().numpy(), gate.cpu().numpy()

    def _described(self, gaps: Sequence[Gap]) -> tuple[Tensor, Tensor]:
        places = torch.tensor(gaps, device=self.device)
        return self.network.gap_features(self.read, places), places


class TensorDecoder(PretrainedDecoder):
    has_phases = True

    def __init__(
        self, network: PretrainedNetwork, subword_info: SubwordInfo, options: PretrainedOptions
    ) -> None:
        weight, config = network.positions, network.config
        reader: Reader
        if weight.is_cpu and weight.dtype == torch.float32 and not options.plain:
            reader = NativeReader(pack(network_weights(network), int8=options.int8), config, None)
        elif options.int8:
            raise LevtError("--int8 serves a float32 model on the CPU, without --plain-decoder.")
        else:
            reader = functools.partial(TorchReading, network)
        super().__init__(reader, config, subword_info, options)
        self.device = weight.device

    def decode(self, sources: Tensor, requests: Sequence[Request]) -> list[list[Hypothesis]]:
        return self.decode_lists(apply.unpadded(sources), requests)

    def decode_lists(
        self, sources: Sequence[Tokens], requests: Sequence[Request]
    ) -> list[list[Hypothesis]]:
        ranked = super().decode_lists(sources, requests)
        for source, hypotheses in zip(sources, ranked, strict=True):
            for each in hypotheses if self.options.attention else ():
                links = torch.from_numpy(self.links(source, each.tokens))
                each.attention = F.pad(links, (0, 1))  # for the source's end
        return ranked

    def score(self, sources: Tensor, targets: Sequence[list[int]]) -> list[Hypothesis]:
        hypotheses = [Hypothesis(target, [], steps=0, passes=0) for target in targets]
        for source, hypothesis in zip(apply.unpadded(sources), hypotheses, strict=True):
            self.rescore(source, hypothesis)
        return hypotheses
