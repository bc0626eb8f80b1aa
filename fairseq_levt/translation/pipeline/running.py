"""Takes jobs through a decoder. A translation that lacks a term or a span is mended and refined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from fairseq_levt.decoding.base import BaseDecoder, ListDecoder
from fairseq_levt.decoding.batching import by_length
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.options import MAX_TERMS, DecodeOptions
from fairseq_levt.decoding.start import Request, occurrences_in
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.encoder import EncodedText, TextEncoder
from fairseq_levt.text.phrases import Words
from fairseq_levt.text.restoring import restore
from fairseq_levt.text.source_factors import without_factors
from fairseq_levt.text.symbols import PLACEHOLDER
from fairseq_levt.translation.pipeline.fitting import Fitted, Fitter, find_missing_terms
from fairseq_levt.translation.pipeline.rendering import render
from fairseq_levt.translation.pipeline.segment import PreparedSegment
from fairseq_levt.translation.pipeline.splicing import splice

BATCH_TOKENS = 4096


class Outcome(NamedTuple):
    hypothesis: Hypothesis
    text: str


@dataclass(frozen=True)
class _Attempt:
    prepared: PreparedSegment
    terms: Sequence[EncodedText]  # for the decoder to place
    start: Fitted | None = None
    before: Sequence[int] = ()  # the start's tokens, before it was fitted
    is_final: bool = False

    def request(self) -> Request:
        terms = [term.tokens for term in self.terms]
        if not self.start:
            return Request((), terms, self.prepared.prefix)
        draft = self.start.sentence
        if self.prepared.prefix:
            return Request(draft.tokens, terms, self.prepared.prefix)
        held, locked = (
            list(filter(None, map(draft.tokens_at, places)))
            for places in (self.start.terms, self.start.spans)
        )
        occurrences = [list(filter(None, found)) for found in occurrences_in(draft, self.terms)]
        return Request(draft.tokens, terms, (), occurrences, held, locked, self.is_final)


class Runner:
    def __init__(
        self,
        decoder: ListDecoder,
        options: DecodeOptions,
        text_encoder: TextEncoder,
        batch_tokens: int | None = BATCH_TOKENS,
    ) -> None:
        """Without `batch_tokens`, all jobs of a call are one batch."""
        self.decoder, self.options, self.text_encoder = decoder, options, text_encoder
        self.batch_tokens = batch_tokens
        self.fitter = None
        if isinstance(decoder, BaseDecoder) and "attention" in options.supported:
            self.fitter = Fitter(decoder, text_encoder)

    def __call__(
        self, prepared_segments: Sequence[PreparedSegment]
    ) -> list[list[Outcome] | SentenceError]:
        """For each job, its outcomes with the best first, or why it is refused."""
        results: dict[int, list[Outcome] | SentenceError] = {}
        attempts, spliced = {}, self._spliced(prepared_segments)
        for row, prepared in enumerate(prepared_segments):
            if (
                count := len(prepared.user_terms) + len(prepared.glossary_terms)
            ) > MAX_TERMS and prepared.fixed_output is None:
                results[row] = SentenceError(row, f"it has {count} terms; the limit is {MAX_TERMS}")
            elif (text := self._without_model(prepared)) is not None:
                results[row] = [
                    Outcome(Hypothesis(list(self.text_encoder(text).tokens), [], 0, 0), text)
                ]
            elif prepared.draft and row in spliced:
                attempt = self._first_attempt(replace(prepared, draft=spliced[row]))
                # Policies that cannot see where a match differs would edit it anywhere.
                is_final = not prepared.sees_differences
                attempts[row] = replace(attempt, before=prepared.draft.tokens, is_final=is_final)
            else:
                attempts[row] = self._first_attempt(prepared)
        decoded = dict(zip(attempts, self._decode(list(attempts.values())), strict=True))
        for row, outcomes in self._mended(prepared_segments, decoded).items():
            if isinstance(outcomes, SentenceError):
                results[row] = SentenceError(row, outcomes.reason)
            else:
                results[row] = [
                    Outcome(h, restore(prepared_segments[row].masked, text)) for h, text in outcomes
                ]
        return [results[row] for row in range(len(prepared_segments))]

    def _spliced(self, prepared_segments: Sequence[PreparedSegment]) -> dict[int, EncodedText]:
        """The drafts that matches give, with the model's own translation of what is new."""
        if not self.fitter or self.options.edit_threshold == 1:
            return {}
        drafts = {
            row: prepared.draft
            for row, prepared in enumerate(prepared_segments)
            if prepared.differences
            and prepared.draft
            and len(prepared.draft.tokens) <= self._limit(prepared)
        }
        spliced = {}
        fresh = [_Attempt(_from_nothing(prepared_segments[row]), ()) for row in drafts]
        for (row, draft), outcomes in zip(drafts.items(), self._decode(fresh), strict=True):
            prepared = prepared_segments[row]
            if isinstance(outcomes, list):
                own = self.text_encoder(
                    prepared.masked.mask_draft(restore(prepared.masked, outcomes[0].text))
                )
                if len(own.tokens) <= self._limit(prepared):
                    draft = self.text_encoder(
                        splice(self.fitter.decoder, prepared.differences, draft, own)
                    )
            if 0 < len(draft.tokens) <= self._limit(prepared):
                spliced[row] = draft
        return spliced

    def _without_model(self, prepared: PreparedSegment) -> str | None:
        """A match that is too long to edit is still worth having."""
        if (
            prepared.match
            and prepared.draft
            and prepared.fixed_output is None
            and not (prepared.user_terms or prepared.glossary_terms)
        ):
            is_too_long = self.fitter and len(prepared.draft.tokens) > self._limit(prepared)
            return restore(prepared.masked, prepared.draft.text) if is_too_long else None
        return prepared.fixed_output

    def _first_attempt(self, prepared: PreparedSegment) -> _Attempt:
        if not self.fitter or prepared.prefix:
            fitted = (
                find_missing_terms(prepared, prepared.draft, is_draft=True)
                if prepared.draft
                else None
            )
            lacking = [
                t
                for t in prepared.glossary_terms
                if prepared.prefix or not fitted or t in fitted.missing
            ]
            terms = [
                *prepared.user_terms,
                *(self.text_encoder.term(term.forms[0]) for term in lacking),
            ]
            return _Attempt(
                prepared, terms, fitted, prepared.draft.tokens if prepared.draft else ()
            )
        if prepared.draft:
            fitted = find_missing_terms(prepared, prepared.draft, is_draft=True)
            # The model would undo any other term, so those go in when it has finished.
            fitted.missing = [t for t in fitted.missing if t.is_expected or self.options.soft_terms]
            if fitted.missing and len(prepared.draft.tokens) <= self._limit(prepared):
                fitted = self.fitter(prepared, fitted)
            return _Attempt(prepared, prepared.user_terms, fitted, prepared.draft.tokens)
        return _Attempt(prepared, () if self._terms_wait(prepared) else prepared.user_terms)

    def _terms_wait(self, prepared: PreparedSegment) -> bool:
        """Without spaces, a model's pieces cut across a term, so it is first sought in the text."""
        return not all(self.text_encoder.is_spaced(term.text) for term in prepared.user_terms)

    def _mended(
        self,
        prepared_segments: Sequence[PreparedSegment],
        decoded: dict[int, list[Outcome] | SentenceError],
    ) -> dict[int, list[Outcome] | SentenceError]:
        attempts = {}
        for row, outcomes in decoded.items():
            prepared = prepared_segments[row]
            has_duties = prepared.glossary_terms or prepared.spans or self._terms_wait(prepared)
            is_done = prepared.prefix or (prepared.draft and self.options.soft_terms)
            if self.fitter and has_duties and not is_done and isinstance(outcomes, list):
                del outcomes[self.options.nbest or len(outcomes) :]
                for rank, outcome in enumerate(outcomes):
                    if attempt := self._second_attempt(self.fitter, prepared, outcome):
                        attempts[row, rank] = attempt
        for (row, rank), again in zip(attempts, self._decode(list(attempts.values())), strict=True):
            if isinstance(again, SentenceError):
                decoded[row] = again
            elif isinstance(outcomes := decoded[row], list):
                hypothesis = _continued(outcomes[rank].hypothesis, again[0].hypothesis)
                outcomes[rank] = Outcome(hypothesis, again[0].text)
        return decoded

    def _second_attempt(
        self, fitter: Fitter, prepared: PreparedSegment, outcome: Outcome
    ) -> _Attempt | None:
        tokens = outcome.hypothesis.tokens
        sentence = EncodedText(outcome.text, tokens, self.text_encoder.vocabulary)
        fitted = find_missing_terms(prepared, sentence, is_draft=bool(prepared.draft))
        lacks_user_terms = self._terms_wait(prepared) and not self._holds_user_terms(
            prepared, outcome.text
        )
        if not (fitted.missing or lacks_user_terms):
            return None
        if not outcome.text and not fitted.missing:
            return _Attempt(prepared, prepared.user_terms)
        is_final = not (self.options.soft_terms or all(t.is_expected for t in fitted.missing))
        fitted = fitter(prepared, fitted) if fitted.missing else fitted
        start = (
            fitted if prepared.draft else fitter.shortened(prepared, fitted, self._limit(prepared))
        )
        return _Attempt(prepared, prepared.user_terms, start, tokens, is_final)

    def _holds_user_terms(self, prepared: PreparedSegment, text: str) -> bool:
        words, taken = Words(text), list[range]()
        for term in prepared.user_terms:
            after = taken[-1].stop if taken and not self.options.unordered_terms else 0
            free = (p for p in words.find(Words(term.text)) if p.start >= after and p not in taken)
            if not (place := next(free, None)):
                return False
            taken.append(place)
        return True

    def _limit(self, prepared: PreparedSegment) -> int:
        assert self.fitter
        return self.fitter.decoder.limit(max(1, len(prepared.source)), Request())

    def _decode(self, attempts: Sequence[_Attempt]) -> list[list[Outcome] | SentenceError]:
        if not attempts:
            return []
        results: dict[int, list[Outcome] | SentenceError] = {}
        requests = [attempt.request() for attempt in attempts]
        lengths = [
            max(len(a.prepared.source), len(r.draft))
            for a, r in zip(attempts, requests, strict=True)
        ]
        everything = [list(range(len(attempts)))]
        for rows in by_length(lengths, self.batch_tokens) if self.batch_tokens else everything:
            while rows:
                sources = [attempts[row].prepared.source for row in rows]
                try:
                    ranked = self.decoder.decode_lists(sources, [requests[row] for row in rows])
                except SentenceError as error:
                    results[rows.pop(error.row)] = error
                    continue
                for row, hypotheses in zip(rows, ranked, strict=True):
                    results[row] = [self._outcome(attempts[row], each) for each in hypotheses]
                break
        return [results[row] for row in range(len(attempts))]

    def _outcome(self, attempt: _Attempt, hypothesis: Hypothesis) -> Outcome:
        start, held = attempt.start, list[range]()
        if start:
            if list(start.sentence.tokens) != list(attempt.before):
                edit = _edit(attempt.before, start.sentence.tokens)
                hypothesis.steps += 1
                hypothesis.edits[:0] = [edit] if self.options.history else []
            words = Words(start.sentence.text if attempt.terms else "")
            held = [*start.terms, *(p for t in attempt.terms for p in words.find(Words(t.text)))]
        draft = start.sentence if start else None
        return Outcome(
            hypothesis, render(hypothesis, self.text_encoder, draft, held, attempt.terms)
        )


def _from_nothing(prepared: PreparedSegment) -> PreparedSegment:
    source = without_factors(prepared.source)
    return PreparedSegment(source=source, source_length=len(source), masked=prepared.masked)


def _continued(first: Hypothesis, second: Hypothesis) -> Hypothesis:
    """It keeps the first's score, since the second's tells only how much of that stayed."""
    return replace(
        second,
        score=first.score if first.tokens else second.score,
        steps=first.steps + second.steps,
        passes=first.passes + second.passes,
        met_limit=first.met_limit or second.met_limit,
        edits=first.edits + second.edits,
    )


def _edit(before: Sequence[int], after: Sequence[int]) -> Edit:
    deleted, opened = [True] * len(before), [PLACEHOLDER] * len(after)
    for block in LCSseq.opcodes(before, after):
        if block.tag == "equal":
            deleted[block.src_start : block.src_end] = [False] * (block.src_end - block.src_start)
            opened[block.dest_start : block.dest_end] = after[block.dest_start : block.dest_end]
    return Edit(list(before), deleted, opened, list(after))
