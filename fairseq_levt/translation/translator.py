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
from fairseq_levt.translation.pipeline.nbest import best_combinations
from fairseq_levt.translation.pipeline.planning import Planner, check_segment
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.running import Outcome, Runner
from fairseq_levt.translation.pipeline.segment import PreparedSegment, Segment
from fairseq_levt.translation.word_details import Alignment, Confidence, SentencePair

logger = logging.getLogger(__name__)

_FIRST_PROCESS = os.getpid()


@dataclass(frozen=True)
class Translation:
    """The result for one segment. The last four fields are None unless they were asked for."""

    text: str
    score: float  # the mean log-probability of its tokens, in base e
    steps: int  # iterations that changed the sentence
    cut: bool = False  # words may be missing: it met the length limit, or its source is too long
    match: Match | None = None  # the translation memory's match that was its draft
    nbest: "list[Translation] | None" = None  # different translations, starting with this one
    alignments: list[Alignment] | None = None
    confidences: list[Confidence] | None = None
    protected: list[range] | None = None  # where each of `Segment.protected` is in the text


@dataclass(frozen=True)
class Details:
    """What a caller wants beside the best text. `Translator.translate` explains the fields."""

    nbest: int | None = None
    alignments: bool = False
    confidences: bool = False


NO_DETAILS = Details()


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
        nbest: int | None = None,
        alignments: bool = False,
        confidences: bool = False,
    ) -> list[Translation]:
        """Translate each source, and return the results in the same order.

        Args:
            sources: sentences, as plain text.
            drafts: for each source, a translation to edit, or None to start from nothing.
            terms: for each source, target phrases that its translation must contain.
            glossary: entries for this call alone. They come before those that `load` was given.
            nbest: also give up to this many different translations; `beam` must be as large.
            alignments: also link each word of the translation to a source word.
            confidences: also say how sure the model is of each word of the translation.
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
        details = Details(nbest, alignments, confidences)
        for result in self.translate_segments(list(segments), own, details):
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
        """Tag each word and each gap of each draft as OK or BAD.

        Args:
            sources: sentences, as plain text.
            drafts: their translations. A model that edits its source needs none.
            bad_threshold: a tag is BAD above this probability.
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

    def check_details(self, details: Details) -> None:
        """Refuse details that this model, or its settings, cannot give."""
        if (nbest := details.nbest) is not None:
            if isinstance(nbest, bool) or not isinstance(nbest, int) or nbest < 1:
                raise LevtError(f"--nbest is {nbest!r}; give a whole number of 1 or more.")
            if nbest > self.options.candidates:
                raise LevtError(f"--nbest {nbest} needs a search; add --beam {nbest} or more.")
        if (details.alignments or details.confidences) and not self.decoder.backend.has_attention:
            flag = "--alignments" if details.alignments else "--confidences"
            raise LevtError(f"{flag} does not apply to {self.options.family}; use a levt_* model.")

    def translate_segments(
        self,
        segments: Sequence[Segment],
        glossary: Glossary | None = None,
        details: Details = NO_DETAILS,
    ) -> list[Translation | SentenceError]:
        """Return each segment's translation, or the reason why it is refused."""
        self.check_details(details)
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
        # Candidates often end as the same text, so a list of several needs all of them.
        results = self.run(prepared_segments, 1 if details.nbest in (None, 1) else None)
        sentences: list[list[PreparedSegment]] = [[] for _ in segments]
        outcomes: list[list[list[Outcome]]] = [[] for _ in segments]
        for row, prepared, result in zip(owners, prepared_segments, results, strict=True):
            if isinstance(result, SentenceError):
                refused[row] = SentenceError(row, result.reason)
            else:
                sentences[row].append(prepared)
                outcomes[row].append(result)
        translations: list[Translation | SentenceError] = []
        for row, parts in enumerate(zip(segments, sentences, outcomes, strict=True)):
            try:
                translations.append(refused.get(row) or self._assemble(*parts, details))
            except SentenceError as error:
                translations.append(SentenceError(row, error.reason))
        return translations

    def best(self, prepared_segments: Sequence[PreparedSegment]) -> list[Outcome]:
        """Return each segment's best outcome, or raise the first refusal."""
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
        self, prepared: PreparedSegment, probabilities: EditProbabilities, threshold: float
    ) -> Estimate:
        """Turn the probabilities of a draft's tokens into tags for its words."""
        language = self.model.languages[1]
        return tag_words(prepared, probabilities, self.model.subword_info, language, threshold)

    def idle_warnings(self) -> list[str]:
        """Return warnings about the settings and glossaries that have had no effect."""
        glossaries = (glossary.idle_warning() for glossary in self.planner.glossaries)
        return [*self._idle_settings, *filter(None, glossaries)]

    def _sentences(self, planner: Planner, segment: Segment) -> list[Segment]:
        """Split a segment, unless it has a draft or terms, whose sentence would be unknown."""
        if not self.splits_sentences or segment.draft or segment.terms or segment.protected:
            return [segment]
        check_segment(segment)
        source = str(segment.source)
        if planner.find_match(source):
            return [segment]
        spans = planner.protection.spans(source)
        sentences = split_sentences(source, self.model.languages[0], spans)
        return [dataclasses.replace(segment, source=sentence) for sentence in sentences]

    def _assemble(
        self,
        segment: Segment,
        sentences: list[PreparedSegment],
        outcomes: list[list[Outcome]],
        details: Details,
    ) -> Translation:
        """Make a segment's translation, and its n-best list, of the outcomes of its sentences."""
        translations = [
            self._join(segment, sentences, chosen, score, details)
            for score, chosen in best_combinations(outcomes, details.nbest or 1)
        ]
        if details.nbest is None:
            return translations[0]
        return dataclasses.replace(translations[0], nbest=translations)

    def _join(
        self,
        segment: Segment,
        sentences: list[PreparedSegment],
        outcomes: list[Outcome],
        score: float,
        details: Details,
    ) -> Translation:
        """Join one outcome for each sentence of a segment."""
        sources, texts = [s.masked.source for s in sentences], [each.text for each in outcomes]
        text = join_sentences(texts)
        if self.splits_sentences and self.model.source_is_draft:
            text = replace_sentences(str(segment.source), sources, texts)
        pairs = []
        if details.alignments or details.confidences:
            starts = zip(_offsets(str(segment.source), sources), _offsets(text, texts), strict=True)
            parts = zip(sentences, texts, starts, strict=True)
            pairs = [SentencePair(self.decoder, self.planner, *each) for each in parts]
        return Translation(
            text=text,
            score=score,
            steps=max(each.hypothesis.steps for each in outcomes),
            cut=any(
                prepared.fixed_output is None
                and may_be_cut(each.hypothesis, prepared.source_length, self.model.longest_source)
                for prepared, each in zip(sentences, outcomes, strict=True)
            ),
            protected=_places(segment, text) if segment.protected else None,
            match=sentences[0].match if len(sentences) == 1 else None,
            alignments=[a for p in pairs for a in p.alignments()] if details.alignments else None,
            confidences=[c for p in pairs for c in p.confidences()]
            if details.confidences
            else None,
        )


