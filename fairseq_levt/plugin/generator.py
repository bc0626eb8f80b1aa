"""The generator that fairseq's commands get: it adapts their batches to the package's decoder."""

import atexit
import dataclasses
import functools
import logging
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.notices import may_be_cut
from fairseq_levt.decoding.trained import from_modules, with_shortlist
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.files.glossary import Glossary
from fairseq_levt.models.edits import apply
from fairseq_levt.ops.runtime.packing import Arrays
from fairseq_levt.plugin import patches, segments
from fairseq_levt.plugin.data.dataset import words_of
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.exported import ExportedModel
from fairseq_levt.plugin.generation_flags import decode_options
from fairseq_levt.plugin.models.autoregressive import is_autoregressive, sentence_scores
from fairseq_levt.plugin.models.base import FamilyModel
from fairseq_levt.text.source_factors import own_positions
from fairseq_levt.text.symbols import EOS
from fairseq_levt.translation.exported.folder import read_shortlist
from fairseq_levt.translation.opening import locate
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.sentence import Outcome, Sentence

logger = logging.getLogger(__name__)


def _warn_if_idle(glossary: Glossary) -> None:
    if warning := glossary.idle_warning():
        logger.warning(warning)


@torch.inference_mode()
def _teacher_scores(
    teacher: Any, sources: Sequence[Tokens], sentences: Sequence[Tokens]
) -> list[list[float]]:
    """Return an autoregressive model's log-probability of each token and of the final </s>."""
    device = next(teacher.parameters()).device
    batch = apply.source_batch(sources, device), apply.sentences(sentences, device)
    rows = zip(sentence_scores(teacher, *batch).tolist(), sentences, strict=True)
    return [row[1 : len(sentence) + 2] for row, sentence in rows]


