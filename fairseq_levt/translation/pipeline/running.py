"""Takes prepared segments through the decoder, and makes sure of their terms.

If an output lacks a glossary term, that is inserted into its text, and the result is decoded a
second time, as a draft.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from fairseq_levt.decoding.batching import by_length
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.options import MAX_TERMS
from fairseq_levt.decoding.start import Request, occurrences_in
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.drafts import mask_draft
from fairseq_levt.text.encoder import EncodedText, TextEncoder
from fairseq_levt.text.phrases import Words
from fairseq_levt.text.source_factors import without_factors
from fairseq_levt.text.symbols import PLACEHOLDER
from fairseq_levt.translation.pipeline.finishing import finish
from fairseq_levt.translation.pipeline.fitting import Fitter
from fairseq_levt.translation.pipeline.ownership import OutputOwners, divide_output
from fairseq_levt.translation.pipeline.rendering import render
from fairseq_levt.translation.pipeline.segment import PreparedSegment
from fairseq_levt.translation.pipeline.splicing import splice

BATCH_TOKENS = 4096


class Outcome(NamedTuple):
    """A hypothesis and its text."""

    hypothesis: Hypothesis
    text: str
    places: Mapping[int, range] = {}  # of the protected spans in the finished text, by index


Result = list[Outcome] | SentenceError  # one segment's outcomes, best first, or its refusal


@dataclass(frozen=True)
class _Attempt:
    """One run of a segment through the decoder, with the texts that rendering will need."""

    prepared: PreparedSegment
    terms: Sequence[EncodedText] = ()  # for the decoder to place
    draft: OutputOwners | None = None
    original: Sequence[int] = ()  # the draft's tokens before anything was inserted into it
    is_final: bool = False

    def request(self) -> Request:
        source, prefix = self.prepared.source, self.prepared.prefix
        terms = [term.tokens for term in self.terms]
        if prefix or not self.draft:
            tokens = self.draft.sentence.tokens if self.draft else ()
            return Request(source=source, draft=tokens, terms=terms, prefix=prefix)
        draft = self.draft.sentence
        return Request(
            source=source,
            draft=draft.tokens,
            terms=terms,
            occurrences=[list(filter(None, found)) for found in occurrences_in(draft, self.terms)],
            held=list(filter(None, map(draft.tokens_at, self.draft.terms))),
            locked=list(filter(None, map(draft.tokens_at, self.draft.spans))),
            is_final=self.is_final,
        )


class Runner:
    """Decodes prepared segments in batches, and returns their hypotheses with their texts."""

    def __init__(
        self, decoder: Decoder, text_encoder: TextEncoder, batch_tokens: int | None = BATCH_TOKENS
    ) -> None:
        """Without `batch_tokens`, all the segments of a call are one batch."""
        self.decoder, self.options, self.text_encoder = decoder, decoder.options, text_encoder
        self.batch_tokens, self.fitter = batch_tokens, Fitter(decoder, text_encoder)
        # Without alignments, glossary terms are given to the decoder as a user's terms are.
        self.aligns = decoder.backend.has_attention

    def __call__(self, segments: Sequence[PreparedSegment], nbest: int | None = 1) -> list[Result]:
        """Return each segment's result. Only its `nbest` first outcomes may be relied on."""
        decoded: dict[int, Result] = {}
        known: dict[int, Result] = {}
        attempts, spliced = {}, self._spliced_matches(segments)
        for row, prepared in enumerate(segments):
            count = len(prepared.user_terms) + len(prepared.glossary_terms)
            if count > MAX_TERMS and prepared.fixed_output is None:
                known[row] = SentenceError(row, f"it has {count} terms; the limit is {MAX_TERMS}")
            elif (text := self._output_without_model(prepared)) is not None:
                tokens = list(self.text_encoder(text).tokens)
                known[row] = [Outcome(Hypothesis(tokens, [], steps=0, passes=0), text)]
            elif prepared.draft and row in spliced:
                attempt = self._first_attempt(replace(prepared, draft=spliced[row]))
                # A model that cannot see where a match differs would edit it anywhere.
                is_final = not prepared.sees_differences
                attempts[row] = replace(attempt, original=prepared.draft.tokens, is_final=is_final)
            else:
                attempts[row] = self._first_attempt(prepared)
        decoded.update(zip(attempts, self._decode(list(attempts.values()), nbest), strict=True))
        self._add_missing_terms(segments, decoded, nbest)
        decoded |= known
        return [self._finished(row, each, decoded[row]) for row, each in enumerate(segments)]

    def _finished(self, row: int, prepared: PreparedSegment, result: Result) -> Result:
        """Finish each outcome's text. One that fails the check is dropped, unless all do."""
        if isinstance(result, SentenceError):
            return SentenceError(row, result.reason)
        if prepared.is_exact:
            return result
        outcomes, reason = [], ""
        for hypothesis, text, _ in result:
            try:
                restored = finish(prepared, text, self.decoder, self.text_encoder)
            except SentenceError as error:
                reason = reason or error.reason
            else:
                outcomes.append(Outcome(hypothesis, *restored))
        return outcomes or SentenceError(row, reason)

    def _spliced_matches(self, segments: Sequence[PreparedSegment]) -> dict[int, EncodedText]:
        """Return each fuzzy match as a draft, with the model's own words for what has changed."""
        if not self.aligns or self.options.edit_threshold == 1:
            return {}
        drafts = {
            row: prepared.draft
            for row, prepared in enumerate(segments)
            if prepared.differences and prepared.draft and self._fits(prepared, prepared.draft)
        }
        spliced = {}
        translated = self([_source_alone(segments[row]) for row in drafts]) if drafts else []
        for (row, draft), result in zip(drafts.items(), translated, strict=True):
            prepared = segments[row]
            if isinstance(result, list):
                own = self.text_encoder(mask_draft(prepared.masked, result[0].text).text)
                if self._fits(prepared, own):
                    text = splice(self.decoder, prepared.differences, draft, own)
                    draft = self.text_encoder(text)
            if draft.tokens and self._fits(prepared, draft):
                spliced[row] = draft
        return spliced

    def _output_without_model(self, prepared: PreparedSegment) -> str | None:
        """Return the fixed output, or a match that is too long to edit but still worth having."""
        has_terms = prepared.user_terms or prepared.glossary_terms
        if (
            prepared.fixed_output is not None
            or has_terms
            or not (prepared.match and prepared.draft)
        ):
            return prepared.fixed_output
        is_too_long = self.aligns and not self._fits(prepared, prepared.draft)
        return prepared.draft.text if is_too_long else None

    def _first_attempt(self, prepared: PreparedSegment) -> _Attempt:
        draft = prepared.draft
        fitted = divide_output(prepared, draft, is_draft=True) if draft else None
        terms = prepared.user_terms
        if prepared.prefix or not self.aligns:
            missing = [
                self.text_encoder.term(term.forms[0])
                for term in prepared.glossary_terms
                if prepared.prefix or not fitted or term in fitted.missing
            ]
            terms = [*terms, *missing]
        elif fitted:
            # The model would delete any other term, so those are inserted when it has finished.
            fitted.missing = [t for t in fitted.missing if t.is_expected or self.options.soft_terms]
            if fitted.missing and self._fits(prepared, fitted.sentence):
                fitted = self.fitter(prepared, fitted)
        elif self._has_unspaced_terms(prepared):
            terms = ()
        return _Attempt(prepared, terms, fitted, draft.tokens if draft else ())

    def _has_unspaced_terms(self, prepared: PreparedSegment) -> bool:
        """Without spaces, subwords cut across a term, so it is first looked for in the output."""
        return not all(self.text_encoder.is_spaced(term.text) for term in prepared.user_terms)

    def _add_missing_terms(
        self, segments: Sequence[PreparedSegment], decoded: dict[int, Result], nbest: int | None
    ) -> None:
        """Replace each outcome in `decoded` that lacks a term by a second attempt."""
        attempts = {}
        for row, result in decoded.items():
            if not ((prepared := segments[row]).glossary_terms or prepared.user_terms):
                continue
            may_lack = prepared.glossary_terms or self._has_unspaced_terms(prepared)
            is_done = prepared.prefix or (prepared.draft and self.options.soft_terms)
            if self.aligns and may_lack and not is_done and isinstance(result, list):
                del result[nbest or len(result) :]
                for rank, outcome in enumerate(result):
                    if attempt := self._second_attempt(prepared, outcome):
                        attempts[row, rank] = attempt
        for (row, rank), again in zip(attempts, self._decode(list(attempts.values())), strict=True):
            if isinstance(again, SentenceError):
                decoded[row] = again
            elif isinstance(result := decoded[row], list):
                hypothesis = _continued(result[rank].hypothesis, again[0].hypothesis)
                result[rank] = Outcome(hypothesis, again[0].text)

    def _second_attempt(self, prepared: PreparedSegment, outcome: Outcome) -> _Attempt | None:
        tokens = outcome.hypothesis.tokens
        sentence = EncodedText(outcome.text, tokens, self.text_encoder.vocabulary)
        fitted = divide_output(prepared, sentence, is_draft=bool(prepared.draft))
        if not fitted.missing:
            if not self._has_unspaced_terms(prepared) or self._has_user_terms(
                prepared, outcome.text
            ):
                return None
            if not outcome.text:
                return _Attempt(prepared, prepared.user_terms)
        is_final = not (self.options.soft_terms or all(t.is_expected for t in fitted.missing))
        if fitted.missing:
            fitted = self.fitter(prepared, fitted)
        if not prepared.draft:
            fitted = self.fitter.shortened(prepared, fitted, self._limit(prepared))
        return _Attempt(prepared, prepared.user_terms, fitted, tokens, is_final)

    def _has_user_terms(self, prepared: PreparedSegment, text: str) -> bool:
        words, taken = Words(text), list[range]()
        for term in prepared.user_terms:
            after = taken[-1].stop if taken and not self.options.unordered_terms else 0
            free = (p for p in words.find(Words(term.text)) if p.start >= after and p not in taken)
            if not (place := next(free, None)):
                return False
            taken.append(place)
        return True

    def _limit(self, prepared: PreparedSegment) -> int:
        return self.decoder.length_limit(
            prepared.source, prepared.draft.tokens if prepared.draft else ()
        )

    def _fits(self, prepared: PreparedSegment, sentence: EncodedText) -> bool:
        return len(sentence.tokens) <= self._limit(prepared)

    def _decode(self, attempts: Sequence[_Attempt], nbest: int | None = 1) -> list[Result]:
        """Decode in batches of similar length. A batch is run again without a refused request."""
        if not attempts:
            return []
        results: dict[int, Result] = {}
        requests = [attempt.request() for attempt in attempts]
        lengths = [max(len(request.source), len(request.draft)) for request in requests]
        everything = [list(range(len(attempts)))]
        for rows in by_length(lengths, self.batch_tokens) if self.batch_tokens else everything:
            while rows:
                try:
                    ranked = self.decoder.decode([requests[row] for row in rows], nbest)
                except SentenceError as error:
                    results[rows.pop(error.row)] = error
                    continue
                for row, hypotheses in zip(rows, ranked, strict=True):
                    results[row] = [self._outcome(attempts[row], each) for each in hypotheses]
                break
        return [results[row] for row in range(len(attempts))]

    def _outcome(self, attempt: _Attempt, hypothesis: Hypothesis) -> Outcome:
        """Render a hypothesis. What was inserted into the draft counts as its first step."""
        draft, held = None, list[range]()
        if attempt.draft:
            draft = attempt.draft.sentence
            if list(draft.tokens) != list(attempt.original):
                hypothesis.steps += 1
                if self.options.history:
                    hypothesis.edits.insert(0, _edit_between(attempt.original, draft.tokens))
            words = Words(draft.text if attempt.terms else "")
            found = (place for term in attempt.terms for place in words.find(Words(term.text)))
            held = [*attempt.draft.terms, *found]
        text = render(hypothesis, self.text_encoder, draft, held, attempt.terms)
        return Outcome(hypothesis, text)


def _source_alone(prepared: PreparedSegment) -> PreparedSegment:
    source = without_factors(prepared.source)
    return PreparedSegment(source=source, encoded=prepared.encoded, masked=prepared.masked)


def _continued(first: Hypothesis, second: Hypothesis) -> Hypothesis:
    """Join two attempts. The first's score is kept: the second's only says how much was kept."""
    return replace(
        second,
        score=first.score if first.tokens else second.score,
        steps=first.steps + second.steps,
        passes=first.passes + second.passes,
        met_limit=first.met_limit or second.met_limit,
        edits=first.edits + second.edits,
    )


def _edit_between(before: Sequence[int], after: Sequence[int]) -> Edit:
    """Describe a change as the fewest deletions and insertions."""
    deleted, opened = [True] * len(before), [PLACEHOLDER] * len(after)
    for block in LCSseq.opcodes(before, after):
        if block.tag == "equal":
            deleted[block.src_start : block.src_end] = [False] * (block.src_end - block.src_start)
            opened[block.dest_start : block.dest_end] = after[block.dest_start : block.dest_end]
    return Edit(list(before), deleted, opened, list(after))
