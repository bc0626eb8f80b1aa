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
from fairseq_levt.text.encoder import Speller, Spelt
from fairseq_levt.text.phrases import Words
from fairseq_levt.text.restoring import restore
from fairseq_levt.text.source_factors import without_hints
from fairseq_levt.text.symbols import PLACEHOLDER
from fairseq_levt.translation.pipeline.fitting import Fitted, Fitter, survey
from fairseq_levt.translation.pipeline.rendering import render
from fairseq_levt.translation.pipeline.segment import Job
from fairseq_levt.translation.pipeline.splicing import splice

BATCH_TOKENS = 4096


class Outcome(NamedTuple):
    hypothesis: Hypothesis
    text: str


@dataclass(frozen=True)
class _Attempt:
    job: Job
    terms: Sequence[Spelt]  # for the decoder to place
    start: Fitted | None = None
    before: Sequence[int] = ()  # the start's tokens, before it was fitted
    is_final: bool = False

    def request(self) -> Request:
        terms = [term.tokens for term in self.terms]
        if not self.start:
            return Request((), terms, self.job.prefix)
        draft = self.start.sentence
        if self.job.prefix:
            return Request(draft.tokens, terms, self.job.prefix)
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
        speller: Speller,
        batch_tokens: int | None = BATCH_TOKENS,
    ) -> None:
        """Without `batch_tokens`, all jobs of a call are one batch."""
        self.decoder, self.options, self.speller = decoder, options, speller
        self.batch_tokens = batch_tokens
        self.fitter = None
        if isinstance(decoder, BaseDecoder) and "attention" in options.supported:
            self.fitter = Fitter(decoder, speller)

    def __call__(self, jobs: Sequence[Job]) -> list[list[Outcome] | SentenceError]:
        """For each job, its outcomes with the best first, or why it is refused."""
        results: dict[int, list[Outcome] | SentenceError] = {}
        attempts, spliced = {}, self._spliced(jobs)
        for row, job in enumerate(jobs):
            if (count := len(job.typed) + len(job.glossed)) > MAX_TERMS and job.settled is None:
                results[row] = SentenceError(row, f"it has {count} terms; the limit is {MAX_TERMS}")
            elif (text := self._without_model(job)) is not None:
                results[row] = [
                    Outcome(Hypothesis(list(self.speller(text).tokens), [], 0, 0), text)
                ]
            elif job.draft and row in spliced:
                attempt = self._first_attempt(replace(job, draft=spliced[row]))
                # Policies that cannot see where a match differs would edit it anywhere.
                is_final = not job.sees_differences
                attempts[row] = replace(attempt, before=job.draft.tokens, is_final=is_final)
            else:
                attempts[row] = self._first_attempt(job)
        decoded = dict(zip(attempts, self._decode(list(attempts.values())), strict=True))
        for row, outcomes in self._mended(jobs, decoded).items():
            if isinstance(outcomes, SentenceError):
                results[row] = SentenceError(row, outcomes.reason)
            else:
                results[row] = [Outcome(h, restore(jobs[row].masked, text)) for h, text in outcomes]
        return [results[row] for row in range(len(jobs))]

    def _spliced(self, jobs: Sequence[Job]) -> dict[int, Spelt]:
        """The drafts that matches give, with the model's own translation of what is new."""
        if not self.fitter or self.options.edit_threshold == 1:
            return {}
        drafts = {
            row: job.draft
            for row, job in enumerate(jobs)
            if job.differences and job.draft and len(job.draft.tokens) <= self._limit(job)
        }
        spliced = {}
        fresh = [_Attempt(_from_nothing(jobs[row]), ()) for row in drafts]
        for (row, draft), outcomes in zip(drafts.items(), self._decode(fresh), strict=True):
            job = jobs[row]
            if isinstance(outcomes, list):
                own = self.speller(job.masked.adopt(restore(job.masked, outcomes[0].text)))
                if len(own.tokens) <= self._limit(job):
                    draft = self.speller(splice(self.fitter.decoder, job.differences, draft, own))
            if 0 < len(draft.tokens) <= self._limit(job):
                spliced[row] = draft
        return spliced

    def _without_model(self, job: Job) -> str | None:
        """A match that is too long to edit is still worth having."""
        if job.match and job.draft and job.settled is None and not (job.typed or job.glossed):
            is_too_long = self.fitter and len(job.draft.tokens) > self._limit(job)
            return restore(job.masked, job.draft.text) if is_too_long else None
        return job.settled

    def _first_attempt(self, job: Job) -> _Attempt:
        if not self.fitter or job.prefix:
            fitted = survey(job, job.draft, is_draft=True) if job.draft else None
            lacking = [t for t in job.glossed if job.prefix or not fitted or t in fitted.missing]
            terms = [*job.typed, *(self.speller.term(term.forms[0]) for term in lacking)]
            return _Attempt(job, terms, fitted, job.draft.tokens if job.draft else ())
        if job.draft:
            fitted = survey(job, job.draft, is_draft=True)
            # The model would undo any other term, so those go in when it has finished.
            fitted.missing = [t for t in fitted.missing if t.is_expected or self.options.soft_terms]
            if fitted.missing and len(job.draft.tokens) <= self._limit(job):
                fitted = self.fitter(job, fitted)
            return _Attempt(job, job.typed, fitted, job.draft.tokens)
        return _Attempt(job, () if self._terms_wait(job) else job.typed)

    def _terms_wait(self, job: Job) -> bool:
        """Without spaces, a model's pieces cut across a term, so it is first sought in the text."""
        return not all(self.speller.is_spaced(term.text) for term in job.typed)

    def _mended(
        self, jobs: Sequence[Job], decoded: dict[int, list[Outcome] | SentenceError]
    ) -> dict[int, list[Outcome] | SentenceError]:
        attempts = {}
        for row, outcomes in decoded.items():
            job = jobs[row]
            has_duties = job.glossed or job.spans or self._terms_wait(job)
            is_done = job.prefix or (job.draft and self.options.soft_terms)
            if self.fitter and has_duties and not is_done and isinstance(outcomes, list):
                del outcomes[self.options.nbest or len(outcomes) :]
                for rank, outcome in enumerate(outcomes):
                    if attempt := self._second_attempt(self.fitter, job, outcome):
                        attempts[row, rank] = attempt
        for (row, rank), again in zip(attempts, self._decode(list(attempts.values())), strict=True):
            if isinstance(again, SentenceError):
                decoded[row] = again
            elif isinstance(outcomes := decoded[row], list):
                hypothesis = _continued(outcomes[rank].hypothesis, again[0].hypothesis)
                outcomes[rank] = Outcome(hypothesis, again[0].text)
        return decoded

    def _second_attempt(self, fitter: Fitter, job: Job, outcome: Outcome) -> _Attempt | None:
        tokens = outcome.hypothesis.tokens
        sentence = Spelt(outcome.text, tokens, self.speller.vocabulary)
        fitted = survey(job, sentence, is_draft=bool(job.draft))
        lacks_typed = self._terms_wait(job) and not self._holds_typed(job, outcome.text)
        if not (fitted.missing or lacks_typed):
            return None
        if not outcome.text and not fitted.missing:
            return _Attempt(job, job.typed)
        is_final = not (self.options.soft_terms or all(t.is_expected for t in fitted.missing))
        fitted = fitter(job, fitted) if fitted.missing else fitted
        start = fitted if job.draft else fitter.shortened(job, fitted, self._limit(job))
        return _Attempt(job, job.typed, start, tokens, is_final)

    def _holds_typed(self, job: Job, text: str) -> bool:
        words, taken = Words(text), list[range]()
        for term in job.typed:
            after = taken[-1].stop if taken and not self.options.unordered_terms else 0
            free = (p for p in words.find(Words(term.text)) if p.start >= after and p not in taken)
            if not (place := next(free, None)):
                return False
            taken.append(place)
        return True

    def _limit(self, job: Job) -> int:
        assert self.fitter
        return self.fitter.decoder.limit(max(1, len(job.source)), Request())

    def _decode(self, attempts: Sequence[_Attempt]) -> list[list[Outcome] | SentenceError]:
        if not attempts:
            return []
        results: dict[int, list[Outcome] | SentenceError] = {}
        requests = [attempt.request() for attempt in attempts]
        lengths = [
            max(len(a.job.source), len(r.draft)) for a, r in zip(attempts, requests, strict=True)
        ]
        everything = [list(range(len(attempts)))]
        for rows in by_length(lengths, self.batch_tokens) if self.batch_tokens else everything:
            while rows:
                sources = [attempts[row].job.source for row in rows]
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
        return Outcome(hypothesis, render(hypothesis, self.speller, draft, held, attempt.terms))


def _from_nothing(job: Job) -> Job:
    source = without_hints(job.source)
    return Job(source=source, source_length=len(source), masked=job.masked)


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
