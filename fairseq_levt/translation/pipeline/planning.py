"""Prepares a segment for the model: masks it, looks up terms and matches, and tokenises it."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fairseq_levt.errors import SentenceError, check_range
from fairseq_levt.files.glossary import Found, Glossary
from fairseq_levt.files.memory import MATCH_THRESHOLD, Match, Memory
from fairseq_levt.text.casing import Case, in_ordinary_case
from fairseq_levt.text.drafts import MaskedDraft, mask_draft, mask_match, source_as_draft
from fairseq_levt.text.encoder import EncodedText, TextEncoder
from fairseq_levt.text.lines import MAX_LINE_BYTES, plain_spaced
from fairseq_levt.text.masking import MaskedSource
from fairseq_levt.text.phrases import Words
from fairseq_levt.text.placeables import swap_placeables
from fairseq_levt.text.source_factors import (
    Factor,
    TermAnnotation,
    own_positions,
    with_differences,
    with_terms,
)
from fairseq_levt.text.spans import Protection, gaps_between
from fairseq_levt.text.symbols import FACTOR_SHIFT, UNK
from fairseq_levt.text.words import is_word
from fairseq_levt.translation.pipeline.ownership import divide_source
from fairseq_levt.translation.pipeline.segment import PreparedSegment, Segment, Term, Tokens

_LONGEST_COPY = 10  # tokens
Phrases = list[tuple[Glossary, Found]]


@dataclass(frozen=True, kw_only=True)
class Planner:
    """Makes a `PreparedSegment` of a `Segment`, for one model and one user's resources."""

    source: TextEncoder
    target: TextEncoder
    max_source: int
    source_is_draft: bool = False
    learns_terms: bool = False
    learns_matches: bool = False
    trained: Protection = field(default_factory=Protection)  # what the model has masks for
    named: Protection = field(default_factory=Protection)  # what the user asked to protect
    protection: Protection = field(default_factory=Protection)  # both, and the default kinds
    hides_spans: bool = True  # otherwise the model sees every word of the source and the draft
    glossaries: Sequence[Glossary] = ()  # the first has the first claim on a word
    memory: Memory | None = None
    match_threshold: float = MATCH_THRESHOLD
    pretokenise: Callable[[str], str] = str  # for target text, where the model's is tokenised

    def __post_init__(self) -> None:
        check_range("--match-threshold", self.match_threshold, 0.01, 1)

    def __call__(self, segment: Segment) -> PreparedSegment:
        """Prepare a segment, or raise a `SentenceError` with row 0."""
        check_segment(segment)
        user_terms = [term for given in segment.terms or () if (term := self._term(given)).tokens]
        prepared, phrases = self._read(segment, user_terms)
        prepared = self._with_draft(prepared, segment, has_terms=bool(user_terms or phrases))
        if prepared.fixed_output is None and prepared.source_length > self.max_source:
            reason = f"it has {prepared.source_length} tokens; the limit is {self.max_source}"
            raise SentenceError(0, reason)
        return self._with_glossary_terms(prepared, phrases) if phrases else prepared

    def find_match(self, segment: Segment) -> Match | None:
        """Return the memory's best match for a segment, if it is close enough."""
        source = str(segment.source)
        if self.memory is None or not source.strip():
            return None
        exact = self.memory.exact(source, segment.context)
        return exact or self.memory.nearest(source, self.match_threshold)

    def _read(
        self, segment: Segment, user_terms: list[EncodedText]
    ) -> tuple[PreparedSegment, Phrases]:
        """Mask and tokenise a source. Also return its glossary phrases, in the masked text."""
        given = segment.source
        tokens = (
            None if isinstance(given, str) else EncodedText.of_tokens(given, self.source.vocabulary)
        )
        text = tokens.text if tokens else str(given)
        # A model that edits its source keeps what it cannot read by itself. Text that one of
        # fairseq's tokenisers splits is left as fairseq has it.
        carries = self.hides_spans and not (tokens or self.source_is_draft or self.source.encode)
        can_read = self.source.can_read if carries else None
        spans, phrases = divide_source(
            text,
            self.protection.spans(text, segment.protected),
            self.glossaries,
            [term.text for term in user_terms],
            can_read,
        )
        masked = MaskedSource(
            text,
            self.protection,
            self.trained,
            spans=spans,
            named=self.named,
            languages=(self.source.language, self.target.language),
            can_read=(self._can_copy if carries else bool) if self.hides_spans else None,
        )
        shown, case = masked.text, Case.ORDINARY
        if carries:
            shown, case = in_ordinary_case(shown, self.source.tokens, masked.places)
        encoded = (
            tokens
            if tokens and not spans
            else self._encode_source(masked.text, masked.without_gaps(shown))
        )
        prepared = PreparedSegment(
            source=list(encoded.tokens),
            encoded=encoded,
            masked=masked,
            is_text=tokens is None,
            case=case,
            user_terms=user_terms,
            prefix=segment.prefix,
            sees_differences=self.learns_matches,
        )
        return prepared, self._usable(prepared, phrases)

    def _can_copy(self, span: str) -> bool:
        """Tell if a model without masks may be shown a span. It would misspell a long one."""
        return self.source.can_read(span) and len(self.source.tokens(span)) <= _LONGEST_COPY

    def _encode_source(self, text: str, shown: str) -> EncodedText:
        """Encode a `text` as it is `shown`. As in `prepare`, no-break spaces become plain ones."""
        tokens = self.source.tokens(shown if self.source_is_draft else plain_spaced(shown))
        return EncodedText(text, tokens, self.source.vocabulary)

    def _usable(self, prepared: PreparedSegment, phrases: Phrases) -> Phrases:
        """Move phrases to the masked text, and drop those whose term the user also typed."""
        usable = []
        for glossary, found in phrases:
            forms = tuple(map(self.pretokenise, found.forms))
            span = prepared.masked.shown(found.span)
            is_typed = any(term.text in forms for term in prepared.user_terms)
            if not is_typed and prepared.encoded.tokens_at(span):
                usable.append((glossary, found._replace(span=span, forms=forms)))
        return usable

    def _with_draft(
        self, prepared: PreparedSegment, segment: Segment, *, has_terms: bool
    ) -> PreparedSegment:
        """Add the user's draft, or a match, or the source itself, or an output that is known."""
        masked, given = prepared.masked, segment.draft
        if isinstance(given, Tokens):
            tokens = EncodedText.of_tokens(given, self.target.vocabulary)
            if given and not (masked.spans or masked.named or self.target.typography):
                return dataclasses.replace(prepared, draft=tokens)
            given = tokens.text
        if given and given.strip():
            prepared = dataclasses.replace(prepared, written_draft=given)
            return self._with_text_draft(prepared, mask_draft(masked, given))
        if not segment.prefix:
            if match := self.find_match(dataclasses.replace(segment, source=masked.source)):
                return self._with_match(prepared, match, has_terms=has_terms)
            if not has_terms and (prepared.is_text or masked.spans) and _has_no_words(masked):
                return self._as_a_copy(prepared)
        if self.source_is_draft:
            return self._with_text_draft(prepared, source_as_draft(masked))
        return prepared

    def _as_a_copy(self, prepared: PreparedSegment) -> PreparedSegment:
        draft = source_as_draft(prepared.masked)
        if self.source_is_draft:
            return dataclasses.replace(prepared, masked_draft=draft, fixed_output=draft.text)
        if not prepared.masked.source.strip():
            return prepared
        draft = dataclasses.replace(draft, spellings={})  # Numbers take the target's format.
        return dataclasses.replace(prepared, masked_draft=draft, fixed_output=draft.text)

    def _with_text_draft(self, prepared: PreparedSegment, draft: MaskedDraft) -> PreparedSegment:
        """Tokenise a draft. The output is in capitals only if both it and the source are."""
        text = shown = self.pretokenise(draft.text)
        case = Case.ORDINARY
        if prepared.case is Case.CAPITALS:
            places = list(prepared.masked.find_stand_ins(text).values())
            recased, found = in_ordinary_case(text, self.target.tokens, places)
            shown, case = (recased, found) if found is Case.CAPITALS else (shown, case)
        encoded = EncodedText(text, self.target.tokens(shown), self.target.vocabulary)
        if not encoded.tokens:
            is_done = _has_no_words(prepared.masked) and not prepared.user_terms
            done = dataclasses.replace(prepared, masked_draft=draft, fixed_output=text)
            return done if is_done else prepared
        return dataclasses.replace(prepared, draft=encoded, masked_draft=draft, case=case)

    def _with_match(
        self, prepared: PreparedSegment, match: Match, *, has_terms: bool
    ) -> PreparedSegment:
        """Make a draft of a match, or the output itself if only its spans and names differ."""
        masked, source = prepared.masked, prepared.source
        prepared = dataclasses.replace(prepared, match=match, written_draft=match.target)
        has_markup = any(span.is_given for span in masked.spans)  # whose places must be known
        if match.is_for(masked.source) and not (prepared.user_terms or has_markup):
            return dataclasses.replace(prepared, fixed_output=match.target, is_exact=True)
        old, draft = mask_match(masked, match.source, match.target)
        old, translation = swap_placeables(old, draft.text, masked.text)
        prepared = self._with_text_draft(prepared, dataclasses.replace(draft, text=translation))
        prepared = dataclasses.replace(prepared, masked_draft=draft)
        if not has_terms and plain_spaced(old) == plain_spaced(masked.text):
            return dataclasses.replace(prepared, fixed_output=translation)
        if prepared.case is not Case.ORDINARY:
            old, _ = in_ordinary_case(old, self.source.tokens)
        old_tokens = self._encode_source(old, old).tokens
        if max(len(old_tokens), len(source)) > self.max_source:
            return prepared
        differences = with_differences(source, old_tokens, self.source.vocabulary)
        source = self._if_it_fits(differences, source) if self.learns_matches else source
        return dataclasses.replace(prepared, source=source, differences=differences)

    def _with_glossary_terms(self, prepared: PreparedSegment, phrases: Phrases) -> PreparedSegment:
        """Add the phrases' terms, and show them in the source to a model that has learned to."""
        source, factored = prepared.encoded, prepared.source
        if self.learns_terms:
            hints = [self._hint(source, found) for _, found in phrases]
            readable = [hint for hint in hints if UNK not in hint.term]
            factored = self._if_it_fits(with_terms(factored, readable), factored)
        terms = [self._glossary_term(source, factored, *phrase) for phrase in phrases]
        return dataclasses.replace(prepared, source=factored, glossary_terms=terms)

    def _term(self, given: str | Tokens) -> EncodedText:
        if isinstance(given, str):
            term = self.target.term(self.pretokenise(given.strip()))
        elif UNK in given:
            reason = "the dictionary cannot spell one of its terms; give terms as text"
            raise SentenceError(0, reason)
        else:
            term = EncodedText.of_tokens(given, self.target.vocabulary)
        return term

    def _hint(self, source: EncodedText, found: Found) -> TermAnnotation:
        role = Factor.LEMMA if found.is_inflected else Factor.TERM
        return TermAnnotation(
            source.tokens_at(found.span), self.target.term(found.forms[0]).tokens, role
        )

    def _glossary_term(
        self, source: EncodedText, factored: list[int], glossary: Glossary, found: Found
    ) -> Term:
        anchor = source_positions(source, factored, found.span)
        return Term(
            found.forms,
            anchor,
            glossary.same_term,
            inflects=found.is_inflected,
            is_expected=factored[anchor[0]] >> FACTOR_SHIFT == Factor.HAS_TERM,
            is_phrase=len(Words(source.text[found.span.start : found.span.stop])) > 1,
        )

    def _if_it_fits(self, factored: list[int], otherwise: list[int]) -> list[int]:
        return factored if len(factored) <= self.max_source else otherwise


