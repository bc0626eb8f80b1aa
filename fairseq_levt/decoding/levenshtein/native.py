"""The CPU's fast path: encoder, decoder and the whole refinement loop in one native call."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from fairseq_levt.decoding.base import Tokens
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.levenshtein.iterations import refine_by_kind
from fairseq_levt.decoding.levenshtein.options import LevenshteinOptions
from fairseq_levt.decoding.rows import Row, refine_rows
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.models.levenshtein.config import Head, LevenshteinConfig
from fairseq_levt.models.native_weights import NamedWeights
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.ops.runtime.packing import Arrays
from fairseq_levt.text.subword_info import SubwordInfo


class NativeRefiner:
    def __init__(
        self,
        packed: Arrays,
        config: LevenshteinConfig,
        subword_info: SubwordInfo,
        options: LevenshteinOptions,
        *,
        beam: int = 1,
        threads: int | None = None,
    ) -> None:
        """With a `beam`, a first pass writes the winner of a search, and takes no terms."""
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
            mode_counts=options.rules.mode_counts,
            quantile=options.rules.quantile,
            repeat_penalty=options.rules.repeat_penalty,
            repeat_odds=options.rules.repeat_penalty * config.ctc,
            eos_penalty=options.eos_penalty,
            is_digits=subword_info.is_digits,
            glues_left=subword_info.glues_left,
            glues_right=subword_info.glues_right,
        )
        if config.ctc:
            route = config.first_pass_route
            weights.add("first_pass_route.", begin=route.start, end=route.stop)
            weights.add(
                blank_penalty=options.blank_penalty,
                skip_threshold=options.skip_threshold,
                continues=np.array(subword_info.continues),
                beam=beam,
                ngram_weight=options.ngram_weight,
                length_bonus=options.length_bonus,
            )
        if beam > 1 and options.ngram_model:
            ngrams = Ngrams.read(Path(options.ngram_model), subword_info.vocabulary)
            weights.add("ngrams.", keys=ngrams.keys, weights=ngrams.weights, order=ngrams.order)
        self.engine = Engine("levenshtein", weights.arrays, threads)
        self.options, self.width = options, config.decoder.width

    def __call__(self, rows: Sequence[Row], iterations: int) -> list[Hypothesis]:
        """Refines the sentences as they are, with no first pass."""
        return refine_rows(self.engine, rows, iterations, False)

    def write_and_refine(self, rows: Sequence[Row]) -> list[Hypothesis]:
        """Starts each sentence that has no draft from the first pass, and refines them all."""

        def refine(chosen: list[int], iterations: int) -> list[Hypothesis]:
            return refine_rows(self.engine, [rows[at] for at in chosen], iterations, True)

        return refine_by_kind(refine, [len(row.tokens) == 2 for row in rows], self.options)

    def lattices(self, sources: Sequence[Tokens]) -> tuple[np.ndarray, list[int]]:
        """The first pass's states `[B, T, D]`, of which each row uses its length, and those."""
        lengths, floats = self.engine("lattices", [len(sources), *_counted(sources)])
        states = np.zeros((len(lengths), max(lengths), self.width), np.float32)
        is_used = np.arange(max(lengths)) < np.array(lengths)[:, None]
        states[is_used] = np.frombuffer(floats, np.float32).reshape(-1, self.width)
        return states, lengths

    def masked(self, source: Tokens, views: Sequence[tuple[Sequence[int], range]]) -> np.ndarray:
        """Each view is a sentence, and the positions to mask in it. For each of those in turn, a
        row has its token's log-probability, and then its attention to the source's tokens."""
        lists = (part for view in views for part in view)
        _, floats = self.engine("masked", [*_counted([source]), len(views), *_counted(lists)])
        return np.frombuffer(floats, np.float32).reshape(-1, len(source) + 2)

    def gaps(self, source: Tokens, sentence: Sequence[int]) -> Sequence[float]:
        """For each gap, the log-probability that something is missing there."""
        return self.engine("gaps", _counted([source, sentence]))[1]


def _counted(lists: Iterable[Sequence[int]]) -> list[int]:
    return [number for each in lists for number in (len(each), *each)]
