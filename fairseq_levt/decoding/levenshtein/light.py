"""The Levenshtein Transformer on the native runtime alone, without torch."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from fairseq_levt.decoding.base import MASKED_PASSES, BaseDecoder, ListDecoder, Tokens
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.levenshtein.native import NativeRefiner
from fairseq_levt.decoding.levenshtein.options import LevenshteinOptions
from fairseq_levt.decoding.rows import Row
from fairseq_levt.decoding.start import Request
from fairseq_levt.errors import SentenceError
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.ops.runtime.packing import Arrays
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS


def light_decoder(
    packed: Callable[[], Arrays],
    config: LevenshteinConfig,
    subword_info: SubwordInfo,
    options: LevenshteinOptions,
    threads: int | None,
    in_torch: Callable[[], ListDecoder],
) -> "LightDecoder | None":
    if not config.ctc:
        options.refuse_first_pass_options()
    branches = options.candidates > 1 and not config.ctc
    if branches or options.history or options.plain or options.check_meaning or options.sampling:
        return None
    native = NativeRefiner(
        packed(), config, subword_info, options, beam=options.candidates, threads=threads
    )
    return LightDecoder(native, config, subword_info, options, in_torch)


class LightDecoder(BaseDecoder):
    """It gives only the best hypothesis of a search."""

    def __init__(
        self,
        native: NativeRefiner,
        config: LevenshteinConfig,
        subword_info: SubwordInfo,
        options: LevenshteinOptions,
        in_torch: Callable[[], ListDecoder],
    ) -> None:
        """`in_torch` serves a search that has a draft or terms."""
        super().__init__(subword_info, options, config.decoder.max_positions)
        self.native, self.in_torch, self.has_first_pass = native, in_torch, config.ctc

    def decode_lists(
        self, sources: Sequence[Tokens], requests: Sequence[Request]
    ) -> list[list[Hypothesis]]:
        ranked: list[list[Hypothesis]] = [[] for _ in requests]
        owners, rows, left = [], [], []
        for row, (source, request) in enumerate(zip(sources, requests, strict=True)):
            if self.options.candidates > 1 and (request.draft or request.terms or request.prefix):
                left.append(row)
                continue
            limit, threshold = self.limit(len(source), request), self._threshold(request)
            for start in self._starts(source, row, request, limit):
                owners.append(row)
                scores = [0.0] * len(start.tokens)
                rows.append(Row(source, start.tokens, scores, start.marks, limit, threshold))
        for row, hypotheses in zip(left, self._in_torch(sources, requests, left), strict=True):
            ranked[row] = hypotheses
        if self.has_first_pass:
            refined = self.native.write_and_refine(rows)
        else:
            refined = self.native(rows, self.native.options.iterations())
        for owner, hypothesis in zip(owners, refined, strict=True):
            ranked[owner].append(hypothesis)
        for owner, starts in itertools.groupby(owners):
            self._rank(sources[owner], ranked[owner], rescores=len(list(starts)) > 1)
        return ranked

    def _in_torch(
        self, sources: Sequence[Tokens], requests: Sequence[Request], rows: list[int]
    ) -> list[list[Hypothesis]]:
        if not rows:
            return []
        try:
            return self.in_torch().decode_lists(
                [sources[r] for r in rows], [requests[r] for r in rows]
            )
        except SentenceError as error:
            raise SentenceError(rows[error.row], error.reason) from None

    def _rank(self, source: Tokens, hypotheses: list[Hypothesis], *, rescores: bool) -> None:
        for hypothesis in hypotheses:
            if rescores:
                hypothesis.token_scores = self._each_masked(source, hypothesis.tokens)[
                    :, 0
                ].tolist()
                hypothesis.passes += MASKED_PASSES
            hypothesis.score = self._usual_score(hypothesis)
        hypotheses.sort(key=lambda hypothesis: -hypothesis.score)

    def _masked(
        self, sources: Sequence[Tokens], sentence: Tokens
    ) -> tuple[list[list[float]], list[list[float]]]:
        each = [self._each_masked(source, sentence) for source in sources]
        return [rows[:, 0].tolist() for rows in each], each[0][:, 1:].tolist()

    def _each_masked(self, source: Tokens, sentence: Tokens) -> np.ndarray:
        """A row of `NativeRefiner.masked` for each token, in order."""
        turns = [range(1 + turn, len(sentence) + 1, MASKED_PASSES) for turn in range(MASKED_PASSES)]
        rows = self.native.masked(source, [([BOS, *sentence, EOS], turn) for turn in turns])
        return rows[np.argsort([at for turn in turns for at in turn])]

    def _best_place(
        self, source: Tokens, sentence: list[int], term: Tokens, places: list[int]
    ) -> int:
        """The twin of `rescoring.best_place`."""
        wanted = self.native.gaps(source, sentence)
        views = [
            ([*sentence[:at], *term, *sentence[at:]], range(at, at + len(term))) for at in places
        ]
        fit = self.native.masked(source, views)[:, 0].reshape(len(places), len(term)).sum(1)
        return places[int(np.argmax(fit + [wanted[place - 1] for place in places]))]
