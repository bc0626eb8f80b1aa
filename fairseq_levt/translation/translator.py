"""The `Translator`, which the Python API and the commands share: text in, text out."""

import dataclasses
import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairseq_levt.decoding.backend import EditProbabilities
from fairseq_levt.decoding.cut import may_be_cut
from fairseq_levt.decoding.options import Settings
from fairseq_levt.errors import LevtError, SentenceError, check_range
from fairseq_levt.files.glossary import Entries, Glossary
from fairseq_levt.files.memory import Match
from fairseq_levt.ops.runtime.engine import WrongWeights
from fairseq_levt.ops.threads import default_threads
from fairseq_levt.text.caching import cached
from fairseq_levt.text.spans import Protection
from fairseq_levt.translation.estimation import BAD_THRESHOLD, Estimate, tag_words
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.pipeline.nbest import best_combinations
from fairseq_levt.translation.pipeline.paragraphs import Paragraph, split_paragraph
from fairseq_levt.translation.pipeline.planning import Planner
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.running import Outcome, Runner
from fairseq_levt.translation.pipeline.segment import PreparedSegment, Segment
from fairseq_levt.translation.pipeline.term_owners import choose_sentences
from fairseq_levt.translation.proofreading import Proofreader, Suggestion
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


class Decoded(NamedTuple):
    """One sentence with its finished outcomes, best first."""

    prepared: PreparedSegment
    outcomes: list[Outcome]


