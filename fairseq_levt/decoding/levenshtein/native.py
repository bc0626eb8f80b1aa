"""The Levenshtein Transformer's native backend. csrc/api/levenshtein.cpp is the other side.

One native call runs the encoder, the first pass and the whole refinement loop, on a CPU.
"""

from collections.abc import Sequence

import numpy as np

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis, Proposal
from fairseq_levt.decoding.levenshtein.backend import LevenshteinBackend
from fairseq_levt.decoding.levenshtein.masking import MaskedSentence, Prediction
from fairseq_levt.decoding.levenshtein.scoring import Query
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Start
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.models.native_weights import levenshtein_arrays
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.ops.runtime.packing import Arrays
from fairseq_levt.text.subwords.subword_info import SubwordInfo


class NativeBackend(LevenshteinBackend):
    is_native = frees_python = True

    def __init__(
        self,
        packed: Arrays,
        config: LevenshteinConfig,
        subword_info: SubwordInfo,
        options: LevenshteinOptions,
        threads: int | None = None,
    ) -> None:
        super().__init__([config], subword_info, options)
        arrays = levenshtein_arrays(packed, config, subword_info.word_bias(options.unk_penalty))
        replies = Hypothesis, Edit, Prediction, Proposal, Query
        self.engine = Engine("levenshtein", arrays | self.language, threads, replies)

    def iterate(self, starts: Sequence[Start], iterations: int) -> list[list[Hypothesis]]:
        return self.engine("refine", options=self.options, starts=starts, iterations=iterations)

    def predict(
        self, sentences: Sequence[MaskedSentence], *, attention: bool = False
    ) -> list[Prediction]:
        return self.engine("predict", sentences=sentences, attention=attention)

    def answer(self, sources: Sequence[Tokens], queries: Sequence[Query]) -> list[Query]:
        return self.engine("score", sources=sources, queries=queries)

    def deletion_probabilities(self, source: Tokens, sentence: Tokens) -> list[float]:
        return self.engine("deletion_probabilities", source=source, sentence=sentence)

    def insertion_scores(self, source: Tokens, sentence: Tokens) -> list[float]:
        return self.engine("insertion_scores", source=source, sentence=sentence)

    def first_pass_support(self, source: Tokens) -> np.ndarray:
        return np.asarray(self.first_pass_supports([source])[0])

    def first_pass_supports(self, sources: Sequence[Tokens]) -> np.ndarray:
        support = np.empty((len(sources), len(self.subword_info.vocabulary)), np.float32)
        self.engine("first_pass_support", sources=sources, support=support)
        return support