class LevtGenerator:
    """What `task.build_generator` returns for the models of this package."""

    eos = EOS

    def __init__(
        self,
        models: Sequence[Any],
        dictionary: TextDictionary,
        args: Any,
        task_flags: Any,
        task: Any,
    ) -> None:
        self.models, self.dictionary = list(models), dictionary
        self.args, self.longest_source = args, task.longest_source
        reranks = args.iter_decode_with_external_reranker
        self.teacher = self.models.pop() if reranks else None
        if reranks and not (self.models and is_autoregressive(self.teacher)):
            raise LevtError(
                "--iter-decode-with-external-reranker needs an autoregressive model after the edit "
                "model; give --path student.pt:teacher.pt."
            )
        first = self.models[0]
        if not all(isinstance(m, FamilyModel) and m.family is first.family for m in self.models):
            raise LevtError(
                "--path mixes edit models with another kind; to rerank with a teacher, put it last "
                "and add --iter-decode-with-external-reranker."
            )
        self.family = first.family
        self.options = decode_options(
            self.family.options,
            args,
            task_flags,
            task.decoding,
            source_is_draft=task.source_is_draft,
            is_ensemble=len(self.models) > 1,
        )
        self._make_preprocessor = functools.partial(
            segments.make_preprocessor, task, task_flags, models
        )
        self._decoder: Decoder | None = None
        self._shortlist: Arrays = {}
        if name := task_flags.shortlist:
            self._shortlist = read_shortlist(
                locate(name), task.src_dict.symbols, dictionary.symbols
            )

    @property
    def decoder(self) -> Decoder:
        """Build the decoder on first use, since a model in training changes until then."""
        if self._decoder is None:
            reranker = self.teacher and functools.partial(_teacher_scores, self.teacher)
            models = [
                model.trained() if isinstance(model, ExportedModel) else from_modules(model.network)
                for model in self.models
            ]
            models = [with_shortlist(model, self._shortlist) for model in models]
            subword_info = self.dictionary.subword_info
            decoder = self.family.decoder(models, subword_info, self.options, reranker)
            if self._shortlist and not (self.family.reads_shortlist and decoder.backend.is_native):
                raise LevtError(
                    "--shortlist needs one Levenshtein Transformer on the native backend; drop it."
                )
            decoder.backend.batch_tokens = sys.maxsize  # fairseq has made the batches.
            self._decoder = decoder
        return self._decoder

    @functools.cached_property
    def preprocessor(self) -> Preprocessor:
        """Build the preprocessor on first use, since fairseq builds its tokenizers after this."""
        preprocessor = self._make_preprocessor()
        for glossary in preprocessor.glossaries if patches.running_command() else ():
            atexit.register(_warn_if_idle, glossary)  # fairseq has no hook for the end of a run.
        return preprocessor

    def forget_weights(self) -> None:
        """Drop the decoder, whose copy of the weights is out of date after more training."""
        self._decoder = None

    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[list[dict[str, Any]]]:
        """Return the hypotheses of each sentence of a batch, in fairseq's form."""
        if self.args.score_reference:
            if sample.get("target") is None:
                raise LevtError("--score-reference needs references; use a split that has them.")
            sources = words_of(sample["net_input"]["src_tokens"])
            return [[each] for each in self._scores(sources, words_of(sample["target"]))]
        preprocessor = self.preprocessor
        if preprocessor.trained and segments.holds_masks(sample):
            preprocessor = segments.without_protection(preprocessor)
        given = segments.segments_of(sample, prefix_tokens, constraints)
        sentences = stages.prepare(given, preprocessor)
        stages.raise_first_error(sentences)
        stages.translate(sentences, self.decoder, self.options.nbest)
        stages.raise_first_error(sentences)
        return [[self._result(each, outcome) for outcome in each.outcomes] for each in sentences]

    def score_text(self, sources: Sequence[str], targets: Sequence[str]) -> list[dict[str, Any]]:
        """Score a translation of each source, with its protected spans masked as in training."""
        plain = dataclasses.replace(self.preprocessor, memory=None, glossaries=())
        sentences = stages.prepare(map(Segment, sources, targets), plain)
        stages.raise_first_error(sentences)
        drafts = [s.draft.tokens if s.draft and s.written_draft else [] for s in sentences]
        for row, draft in enumerate(drafts):
            if len(draft) > (limit := self.decoder.backend.max_length):
                reason = f"its translation has {len(draft)} tokens; the limit is {limit}"
                raise SentenceError(row, reason)
        return self._scores([sentence.source for sentence in sentences], drafts)

    def _scores(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> list[dict[str, Any]]:
        return list(map(self._as_fairseq, self.decoder.score(sources, targets), map(len, sources)))

    def _result(self, sentence: Sentence, outcome: Outcome) -> dict[str, Any]:
        hypothesis = outcome.hypothesis
        if hypothesis.attention is not None:
            columns = [*own_positions(sentence.source), len(sentence.source)]
            hypothesis.attention = hypothesis.attention[:, columns]
        result = self._as_fairseq(hypothesis, len(sentence.encoded.tokens))
        result |= {"match": sentence.match, "replaced": bool(sentence.replaced_draft)}
        return segments.with_text(result, outcome.text, sentence.target_encoder)

    def _as_fairseq(self, hypothesis: Hypothesis, source_length: int) -> dict[str, Any]:
        tokens = [*hypothesis.tokens, EOS]
        result = {
            "tokens": torch.tensor(tokens),
            "score": hypothesis.score,
            "positional_scores": torch.tensor([*hypothesis.token_scores, 0.0][: len(tokens)]),
            "alignment": self._alignment(hypothesis, source_length),
            "attention": None,
            "steps": hypothesis.steps,
            "passes": hypothesis.passes,
            "cut": may_be_cut(hypothesis, source_length, self.longest_source),
        }
        if self.options.history:
            states = [hypothesis.edits[0].before if hypothesis.edits else hypothesis.tokens]
            for edit in hypothesis.edits:
                left = [t for t, gone in zip(edit.before, edit.deleted, strict=True) if not gone]
                states += [left, edit.opened] if self.decoder.backend.has_phases else []
                states.append(edit.after)
            result["history"] = [{"tokens": torch.tensor([*state, EOS])} for state in states]
        return result

    def _alignment(self, hypothesis: Hypothesis, source_length: int) -> list[Any] | None:
        if hypothesis.attention is None:
            return [] if self.options.attention else None  # An exact match is not decoded.
        if self.args.print_alignment == "soft":
            rows = hypothesis.attention[:, : source_length + 1].tolist()
            return [[f"{weight:.6f}" for weight in row] for row in rows]
        if not source_length:
            return []
        best = hypothesis.attention[:, :source_length].argmax(1).tolist()
        return [(source, target) for target, source in enumerate(best)]
