"""The `Translator`, which the Python API and the commands share: text in, text out."""

import dataclasses
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq_levt.decoding.backend import EditProbabilities
from fairseq_levt.decoding.cut import may_be_cut
from fairseq_levt.decoding.options import Settings
from fairseq_levt.errors import LevtError, SentenceError, check_range
from fairseq_levt.files.glossary import Entries, Glossary
from fairseq_levt.files.memory import Match
from fairseq_levt.ops.runtime.engine import WrongWeights
from fairseq_levt.text.sentences import join_sentences, replace_sentences, split_sentences
from fairseq_levt.translation.estimation import BAD_THRESHOLD, Estimate, tag_words
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.pipeline.planning import Planner, check_segment
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.running import Outcome, Runner
from fairseq_levt.translation.pipeline.segment import PreparedSegment, Segment

logger = logging.getLogger(__name__)

_FIRST_PROCESS = os.getpid()


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # the mean log-probability of its tokens, in base e
    steps: int  # iterations that changed the sentence
    cut: bool = False  # words may be missing: it met the length limit, or its source is too long
    match: Match | None = None  # what the memory gave as its draft


class Translator:
    """Translates and edits text with one model. `fairseq_levt.load` makes one."""

    def __init__(
        self,
        model: LoadedModel,
        settings: Settings,
        resources: Resources | None = None,
        *,
        splits_sentences: bool = False,
        threads: int | None = None,
    ) -> None:
        self.model, self.splits_sentences = model, splits_sentences
        options = model.options(settings)
        self.resources = resources or Resources()
        self.planner = self.resources.added_to(model.planner())
        self.options = options
        self._idle_settings = options.idle_warnings(settings)
        if threads is not None:
            check_range("--threads", threads, 1, 1024)
        try:
            self.decoder = model.family.decoder([model], model.subword_info, options, None, threads)
        except WrongWeights as error:
            raise LevtError(
                f"The model.safetensors does not fit the config.json beside it ({error}); "
                "copy the whole folder."
            ) from None
        self.run = Runner(self.decoder, self.planner.target)
        self.reopen: Callable[[], Translator] | None = None  # `load` sets it, for pickling
        self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the call of `load`, so that another process opens the same files."""
        if self.reopen is None:
            raise TypeError("Only a Translator that `load` made can be pickled.")
        return self.reopen, ()

    def translate(
        self,
        sources: Sequence[str],
        drafts: Sequence[str | None] | None = None,
        terms: Sequence[Sequence[str] | None] | None = None,
        *,
        glossary: Entries | None = None,
    ) -> list[Translation]:
        """One result for each source, in order.

        Args:
            sources: sentences, as plain text.
            drafts: for each source, a translation to edit, or None to start from nothing.
            terms: for each source, target phrases that its translation must hold.
            glossary: entries for this call alone. They come before those that `load` was given.
        """
        _check_lists(sources, drafts=drafts, terms=terms)
        survive_fork()
        nothing = [None] * len(sources)
        segments = map(
            Segment,
            sources,
            nothing if drafts is None else drafts,
            nothing if terms is None else terms,
        )
        translations = []
        languages, strict = self.model.languages, self.resources.strict_glossary
        own = Glossary(glossary, languages, strict=strict) if glossary else None
        for result in self.translate_segments(list(segments), own):
            if isinstance(result, SentenceError):
                raise result
            translations.append(result)
        warnings = [own and own.idle_warning(), *self.idle_warnings()]
        for warning in () if self._has_warned else filter(None, warnings):
            self._has_warned = True
            logger.warning(warning)
        return translations

    def estimate(
        self,
        sources: Sequence[str],
        drafts: Sequence[str] | None = None,
        *,
        bad_threshold: float = BAD_THRESHOLD,
    ) -> list[Estimate]:
        """For each draft, an OK or BAD tag for each word, and for each gap.

        Args:
            sources: sentences, as plain text.
            drafts: their translations. A model that edits its source needs none.
            bad_threshold: a tag is BAD past this probability.
        """
        _check_lists(sources, drafts=drafts)
        check_range("bad_threshold", bad_threshold, 0, 1)
        survive_fork()
        estimates = []
        if drafts is None and not self.model.source_is_draft:
            raise LevtError("This model judges translations; give one for each source, as drafts.")
        planner = dataclasses.replace(self.planner, memory=None)  # It would fill an empty draft.
        for row, source in enumerate(sources):
            try:
                prepared = planner(Segment(source, None if drafts is None else drafts[row]))
                edit_probabilities = self.edit_probabilities(prepared)
            except SentenceError as error:
                raise SentenceError(row, error.reason) from None
            if edit_probabilities.gaps is None:
                raise LevtError(f"{self.options.family} cannot tag a draft; use a levt_* model.")
            estimates.append(self.tag_draft(prepared, edit_probabilities, bad_threshold))
        return estimates

    def translate_segments(
        self, segments: Sequence[Segment], glossary: Glossary | None = None
    ) -> list[Translation | SentenceError]:
        """For each segment, its translation or why it is refused. A `glossary` serves these."""
        planner = self.planner
        if glossary:
            planner = dataclasses.replace(planner, glossaries=[glossary, *planner.glossaries])
        refused: dict[int, SentenceError] = {}
        owners, prepared_segments = [], []
        for row, segment in enumerate(segments):
            try:
                own = list(map(planner, self._sentences(planner, segment)))
            except SentenceError as error:
                refused[row] = SentenceError(row, error.reason)
            else:
                owners += [row] * len(own)
                prepared_segments += own
        parts: list[list[tuple[PreparedSegment, Outcome]]] = [[] for _ in segments]
        for row, prepared, outcomes in zip(
            owners, prepared_segments, self.run(prepared_segments), strict=True
        ):
            if isinstance(outcomes, SentenceError):
                refused[row] = SentenceError(row, outcomes.reason)
            else:
                parts[row].append((prepared, outcomes[0]))
        return [
            refused.get(row) or self._joined(segments[row], part) for row, part in enumerate(parts)
        ]

    def best(self, prepared_segments: Sequence[PreparedSegment]) -> list[Outcome]:
        """For a caller that cannot go on past a refusal."""
        best = []
        for outcomes in self.run(prepared_segments):
            if isinstance(outcomes, SentenceError):
                raise outcomes
            best.append(outcomes[0])
        return best

    def edit_probabilities(self, prepared: PreparedSegment) -> EditProbabilities:
        """Say how likely each part of a segment's draft, which may be empty, is to be edited."""
        draft = prepared.draft.tokens if prepared.draft else ()
        return self.decoder.edit_probabilities(prepared.source, draft)

    def tag_draft(
        self, prepared: PreparedSegment, edit_probabilities: EditProbabilities, threshold: float
    ) -> Estimate:
        return tag_words(
            prepared,
            edit_probabilities,
            self.model.subword_info,
            self.model.languages[1],
            threshold,
        )

    def idle_warnings(self) -> list[str]:
        """Warnings about settings and glossaries that have had no effect."""
        glossaries = (glossary.idle_warning() for glossary in self.planner.glossaries)
        return [*self._idle_settings, *filter(None, glossaries)]

    def _sentences(self, planner: Planner, segment: Segment) -> list[Segment]:
        """Nothing says which sentence a draft or a term belongs to, so those keep a line whole."""
        if not self.splits_sentences or segment.draft or segment.terms:
            return [segment]
        check_segment(segment)
        source = str(segment.source)
        if planner.find_match(source):
            return [segment]
        spans = planner.protection.spans(source)
        return list(map(Segment, split_sentences(source, self.model.languages[0], spans)))

    def _joined(
        self, segment: Segment, sentences: list[tuple[PreparedSegment, Outcome]]
    ) -> Translation:
        texts = [outcome.text for _, outcome in sentences]
        text = join_sentences(texts)
        if self.splits_sentences and self.model.source_is_draft:
            sources = (prepared.masked.source for prepared, _ in sentences)
            text = replace_sentences(str(segment.source), sources, texts)
        hypotheses = [outcome.hypothesis for _, outcome in sentences]
        score = hypotheses[0].score
        if len(hypotheses) > 1 and (count := sum(len(best.tokens) for best in hypotheses)):
            score = sum(best.score * len(best.tokens) for best in hypotheses if best.tokens) / count
        longest = self.model.longest_source
        return Translation(
            text=text,
            score=score,
            steps=max(best.steps for best in hypotheses),
            cut=any(
                prepared.fixed_output is None
                and may_be_cut(outcome.hypothesis, prepared.source_length, longest)
                for prepared, outcome in sentences
            ),
            match=sentences[0][0].match if len(sentences) == 1 else None,
        )


def _check_lists(sources: Sequence[str], **others: Sequence[Any] | None) -> None:
    for name, given in {"sources": sources, **others}.items():
        if isinstance(given, str):
            raise LevtError(f"{name} is one string; give a list with an entry for each sentence.")
        if given is not None and len(given) != len(sources):
            raise LevtError(
                f"There are {len(sources)} sources but {len(given)} {name}; give one each."
            )


def survive_fork() -> None:
    """A forked child has none of its parent's OpenMP threads, and would wait for them forever."""
    torch = sys.modules.get("torch")
    if torch and os.getpid() != _FIRST_PROCESS and torch.get_num_threads() > 1:
        torch.set_num_threads(1)
