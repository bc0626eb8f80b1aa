"""What `task.build_generator` returns for the models of this package."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_levt.decoding.cut import may_be_cut
from fairseq_levt.decoding.decoder import SentenceDecoder
from fairseq_levt.decoding.start import Request, RequestCompleter
from fairseq_levt.decoding.state import Hypothesis
from fairseq_levt.edits.symbols import EOS, PAD
from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.data.dataset import drafts_of, words_of
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.generation_flags import decode_options
from fairseq_levt.plugin.models.autoregressive import is_autoregressive, sentence_scores
from fairseq_levt.plugin.models.base import FamilyModel


class LevtGenerator:
    eos = EOS

    def __init__(
        self,
        models: Sequence[Any],
        dictionary: TextDictionary,
        args: Any,
        task: Any,
        complete: RequestCompleter,
    ) -> None:
        self.models, self.dictionary = list(models), dictionary
        self.args, self.complete, self.longest_source = args, complete, task.longest_source
        reranks = args.iter_decode_with_external_reranker
        self.teacher = self.models.pop() if reranks else None
        if reranks and not (self.models and is_autoregressive(self.teacher)):
            raise LevtError(
                "--iter-decode-with-external-reranker needs an autoregressive model after the edit "
                "model; give --path student.pt:teacher.pt."
            )
        first = self.models[0]
        if not isinstance(first, FamilyModel) or {*map(type, self.models)} != {type(first)}:
            raise LevtError(
                "--path mixes edit models with another kind; to rerank with a teacher, put it last "
                "and add --iter-decode-with-external-reranker."
            )
        self.family = first.family
        self.options = decode_options(
            self.family.options,
            args,
            task.cfg,
            task.decoding,
            source_is_draft=complete.source_is_draft,
        )
        self._decoder: SentenceDecoder | None = None

    @property
    def decoder(self) -> SentenceDecoder:
        """Built on first use: in training, the model has moved and learned by then."""
        if self._decoder is None:
            reranker = self.teacher and functools.partial(sentence_scores, self.teacher)
            self._decoder = self.family.decoder(
                self.models, self.dictionary.spelling, self.options, reranker
            )
        return self._decoder

    def forget_weights(self) -> None:
        self._decoder = None

    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[list[dict[str, Any]]]:
        sources = sample["net_input"]["src_tokens"]
        if self.args.score_reference:
            if sample.get("target") is None:
                raise LevtError("--score-reference needs references; use a split that has them.")
            ranked = [[h] for h in self.decoder.score(sources, words_of(sample["target"]))]
        else:
            ranked = self.decoder.decode(
                sources, self._requests(sample, prefix_tokens, constraints)
            )
        return [
            [self._as_fairseq(hypothesis, source) for hypothesis in hypotheses]
            for hypotheses, source in zip(ranked, words_of(sources), strict=True)
        ]

    def _requests(
        self, sample: dict[str, Any], prefixes: Tensor | None, constraints: Tensor | None
    ) -> list[Request]:
        sources = sample["net_input"]["src_tokens"]
        nothing: list[list[int]] = [[]] * len(sources)
        drafts = drafts_of(sample)
        starts = (
            nothing if prefixes is None else [[t for t in p if t != PAD] for p in prefixes.tolist()]
        )
        packed = nothing if constraints is None else constraints.tolist()
        requests = []
        for row, source in enumerate(words_of(sources)):
            # fairseq packs a count, then each term with a 0 after it. Its own reader is slow.
            runs = itertools.groupby(packed[row][1:], key=bool)
            terms = [list(tokens) for is_term, tokens in runs if is_term]
            requests.append(self.complete(source, Request(drafts[row], terms, starts[row])))
        return requests

    def _as_fairseq(self, hypothesis: Hypothesis, source: list[int]) -> dict[str, Any]:
        tokens = [*hypothesis.tokens, EOS]
        result = {
            "tokens": torch.tensor(tokens),
            "score": hypothesis.score,
            "positional_scores": torch.tensor([*hypothesis.token_scores, 0.0][: len(tokens)]),
            "alignment": self._alignment(hypothesis, len(source)),
            "attention": None,
            "steps": hypothesis.steps,
            "passes": hypothesis.passes,
            "cut": may_be_cut(hypothesis, len(source), self.longest_source),
        }
        if self.options.history:
            states = [hypothesis.edits[0].before if hypothesis.edits else hypothesis.tokens]
            for edit in hypothesis.edits:
                left = [t for t, gone in zip(edit.before, edit.deleted, strict=True) if not gone]
                states += [left, edit.opened] if self.decoder.has_phases else []
                states.append(edit.after)
            result["history"] = [{"tokens": torch.tensor([*state, EOS])} for state in states]
        return result

    def _alignment(self, hypothesis: Hypothesis, source_length: int) -> list[Any] | None:
        if hypothesis.attention is None:
            return None
        if self.args.print_alignment == "soft":
            rows = hypothesis.attention[:, : source_length + 1].tolist()
            return [[f"{weight:.6f}" for weight in row] for row in rows]
        if not source_length:
            return []
        best = hypothesis.attention[:, :source_length].argmax(1).tolist()
        return [(source, target) for target, source in enumerate(best)]
