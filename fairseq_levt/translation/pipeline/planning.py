"""From a user's segment to a job: all that is looked up before the model runs."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fairseq_levt.errors import SentenceError, check_range
from fairseq_levt.files.glossary import Found, Glossary
from fairseq_levt.files.memory import MATCH_THRESHOLD, Match, Memory
from fairseq_levt.text.encoder import EncodedText, TextEncoder
from fairseq_levt.text.lines import MAX_LINE_BYTES, plain_spaced
from fairseq_levt.text.masking import MaskedSource, split
from fairseq_levt.text.phrases import Words, overlap
from fairseq_levt.text.placeables import swap_placeables
from fairseq_levt.text.restoring import restore
from fairseq_levt.text.source_factors import (
    Factor,
    TermAnnotation,
    own_positions,
    with_differences,
    with_terms,
)
from fairseq_levt.text.spans import Protection
from fairseq_levt.text.symbols import FACTOR_SHIFT, UNK
from fairseq_levt.text.words import is_word
from fairseq_levt.translation.pipeline.segment import PreparedSegment, Segment, Side, Term, Tokens


@dataclass(frozen=True, kw_only=True)
class Planner:
    source: TextEncoder
    target: TextEncoder
    max_source: int
    source_is_draft: bool = False
    learns_terms: bool = False
    learns_matches: bool = False
    trained: Protection = field(default_factory=Protection)  # what the model has masks for
    protection: Protection = field(default_factory=Protection)  # that, and what the user adds
    glossaries: Sequence[Glossary] = ()  # the first has the first claim on a word
    memory: Memory | None = None
    match_threshold: float = MATCH_THRESHOLD
    pretokenise: Callable[[str], str] = str  # for target text, where the model's is tokenised

    def __post_init__(self) -> None:
        check_range("--match-threshold", self.match_threshold, 0.01, 1)

    def __call__(self, segment: Segment) -> PreparedSegment:
        """A `SentenceError` has row 0."""
        check_segment(segment)
        masked, source = self._source(segment)
        if len(source.tokens) > self.max_source:
            reason = f"it has {len(source.tokens)} tokens; the limit is {self.max_source}"
            raise SentenceError(0, reason)
        user_terms = [term for given in segment.terms or () if (term := self._term(given)).tokens]
        draft, factored = self._draft(masked, segment), list(source.tokens)
        found = self._look_up(masked, source, user_terms)
        match = None if draft or segment.prefix else self.find_match(masked.source)
        fixed_output, differences = None, list[int]()
        if match:
            old, translation = masked.mask_match(match.source, match.target)
            old, translation = swap_placeables(old, translation, masked.text)
            draft, old_tokens = self.target(self.pretokenise(translation)), self._spell(old).tokens
            if match == self._exact(masked.source) and not user_terms:
                fixed_output = match.target
            elif (
                old_tokens == source.tokens and UNK not in old_tokens and not (user_terms or found)
            ):
                fixed_output = restore(masked, translation)
            elif len(old_tokens) <= self.max_source:
                differences = with_differences(factored, old_tokens, source.vocabulary)
                factored = (
                    self._if_it_fits(differences, factored) if self.learns_matches else factored
                )
        elif not (draft or user_terms or segment.prefix) and _is_all_markup(masked):
            fixed_output = masked.source.strip()
        elif not draft and self.source_is_draft:
            draft = self._draft(masked, Segment("", segment.source))
        if self.learns_terms and found:
            glosses = [self._gloss(source, each) for _, each in found]
            encoded = [gloss for gloss in glosses if UNK not in gloss.term]
            factored = self._if_it_fits(with_terms(factored, encoded), factored)
        return PreparedSegment(
            source=factored,
            source_length=len(source.tokens),
            masked=masked,
            draft=draft if draft and draft.tokens else None,
            user_terms=user_terms,
            glossary_terms=[self._glossary_term(source, factored, *each) for each in found],
            spans=_span_terms(masked, source, factored),
            prefix=segment.prefix,
            match=match,
            differences=differences,
            sees_differences=self.learns_matches,
            fixed_output=fixed_output,
        )

    def find_match(self, source: str) -> Match | None:
        if self.memory is None or not source.strip():
            return None
        return self._exact(source) or self.memory.nearest(source, self.match_threshold)

    def _exact(self, source: str) -> Match | None:
        return self.memory.exact(source) if self.memory else None

    def _source(self, segment: Segment) -> tuple[MaskedSource, EncodedText]:
        if isinstance(given := segment.source, str):
            protection = self.protection if segment.protection is None else segment.protection
            masked = MaskedSource(given, protection, self.trained, segment.protected)
            return masked, self._spell(masked.text)
        encoded = EncodedText.of_tokens(given, self.source.vocabulary)
        masked = MaskedSource(encoded.text, self.protection, self.trained)
        return masked, self._spell(masked.text) if masked.spans else encoded

    def _spell(self, source: str) -> EncodedText:
        """As `prepare` does, it reads a source's no-break spaces as plain ones."""
        tokens = self.source(source if self.source_is_draft else plain_spaced(source)).tokens
        return EncodedText(source, tokens, self.source.vocabulary)

    def _draft(self, masked: MaskedSource, segment: Segment) -> EncodedText | None:
        if isinstance(segment.draft, Tokens):
            encoded = EncodedText.of_tokens(segment.draft, self.target.vocabulary)
            draft = self.target(masked.mask_draft(encoded.text)) if self.protection else encoded
        elif segment.draft:
            draft = self.target(self.pretokenise(masked.mask_draft(segment.draft)))
        else:
            return None
        return draft if draft.tokens else None

    def _term(self, given: str | Tokens) -> EncodedText:
        if isinstance(given, str):
            term = self.target.term(self.pretokenise(given.strip()))
        elif UNK in given:
            reason = "the dictionary cannot spell one of its terms; give terms as text"
            raise SentenceError(0, reason)
        else:
            term = EncodedText.of_tokens(given, self.target.vocabulary)
        return term

    def _look_up(
        self, masked: MaskedSource, source: EncodedText, user_terms: Sequence[EncodedText]
    ) -> list[tuple[Glossary, Found]]:
        claimed, entries = list(masked.places), []
        for glossary in self.glossaries:
            for found in glossary.find(source.text):
                if not any(overlap(found.span, span) for span in claimed):
                    claimed.append(found.span)
                    found = found._replace(forms=tuple(map(self.pretokenise, found.forms)))
                    if not any(term.text in found.forms for term in user_terms):
                        entries.append((glossary, found))
        encoded = [entry for entry in entries if source.tokens_at(entry[1].span)]
        return sorted(encoded, key=lambda entry: entry[1].span.start)

    def _gloss(self, source: EncodedText, found: Found) -> TermAnnotation:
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