def check_segment(segment: Segment) -> None:
    """Raise a `SentenceError` if a segment holds anything but text of an allowed size."""
    if isinstance(segment.terms, str):
        reason = f"its terms are the string {segment.terms[:40]!r}; give a list of them"
        raise SentenceError(0, reason)
    for text in (segment.source, segment.draft or "", *(segment.terms or ())):
        if isinstance(text, Tokens):
            continue
        if not isinstance(text, str):
            raise SentenceError(0, f"it holds a {type(text).__name__} where text belongs")
        try:
            size = len(text.encode())
        except UnicodeEncodeError:
            raise SentenceError(0, "it holds a lone surrogate; read the text as UTF-8") from None
        if size > MAX_LINE_BYTES:
            raise SentenceError(0, f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes")


def _has_no_words(masked: MaskedSource) -> bool:
    gaps = gaps_between(masked.spans, len(masked.source))
    return not any(is_word(masked.source[start:end]) for start, end in gaps)


def source_positions(source: EncodedText, factored: list[int], span: range) -> list[int]:
    """Return the positions of these characters in the model's source, with any term after them."""
    own = own_positions(factored)
    anchor = [own[at] for at in source.tokens_at(span)]
    following = range(anchor[-1] + 1, len(factored)) if anchor else ()
    terms = (Factor.TERM, Factor.LEMMA)
    return anchor + list(
        itertools.takewhile(lambda at: factored[at] >> FACTOR_SHIFT in terms, following)
    )
