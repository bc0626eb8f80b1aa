"""The record of one sentence, which each stage of the pipeline reads and adds to."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.files.memory import Match
from fairseq_levt.text.casing import Case
from fairseq_levt.text.markup.drafts import MaskedDraft
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.phrases import Same
from fairseq_levt.text.source_factors import Factor, own_positions
from fairseq_levt.text.subwords.encoder import EncodedText, TextEncoder
from fairseq_levt.text.symbols import FACTOR_SHIFT
from fairseq_levt.translation.pipeline.segment import Segment


class Term(NamedTuple):
    """A glossary's term, whose place in the source is known."""

    span: range  # the characters of the masked source that it translates
    forms: tuple[str, ...]  # the first is preferred
    same: Same | None  # tells its other cases and inflections
    inflects: bool  # the model may write those too, and not only a draft
    is_phrase: bool  # its source has several words


class Outcome(NamedTuple):
    """A hypothesis and its text."""

    hypothesis: Hypothesis
    text: str
    places: Mapping[int, range] = {}  # of the protected spans in the finished text, by index


class SourceChange(NamedTuple):
    """The source of a fuzzy match and the new one, each prepared to be translated by itself."""

    before: "Sentence"
    after: "Sentence"
    differences: Sequence[int]  # from `with_differences`, with the stand-ins of the new source
    new_spans: Collection[int]  # the indices of the spans that the old source lacks


@dataclass
class Sentence:
    """One sentence on its way through the pipeline. No stage touches it once it has an `error`."""

    segment: Segment
    target_encoder: TextEncoder
    error: str | None = None  # why it is refused

    # The source
    masked: MaskedSource = field(init=False)
    encoded: EncodedText = field(init=False)  # the masked source
    source: list[int] = field(init=False)  # as the model reads it, with any factors
    case: Case = Case.ORDINARY  # what the output is to be written in
    user_terms: Sequence[EncodedText] = ()  # terms without a source word
    glossary_terms: Sequence[Term] = ()

    # The draft, which is the user's, a memory's match, or the source itself
    written_draft: str = ""  # as the user or the memory has it
    masked_draft: MaskedDraft | None = None
    draft: EncodedText | None = None
    match: Match | None = None
    change: SourceChange | None = None  # if the match is for another source
    sees_differences: bool = False  # the model has learned to read that change in its source
    repaired_match: EncodedText | None = None  # what the model edits in place of the `draft`
    replaced_draft: str = ""  # a draft that was dropped, since it does not translate the source

    # The output
    fixed_output: str | None = None  # with stand-ins, where no model is needed
    fixed_places: Mapping[int, range] = field(default_factory=dict)  # of an exact one's markup
    is_exact: bool = False  # the fixed output is a memory's, and is returned as it is
    outcomes: Sequence[Outcome] = ()  # best first

    def keep(self, text: str) -> None:
        """Make a text, with stand-ins, the only outcome, so that the model does not edit it."""
        hypothesis = Hypothesis(self.target_encoder.tokens(text), [], steps=0, passes=0)
        self.outcomes = [Outcome(hypothesis, text, self.fixed_places)]

    def replace_draft(self) -> None:
        """Drop the draft, so that the sentence is translated afresh."""
        self.replaced_draft = self.written_draft or self.masked.source
        self.written_draft, self.outcomes = "", ()
        self.masked_draft = self.draft = self.repaired_match = None

    def source_positions(self, span: range) -> list[int]:
        """Return the positions of these characters in `source`, with any term that follows them."""
        own = own_positions(self.source)
        positions = [own[at] for at in self.encoded.tokens_at(span)]
        following = range(positions[-1] + 1, len(self.source)) if positions else ()
        terms = (Factor.TERM, Factor.LEMMA)
        return positions + list(
            itertools.takewhile(lambda at: self.source[at] >> FACTOR_SHIFT in terms, following)
        )

    def expects(self, term: Term) -> bool:
        """Tell if the model sees a term in its source. Any other looks to it like a fault."""
        first = self.source_positions(term.span)[0]
        return self.source[first] >> FACTOR_SHIFT == Factor.HAS_TERM
