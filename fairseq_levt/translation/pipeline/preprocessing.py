"""Prepares a sentence for the model: masks it, looks up its terms, and tokenises it."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fairseq_levt.decoding.options import MAX_TERMS
from fairseq_levt.files.glossary import Glossary
from fairseq_levt.files.memory import MATCH_THRESHOLD, Match, Memory
from fairseq_levt.text.casing import Case, in_ordinary_case
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.markup.drafts import MaskedDraft, mask_draft, source_as_draft
from fairseq_levt.text.markup.masking import MaskedSource, without_gaps
from fairseq_levt.text.markup.spans import Protection, gaps_between
from fairseq_levt.text.phrases import Words, capitalised
from fairseq_levt.text.source_factors import Factor, TermAnnotation, with_terms
from fairseq_levt.text.subwords.encoder import EncodedText, TextEncoder
from fairseq_levt.text.symbols import UNK
from fairseq_levt.text.words import is_word
from fairseq_levt.translation.pipeline.ownership import SourceOwners, divide_source
from fairseq_levt.translation.pipeline.segment import Tokens
from fairseq_levt.translation.pipeline.sentence import Sentence, Term

_LONGEST_COPY = 10  # tokens


@dataclass(frozen=True, kw_only=True)
class Preprocessor:
    """Turns a sentence's text into the model's input, for one model and one user's resources."""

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

    def read(self, sentence: Sentence) -> None:
        """Mask and tokenise what the user gave: the terms, the source and the draft."""
        terms = sentence.segment.terms or ()
        if any(isinstance(term, Tokens) and UNK in term for term in terms):
            sentence.error = "the dictionary cannot spell one of its terms; give terms as text"
            return
        sentence.user_terms = [term for term in map(self._term, terms) if term.tokens]
        self._read_source(sentence)
        self._read_draft(sentence)

    def complete(self, sentence: Sentence) -> None:
        """Finish the model's input, once any match is known, and check it against the limits."""
        if not (sentence.draft or sentence.written_draft):
            self._use_source_as_draft(sentence)
        if self.learns_terms and sentence.glossary_terms:
            self._annotate_terms(sentence)
        if sentence.fixed_output is not None:
            sentence.keep(sentence.fixed_output)
        elif (length := len(sentence.encoded.tokens)) > self.max_source:
            sentence.error = f"it has {length} tokens; the limit is {self.max_source}"
        elif (count := len(sentence.user_terms) + len(sentence.glossary_terms)) > MAX_TERMS:
            sentence.error = f"it has {count} terms; the limit is {MAX_TERMS}"

    def find_match(self, source: str, context: str | None) -> Match | None:
        """Return the memory's best match for a source, if it is close enough."""
        if self.memory is None or not source.strip():
            return None
        exact = self.memory.exact(source, context)
        return exact or self.memory.nearest(source, self.match_threshold)

    def source_tokens(self, text: str) -> list[int]:
        """Tokenise a source. As in prepared data, no-break spaces become plain ones."""
        return self.source.tokens(text if self.source_is_draft else plain_spaced(text))

    def use_draft(self, sentence: Sentence, draft: MaskedDraft) -> None:
        """Tokenise a draft. The output is in capitals only if both it and the source are."""
        text = shown = self.pretokenise(draft.text)
        case = Case.ORDINARY
        if sentence.case is Case.CAPITALS:
            places = list(sentence.masked.find_stand_ins(text).values())
            recased, found = in_ordinary_case(text, self.target.tokens, places)
            shown, case = (recased, found) if found is Case.CAPITALS else (shown, case)
        if tokens := self.target.tokens(without_gaps(shown, draft.hidden.values())):
            sentence.draft = EncodedText(text, tokens, self.target.vocabulary)
            sentence.masked_draft, sentence.case = draft, case
        elif _has_no_words(sentence.masked) and not sentence.user_terms:
            sentence.masked_draft, sentence.fixed_output = draft, text

    def _term(self, given: str | Tokens) -> EncodedText:
        if isinstance(given, str):
            return self.target.term(self.pretokenise(given.strip()))
        return EncodedText.of_tokens(given, self.target.vocabulary)

    def _read_source(self, sentence: Sentence) -> None:
        given, vocabulary = sentence.segment.source, self.source.vocabulary
        tokens = None if isinstance(given, str) else EncodedText.of_tokens(given, vocabulary)
        text = tokens.text if tokens else str(given)
        # A model that edits its source keeps what it cannot read by itself. Text that one of
        # fairseq's tokenisers splits is left as fairseq has it.
        carries = self.hides_spans and not (tokens or self.source_is_draft or self.source.encode)
        owners = divide_source(
            text,
            self.protection.spans(text, sentence.segment.protected),
            self.glossaries,
            [term.text for term in sentence.user_terms],
            self.source.can_read if carries else None,
        )
        masked = sentence.masked = MaskedSource(
            text,
            self.protection,
            self.trained,
            spans=owners.spans,
            named=self.named,
            languages=(self.source.language, self.target.language),
            can_read=(self._can_copy if carries else bool) if self.hides_spans else None,
        )
        shown = masked.text
        if carries:
            shown, sentence.case = in_ordinary_case(shown, self.source.tokens, masked.places)
        if owners.spans or not tokens:
            shown = without_gaps(shown, masked.places)
            tokens = EncodedText(masked.text, self.source_tokens(shown), vocabulary)
        sentence.encoded, sentence.source = tokens, list(tokens.tokens)
        sentence.glossary_terms = self._glossary_terms(sentence, owners)

    def _can_copy(self, span: str) -> bool:
        """Tell if a model without masks may be shown a span. It would misspell a long one."""
        return self.source.can_read(span) and len(self.source.tokens(span)) <= _LONGEST_COPY

    def _glossary_terms(self, sentence: Sentence, owners: SourceOwners) -> list[Term]:
        """Return the terms of the source's phrases, except those that the user also typed."""
        terms = []
        for glossary, found in owners.phrases:
            forms = tuple(map(self.pretokenise, found.forms))
            span = sentence.masked.shown(found.span)
            is_typed = any(term.text in forms for term in sentence.user_terms)
            if not is_typed and sentence.encoded.tokens_at(span):
                is_phrase = len(Words(sentence.masked.text[span.start : span.stop])) > 1
                terms.append(Term(span, forms, glossary.same_term, found.is_inflected, is_phrase))
        return terms

    def _read_draft(self, sentence: Sentence) -> None:
        masked, given = sentence.masked, sentence.segment.draft
        if isinstance(given, Tokens):
            tokens = EncodedText.of_tokens(given, self.target.vocabulary)
            if given and not (masked.spans or masked.named or self.target.typography):
                sentence.draft = tokens
                return
            given = tokens.text
        if given and given.strip():
            sentence.written_draft = given
            self.use_draft(sentence, mask_draft(masked, given))

    def _use_source_as_draft(self, sentence: Sentence) -> None:
        """Copy a source that has no words, and give any other to a model that edits its source."""
        masked, segment = sentence.masked, sentence.segment
        is_forced = segment.prefix or sentence.user_terms or sentence.glossary_terms
        is_text = isinstance(segment.source, str) or masked.spans
        if is_forced or not (is_text and _has_no_words(masked)):
            if self.source_is_draft:
                self.use_draft(sentence, source_as_draft(masked))
        elif self.source_is_draft or masked.source.strip():
            copy = source_as_draft(masked)
            if not self.source_is_draft:  # Numbers take the target's format.
                copy = dataclasses.replace(copy, spellings={})
            sentence.masked_draft, sentence.fixed_output = copy, copy.text

    def _annotate_terms(self, sentence: Sentence) -> None:
        """Show the glossary's terms in the source, if the model can spell them and they fit."""
        annotations = [
            TermAnnotation(
                sentence.encoded.tokens_at(term.span),
                self.target.term(_as_written(term, sentence.masked.text)).tokens,
                Factor.LEMMA if term.inflects else Factor.TERM,
            )
            for term in sentence.glossary_terms
        ]
        source = with_terms(sentence.source, (a for a in annotations if UNK not in a.term))
        if len(source) <= self.max_source:
            sentence.source = source


def _as_written(term: Term, source: str) -> str:
    """Capitalise a term that starts its sentence, since the model copies it as it is."""
    form, start = term.forms[0], term.span.start
    is_first = source[start].isupper() and not is_word(source[:start])
    return capitalised(form) if is_first and form.islower() else form


def _has_no_words(masked: MaskedSource) -> bool:
    gaps = gaps_between(masked.spans, len(masked.source))
    return not any(is_word(masked.source[start:end]) for start, end in gaps)
