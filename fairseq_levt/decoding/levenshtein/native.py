"""The Levenshtein Transformer's native backend. csrc/api/levenshtein.cpp is the other side.

One native call runs the encoder, the first pass and the whole refinement loop, on a CPU.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.levenshtein.backend import LevenshteinBackend
from fairseq_levt.decoding.levenshtein.masking import MaskedSentence, Prediction
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.rows import refine_natively
from fairseq_levt.decoding.start import Start
from fairseq_levt.models.levenshtein.config import Head, LevenshteinConfig
from fairseq_levt.models.native_weights import NamedWeights
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.ops.runtime.packing import Arrays
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS


class NativeBackend(LevenshteinBackend):
    is_native = True

    def __init__(
        self,
        packed: Arrays,
        config: LevenshteinConfig,
        subword_info: SubwordInfo,
        options: LevenshteinOptions,
        threads: int | None = None,
    ) -> None:
        super().__init__([config], subword_info, options)
        weights = NamedWeights(
            packed,
            config,
            subword_info.word_bias(options.unk_penalty),
            decoder_layers=config.all_layers,
            lattice_length=config.lattice_length,
        )
        for head, route in zip(Head, config.routes, strict=True):
            weights.add(f"{head.name.lower()}_route.", begin=route.start, end=route.stop)
        weights.add(
            min_length=options.min_length,
            force_iterations=options.force_max_iterations,
            keeps_history=options.history,
            mode_counts=options.rules.mode_counts,
            reviews_drafts=options.rules.reviews,
            reviews_all=options.rules.reviews and self.has_first_pass,
            growth_threshold=options.growth_threshold(),
            quantile=options.rules.quantile,
            repeat_penalty=options.rules.repeat_penalty,
            repeat_odds=options.rules.repeat_penalty * self.has_first_pass,
            eos_penalty=options.eos_penalty,
            may_repeat=subword_info.may_repeat,
            glues_left=subword_info.glues_left,
            glues_right=subword_info.glues_right,
        )
        if self.has_first_pass:
            route = config.first_pass_route
            weights.add("first_pass_route.", begin=route.start, end=route.stop)
            weights.add(
                blank_penalty=options.blank_penalty,
                skip_threshold=options.skip_threshold,
                continues=np.array(subword_info.continues),
                beam=options.beam_size,
                ngram_weight=options.ngram_weight,
                length_bonus=options.length_bonus,
                word_penalty=options.word_penalty,
                can_copy=config.share_source_embedding,
            )
        if ngrams := options.read_ngrams(subword_info.vocabulary):
            weights.add("ngrams.", keys=ngrams.keys, weights=ngrams.weights, order=ngrams.order)
            weights.add("", **(ngrams.lexicon.arrays if ngrams.lexicon else {}))
        self.engine = Engine("levenshtein", weights.arrays, threads)

    def iterate(self, starts: Sequence[Start], iterations: int) -> list[list[Hypothesis]]:
        return refine_natively(self.engine, starts, iterations)

    def predict(
        self, sentences: Sequence[MaskedSentence], *, attention: bool = False
    ) -> list[Prediction]:
        predictions: list[Prediction] = []
        for source, group in itertools.groupby(sentences, key=lambda each: each.source):
            own = list(group)
            request = [*_counted([source]), len(own)]
            for each in own:
                request += _counted([[BOS, *each.tokens, EOS], [at + 1 for at in each.positions]])
            best_tokens, floats = self.engine("masked", request)
            table = np.frombuffer(floats, np.float32).reshape(len(best_tokens), -1)
            scores, best_scores = table[:, :2].T.tolist()
            predictions += map(Prediction, scores, best_tokens, best_scores, table[:, 2:])
        return predictions

    def deletion_probabilities(self, source: Tokens, sentence: Tokens) -> list[float]:
        return list(self.engine("deletions", _counted([source, [BOS, *sentence, EOS]]))[1])

    def insertion_scores(self, source: Tokens, sentence: Tokens) -> list[float]:
        return list(self.engine("gaps", _counted([source, [BOS, *sentence, EOS]]))[1])

    def first_pass_support(self, source: Tokens) -> np.ndarray:
        return np.frombuffer(self.engine("support", _counted([source]))[1], np.float32)


def _counted(lists: Iterable[Sequence[int]]) -> list[int]:
    """Join the lists, each with its length in front."""
    return [number for each in lists for number in (len(each), *each)]