def _is_all_markup(masked: MaskedSource) -> bool:
    parts = split(masked.source, masked.spans)
    return bool(masked.spans) and not any(isinstance(p, str) and is_word(p) for p in parts)


def source_positions(source: EncodedText, factored: list[int], span: range) -> list[int]:
    """Return the positions of these characters in the model's source, with any term after them."""
    own = own_positions(factored)
    anchor = [own[at] for at in source.tokens_at(span)]
    following = range(anchor[-1] + 1, len(factored)) if anchor else ()
    terms = (Factor.TERM, Factor.LEMMA)
    return anchor + list(
        itertools.takewhile(lambda at: factored[at] >> FACTOR_SHIFT in terms, following)
    )


def _span_terms(masked: MaskedSource, source: EncodedText, factored: list[int]) -> list[Term]:
    """A tag goes by the word that it encloses, and any other span by itself."""
    if not masked.spans:
        return []
    words = Words(source.text)
    spans = [span for span, word in zip(words.spans, words.words, strict=True) if is_word(word)]
    terms = []
    for span, stand_in, place in zip(masked.spans, masked.stand_ins, masked.places, strict=True):
        side, beside = Side.INSTEAD, [place]
        if span.subtype == "opening":
            side, beside = Side.BEFORE, [word for word in spans if word.stop > place.stop][:1]
        elif span.subtype == "closing":
            side, beside = Side.AFTER, [word for word in spans if word.start < place.start][-1:]
        anchor = source_positions(source, factored, beside[0]) if beside else []
        is_mask = stand_in != span.text
        terms.append(
            Term((stand_in,), anchor, side=side, is_phrase=not is_mask, is_expected=is_mask)
        )
    return terms
