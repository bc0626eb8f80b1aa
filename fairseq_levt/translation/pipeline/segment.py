"""One segment on its way through the model."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.files.memory import Match
from fairseq_levt.text.encoder import EncodedText
from fairseq_levt.text.masking import MaskedSource
from fairseq_levt.text.phrases import Same
from fairseq_levt.text.spans import ProtectedRange, Protection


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
    protection: Protection | None = None  # replaces the translator's patterns for this segment
    is_wrapped: bool = False  # a single line break is only a space in running prose
    context: str | None = None  # chooses among a memory's translations of the same source


class Side(enum.Enum):
    """Where a term goes, in relation to the translation of its source words."""

    INSTEAD = enum.auto()
    BEFORE = enum.auto()
    AFTER = enum.auto()


@dataclass(frozen=True)
class Term:
    """A term or a protected span whose place in the source is known."""

    forms: tuple[str, ...]  # the first is preferred
    anchor: Sequence[int]  # positions in the model's source
    same: Same | None = None  # tells its other cases and inflections
    inflects: bool = False  # the model may write those too, and not only a draft
    side: Side = Side.INSTEAD
    is_phrase: bool = False  # its source has several words
    # The model sees it in its source. Any other term looks to the model like a fault to mend.
    is_expected: bool = False


@dataclass(frozen=True, kw_only=True)
class PreparedSegment:
    source: list[int]  # as the model reads it, with any hints
    source_length: int  # without them
    masked: MaskedSource
    draft: EncodedText | None = None
    user_terms: Sequence[EncodedText] = ()  # terms without a source word
    glossary_terms: Sequence[Term] = ()
    spans: Sequence[Term] = ()  # one for each of the masked source's
    prefix: Sequence[int] = ()
    match: Match | None = None
    differences: Sequence[int] = ()  # between its source and the match's, from `with_differences`
    sees_differences: bool = False  # they are in the model's source too
    fixed_output: str | None = None  # the result, where no model is needed