def _places(segment: Segment, text: str) -> list[range]:
    """Find each of the segment's protected ranges in its translation."""
    places = []
    for start, end, _ in segment.protected:
        if (at := text.find(str(segment.source)[start:end])) < 0:
            raise SentenceError(0, "its translation lacks a protected range")
        places.append(range(at, at + end - start))
        text = text[:at] + "\0" * (end - start) + text[at + end - start :]
    return places


def _offsets(paragraph: str, sentences: list[str]) -> list[int]:
    """Return the offset at which each sentence starts in its paragraph."""
    offsets, done = [], 0
    for sentence in sentences:
        offsets.append(paragraph.index(sentence, done))
        done = offsets[-1] + len(sentence)
    return offsets


def _check_lists(sources: Sequence[str], **others: Sequence[Any] | None) -> None:
    for name, given in {"sources": sources, **others}.items():
        if isinstance(given, str):
            raise LevtError(f"{name} is one string; give a list with an entry for each sentence.")
        if given is not None and len(given) != len(sources):
            raise LevtError(
                f"There are {len(sources)} sources but {len(given)} {name}; give one each."
            )


def survive_fork() -> None:
    """Use one torch thread after a fork, since the child would wait for its parent's threads."""
    torch = sys.modules.get("torch")
    if torch and os.getpid() != _FIRST_PROCESS and torch.get_num_threads() > 1:
        torch.set_num_threads(1)
