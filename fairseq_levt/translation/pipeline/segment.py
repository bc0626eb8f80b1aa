"""One segment on its way through the model."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.files.memory import Match
from fairseq_levt.text.casing import Case
from fairseq_levt.text.drafts import MaskedDraft
from fairseq_levt.text.encoder import EncodedText
from fairseq_levt.text.masking import MaskedSource
from fairseq_levt.text.phrases import Same
from fairseq_levt.text.spans import ProtectedRange


class Tokens(list[int]):
    """Takes the place of text where fairseq has only tokens."""


@dataclass(frozen=True)
class Segment:
    """A user's text with all that is known about it: a line, a paragraph or a catalogue entry."""

    source: str | Tokens
    draft: str | Tokens | None = None
    terms: Sequence[str | Tokens] | None = None
    prefix: Sequence[int] = ()
    protected: Sequence[ProtectedRange] = ()  # in order, and without overlap
    context: str | None = None  # chooses among a memory's translations of the same source


@dataclass(frozen=True)
class Term:
    """A glossary's term, whose place in the source is known."""

    forms: tuple[str, ...]  # the first is preferred
    anchor: Sequence[int]  # positions in the model's source
    same: Same | None = None  # tells its other cases and inflections
    inflects: bool = False  # the model may write those too, and not only a draft
    is_phrase: bool = False  # its source has several words
    # The model sees it in its source. Any other term looks to the model like a fault to mend.
    is_expected: bool = False


@dataclass(frozen=True, kw_only=True)
class PreparedSegment:
    """One sentence as tokens, with all that is needed to turn its output back into text."""

    source: list[int]  # as the model reads it, with any hints
    encoded: EncodedText  # the masked source, without hints
    masked: MaskedSource
    is_text: bool = True  # it did not come as fairseq's tokens
    case: Case = Case.ORDINARY  # what the output is to be written in
    draft: EncodedText | None = None
    masked_draft: MaskedDraft | None = None  # what `draft` was made from
    written_draft: str = ""  # the draft or the match as its writer had it
    user_terms: Sequence[EncodedText] = ()  # terms without a source word
    glossary_terms: Sequence[Term] = ()
    prefix: Sequence[int] = ()
    match: Match | None = None
    differences: Sequence[int] = ()  # between its source and the match's, from `with_differences`
    sees_differences: bool = False  # they are in the model's source too
    fixed_output: str | None = None  # the output, with stand-ins, where no model is needed
    is_exact: bool = False  # the fixed output is a memory's, and is returned as it is

    @property
    def source_length(self) -> int:
        return len(self.encoded.tokens)
