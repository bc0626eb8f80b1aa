"""The `Translator`, which the Python API and the commands share: text in, text out."""

import dataclasses
import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fairseq_levt.decoding.options import Settings
from fairseq_levt.errors import LevtError, SentenceError, check_range
from fairseq_levt.files.glossary import Entries, Glossary
from fairseq_levt.ops.runtime.engine import WrongWeights
from fairseq_levt.ops.threads import default_threads
from fairseq_levt.text.caching import cached
from fairseq_levt.translation.estimation import BAD_THRESHOLD, Estimate, estimate_quality
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.pipeline.paragraphs import (
    Paragraph,
    split_paragraph,
    translate_paragraphs,
)
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.proofreading import Proofreader, Suggestion
from fairseq_levt.translation.results import NO_DETAILS, Details, Translation, assemble

logger = logging.getLogger(__name__)

_FIRST_PROCESS = os.getpid()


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
        if options.unordered_terms is None and "unordered_terms" in options.supported:
            options = dataclasses.replace(options, unordered_terms=True)
        self.options = options
        self.resources = resources or Resources()
        self.preprocessor = self.resources.added_to(model.preprocessor())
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
        self.can_overlap = self.decoder.backend.frees_python and (threads or default_threads()) > 1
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
        segments = _segments(sources, drafts=drafts, terms=terms)
        own, translations = self.glossary(glossary) if glossary else None, []
        details = Details(nbest, alignments, confidences)
        for result in self.translate_segments(segments, own, details):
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
        segments = _segments(sources, drafts=drafts)
        check_range("bad_threshold", bad_threshold, 0, 1)
        if drafts is None and not self.model.source_is_draft:
            raise LevtError("This model judges translations; give one for each source, as drafts.")
        return estimate_quality(segments, self.preprocessor, self.decoder, bad_threshold)

    def check(self, texts: Sequence[str], *, ignore: Iterable[str] = ()) -> list[list[Suggestion]]:
        """Proofread each text, with a model that edits its source, and return its suggestions.

        Args:
            texts: plain text of any length.
            ignore: words and phrases that no suggestion may change, in any case or inflection.
        """
        segments = _segments(texts)
        if isinstance(ignore, str):
            raise LevtError("ignore is one string; give a list of words.")
        for row, text in enumerate(texts):
            if not isinstance(text, str):
                raise SentenceError(row, f"it holds a {type(text).__name__} where text belongs")
        findings = self.proofreader(ignore)(segments)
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
        other.resources, other.preprocessor = self.resources, self.preprocessor
        return other

    def glossary(self, entries: Entries) -> Glossary:
        """Make a glossary for one call, which matches as strictly as the translator's own."""
        return Glossary(entries, self.model.languages, strict=self.resources.strict_glossary)

    def proofreader(self, ignore: Iterable[str] = ()) -> Proofreader:
        if not self.model.source_is_draft:
            raise LevtError(
                "This model translates, and cannot proofread; give one that was trained to edit "
                "its source, as examples/grammar does."
            )
        return Proofreader(self.preprocessor, self.with_history.decoder, ignore)

    def translate_segments(
        self,
        segments: Sequence[Segment],
        glossary: Glossary | None = None,
        details: Details = NO_DETAILS,
    ) -> list[Translation | SentenceError]:
        """Return each segment's translation, or the reason why it is refused."""
        details.check(self.decoder)
        # Candidates often end as the same text, so a list of several needs all of them.
        nbest = 1 if details.nbest in (None, 1) else None
        results, longest = list[Translation | SentenceError](), self.model.longest_source
        for row, paragraph in enumerate(self.paragraphs(segments, glossary, nbest)):
            try:
                results.append(assemble(paragraph, details, self.decoder, longest))
            except SentenceError as error:
                results.append(SentenceError(row, error.reason))
        return results

    def paragraphs(
        self, segments: Sequence[Segment], glossary: Glossary | None = None, nbest: int | None = 1
    ) -> list[Paragraph]:
        """Translate segments, and return the records of their sentences."""
        preprocessor, decoder = self.preprocessor, self.decoder
        if glossary:
            preprocessor = dataclasses.replace(
                preprocessor, glossaries=[glossary, *preprocessor.glossaries]
            )
        if self.splits_sentences:
            paragraphs = [split_paragraph(segment, preprocessor, decoder) for segment in segments]
        else:
            paragraphs = [Paragraph([segment]) for segment in segments]
        translate_paragraphs(paragraphs, preprocessor, decoder, nbest)
        return paragraphs

    def idle_warnings(self) -> list[str]:
        """Return warnings about the settings and glossaries that have had no effect."""
        glossaries = (glossary.idle_warning() for glossary in self.preprocessor.glossaries)
        return [*self._idle_settings, *filter(None, glossaries)]


def _segments(sources: Sequence[str], **others: Sequence[Any] | None) -> list[Segment]:
    """Begin a public call: check its sources, drafts and terms, and make segments of them."""
    survive_fork()
    for name, given in {"sources": sources, **others}.items():
        if isinstance(given, str):
            raise LevtError(f"{name} is one string; give a list with an entry for each sentence.")
        if given is not None and len(given) != len(sources):
            raise LevtError(
                f"There are {len(sources)} sources but {len(given)} {name}; give one each."
            )
    columns = ([None] * len(sources) if given is None else given for given in others.values())
    return list(map(Segment, sources, *columns))


def survive_fork() -> None:
    """Use one torch thread after a fork, since the child would wait for its parent's threads."""
    torch = sys.modules.get("torch")
    if torch and os.getpid() != _FIRST_PROCESS and torch.get_num_threads() > 1:
        torch.set_num_threads(1)