class Translator:
    """Translates and edits text with one model. `fairseq_levt.load` makes one."""

    def __init__(
        self,
        model: LoadedModel,
        settings: Settings,
        resources: Resources | None = None,
        *,
        splits_sentences: bool = True,
        threads: int | None = None,
    ) -> None:
        self.model, self.splits_sentences = model, splits_sentences
        self._settings, self._threads = settings, threads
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
        # With several threads, one batch can be tokenised or rendered while another is decoded.
        self.can_overlap = self.decoder.backend.is_native and (threads or default_threads()) > 1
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
            sources: sentences or paragraphs, as plain text.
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
        # A memory would fill an empty draft, and a hidden span would get no tag.
        protection = self.planner.trained | self.planner.named
        planner = dataclasses.replace(
            self.planner, memory=None, protection=protection, named=Protection(), hides_spans=False
        )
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

    def check(self, texts: Sequence[str], *, ignore: Iterable[str] = ()) -> list[list[Suggestion]]:
        """Proofread each text, with a model that edits its source, and return its suggestions.

        Args:
            texts: plain text of any length.
            ignore: words and phrases that no suggestion may change, in any case or inflection.
        """
        _check_lists(texts)
        if isinstance(ignore, str):
            raise LevtError("ignore is one string; give a list of words.")
        for row, text in enumerate(texts):
            if not isinstance(text, str):
                raise SentenceError(row, f"it holds a {type(text).__name__} where text belongs")
        survive_fork()
        findings = Proofreader(self, ignore)(list(map(Segment, texts)))
        for row, own in enumerate(findings):
            for _, reason in own.unchecked:
                raise SentenceError(row, reason)
        return [own.suggestions for own in findings]

    @cached
    def with_history(self) -> "Translator":
        """The same translator, but one that records its edits. The two share their weights."""
        if self.options.history:
            return self
        settings = {**self._settings, "history": True}
        other = Translator(
            self.model, settings, splits_sentences=self.splits_sentences, threads=self._threads
        )
        other.resources, other.planner = self.resources, self.planner
        return other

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
        paragraphs = self.paragraphs(segments, planner)
        # Candidates often end as the same text, so a list of several needs all of them.
        decoded = self.decode(paragraphs, planner, 1 if details.nbest in (None, 1) else None)
        translations: list[Translation | SentenceError] = []
        for row, (paragraph, sentences) in enumerate(zip(paragraphs, decoded, strict=True)):
            try:
                if isinstance(sentences, SentenceError):
                    raise sentences
                assert isinstance(paragraph, Paragraph)
                translations.append(self._assemble(paragraph, sentences, details))
            except SentenceError as error:
                translations.append(SentenceError(row, error.reason))
        return translations

    def paragraphs(
        self, segments: Sequence[Segment], planner: Planner
    ) -> list[Paragraph | SentenceError]:
        """Split each segment into sentences, and give each of its terms to one of them."""
        paragraphs: list[Paragraph | SentenceError] = []
        for segment in segments:
            try:
                splits = self.splits_sentences
                paragraph = split_paragraph(segment, planner) if splits else Paragraph([segment])
                paragraphs.append(self._with_terms(paragraph, planner))
            except SentenceError as error:
                paragraphs.append(error)
        return paragraphs

    def decode(
        self, paragraphs: Sequence[Paragraph | SentenceError], planner: Planner, nbest: int | None
    ) -> list[list[Decoded] | SentenceError]:
        """Decode the sentences of all paragraphs together. One refusal refuses its paragraph."""
        planned: list[list[PreparedSegment] | SentenceError] = []
        for paragraph in paragraphs:
            try:
                if isinstance(paragraph, SentenceError):
                    raise paragraph
                planned.append(list(map(planner, paragraph.sentences)))
            except SentenceError as error:
                planned.append(error)
        every = [prepared for own in planned if isinstance(own, list) for prepared in own]
        results = iter(self.run(every, nbest))
        decoded: list[list[Decoded] | SentenceError] = []
        for own in planned:
            if isinstance(own, SentenceError):
                decoded.append(own)
                continue
            found = [next(results) for _ in own]
            refusal = next((each for each in found if isinstance(each, SentenceError)), None)
            outcomes = (each for each in found if isinstance(each, list))
            decoded.append(refusal or list(map(Decoded, own, outcomes)))
        return decoded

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

    def _with_terms(self, paragraph: Paragraph, planner: Planner) -> Paragraph:
        """Translate a paragraph without its terms, to see which sentence each belongs to."""
        if len(paragraph.sentences) == 1 or not paragraph.terms:
            return (
                paragraph.with_terms([0] * len(paragraph.terms)) if paragraph.terms else paragraph
            )
        (decoded,) = self.decode([paragraph], planner, 1)
        if isinstance(decoded, SentenceError):
            raise decoded
        terms = [planner.target.term(term.strip()) for term in paragraph.terms]
        sentences = [each.prepared for each in decoded]
        best = [each.outcomes[0] for each in decoded]
        return paragraph.with_terms(choose_sentences(self.decoder, terms, sentences, best))

    def _assemble(
        self, paragraph: Paragraph, decoded: list[Decoded], details: Details
    ) -> Translation:
        """Make a segment's translation, and its n-best list, of the outcomes of its sentences."""
        sentences = [each.prepared for each in decoded]
        combinations = best_combinations([each.outcomes for each in decoded], details.nbest or 1)
        translations = [
            self._join(paragraph, sentences, chosen, score, details)
            for score, chosen in combinations
        ]
        if details.nbest is None:
            return translations[0]
        return dataclasses.replace(translations[0], nbest=translations)

    def _join(
        self,
        paragraph: Paragraph,
        sentences: list[PreparedSegment],
        outcomes: list[Outcome],
        score: float,
        details: Details,
    ) -> Translation:
        """Join one outcome for each sentence of a segment."""
        text, offsets = paragraph.join([each.text for each in outcomes])
        parts = list(
            zip(sentences, outcomes, zip(paragraph.starts, offsets, strict=True), strict=True)
        )
        pairs = []
        if details.alignments or details.confidences:
            pairs = [SentencePair(self.decoder, self.planner, *each) for each in parts]
        protected = [
            range(offset + outcome.places[number].start, offset + outcome.places[number].stop)
            for prepared, outcome, (_, offset) in parts
            for number, span in enumerate(prepared.masked.spans)
            if span.is_given
        ]
        return Translation(
            text=text,
            score=score,
            steps=max(each.hypothesis.steps for each in outcomes),
            cut=any(map(self.may_be_cut, sentences, outcomes)),
            protected=protected or None,
            match=sentences[0].match if len(sentences) == 1 else None,
            alignments=[a for p in pairs for a in p.alignments()] if details.alignments else None,
            confidences=[c for p in pairs for c in p.confidences()]
            if details.confidences
            else None,
        )

    def may_be_cut(self, prepared: PreparedSegment, outcome: Outcome) -> bool:
        """Return whether words may be missing from a sentence's translation."""
        if prepared.fixed_output is not None:
            return False
        is_lost = bool(prepared.source) and not outcome.text.strip()
        length, longest = prepared.source_length, self.model.longest_source
        return is_lost or may_be_cut(outcome.hypothesis, length, longest)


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
