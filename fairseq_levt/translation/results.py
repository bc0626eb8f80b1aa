"""What a user gets for a segment, and how it is assembled from the segment's sentences."""

import dataclasses
from dataclasses import dataclass

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.notices import may_be_cut
from fairseq_levt.errors import LevtError
from fairseq_levt.files.memory import Match
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.nbest import best_combinations
from fairseq_levt.translation.pipeline.paragraphs import Paragraph
from fairseq_levt.translation.pipeline.sentence import Outcome, Sentence
from fairseq_levt.translation.word_details import Alignment, Confidence, SentencePair


@dataclass(frozen=True)
class Translation:
    """The result for one segment. The four lists are None unless they were asked for."""

    text: str
    score: float  # the mean log-probability of its tokens, in base e
    steps: int  # iterations that changed the sentence
    cut: bool = False  # words may be missing: it met the length limit, or its source is too long
    match: Match | None = None  # the translation memory's match that was its draft
    nbest: "list[Translation] | None" = None  # different translations, starting with this one
    alignments: list[Alignment] | None = None
    confidences: list[Confidence] | None = None
    protected: list[range] | None = None  # where each of `Segment.protected` is in the text
    replaced: bool = False  # a sentence's draft did not translate it, and was not used


@dataclass(frozen=True)
class Details:
    """What a caller wants beside the best text. `Translator.translate` explains the fields."""

    nbest: int | None = None
    alignments: bool = False
    confidences: bool = False

    def check(self, decoder: Decoder) -> None:
        """Refuse details that this model, or its settings, cannot give."""
        if (nbest := self.nbest) is not None:
            if isinstance(nbest, bool) or not isinstance(nbest, int) or nbest < 1:
                raise LevtError(f"--nbest is {nbest!r}; give a whole number of 1 or more.")
            if nbest > decoder.options.beam_size:
                raise LevtError(f"--nbest {nbest} needs a search; add --beam {nbest} or more.")
        if (self.alignments or self.confidences) and not decoder.backend.has_attention:
            flag = "--alignments" if self.alignments else "--confidences"
            family = decoder.options.family
            raise LevtError(f"{flag} does not apply to {family}; use a levt_* model.")


NO_DETAILS = Details()


def assemble(
    paragraph: Paragraph, details: Details, decoder: Decoder, longest_source: int | None
) -> Translation:
    """Make a segment's translation, and its n-best list, of the outcomes of its sentences.

    Raises:
        SentenceError: if one of the sentences is refused.
    """
    stages.raise_first_error(paragraph.sentences)
    sentences, translations = paragraph.sentences, []
    candidates = [sentence.outcomes for sentence in sentences]
    for score, outcomes in best_combinations(candidates, details.nbest or 1):
        text, offsets = paragraph.join([outcome.text for outcome in outcomes])
        parts = list(zip(sentences, outcomes, paragraph.starts, offsets, strict=True))
        wants_words = details.alignments or details.confidences
        pairs = [SentencePair(decoder, *part) for part in parts] if wants_words else []
        protected = [
            range(offset + outcome.places[number].start, offset + outcome.places[number].stop)
            for sentence, outcome, _, offset in parts
            for number, span in enumerate(sentence.masked.spans)
            if span.is_given
        ]
        alignments = [a for p in pairs for a in p.alignments()] if details.alignments else None
        confidences = [c for p in pairs for c in p.confidences()] if details.confidences else None
        translation = Translation(
            text=text,
            score=score,
            steps=max(outcome.hypothesis.steps for outcome in outcomes),
            cut=any(_may_be_cut(*part[:2], longest_source) for part in parts),
            match=paragraph.match or (sentences[0].match if len(sentences) == 1 else None),
            alignments=alignments,
            confidences=confidences,
            protected=protected or None,
            replaced=any(sentence.replaced_draft for sentence in sentences),
        )
        translations.append(translation)
    best = translations[0]
    return best if details.nbest is None else dataclasses.replace(best, nbest=translations)


def _may_be_cut(sentence: Sentence, outcome: Outcome, longest_source: int | None) -> bool:
    """Return whether words may be missing from a sentence's translation."""
    if sentence.fixed_output is not None:
        return False
    is_lost = bool(sentence.source) and not outcome.text.strip()
    return is_lost or may_be_cut(outcome.hypothesis, len(sentence.encoded.tokens), longest_source)
