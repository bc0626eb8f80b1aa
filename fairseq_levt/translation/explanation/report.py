"""Reports how a segment was decoded: each iteration's edits, as spans of text."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fairseq_levt.decoding.hypothesis import Edit
from fairseq_levt.errors import SentenceError
from fairseq_levt.files.memory import Match
from fairseq_levt.text.lines import clean
from fairseq_levt.text.spans import ANY_MASK
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS
from fairseq_levt.translation.estimation import BAD_THRESHOLD, Estimate, Tag, unmasking
from fairseq_levt.translation.pipeline.nbest import best_combinations
from fairseq_levt.translation.pipeline.paragraphs import Paragraph
from fairseq_levt.translation.pipeline.running import Outcome
from fairseq_levt.translation.pipeline.segment import PreparedSegment, Segment
from fairseq_levt.translation.translator import Translator

Action = Literal["keep", "delete", "insert"]


@dataclass(frozen=True)
class Span:
    action: Action
    text: str  # starts with a space where it starts a word, except at the start of the sentence
    # Of the change that it belongs to; a replacement's two spans have the same.
    probability: float | None = None
    tokens: int = 0  # how many it has, which for an insertion is its number of placeholders


@dataclass(frozen=True)
class Step:
    spans: list[Span]
    text: str


@dataclass(frozen=True)
class DraftWord:
    word: str
    keep_probability: float


@dataclass(frozen=True)
class Report:
    source: str
    draft: str | None
    terms: list[str]
    text: str
    score: float | None  # None for an empty output
    steps: list[Step]
    draft_words: list[DraftWord]
    cut: bool = False  # words may be missing
    match: Match | None = None
    quality: Estimate | None = None  # of the draft


def explain(
    decoder: Translator,
    source: str,
    draft: str,
    terms: list[str],
    bad_threshold: float = BAD_THRESHOLD,
) -> Report:
    """Translate a segment as `translate` does, and report its edits.

    The translator must keep history. Step n of the report holds step n of every sentence.
    """
    (paragraph,) = decoder.paragraphs([Segment(source, draft, terms)], decoder.planner)
    (decoded,) = decoder.decode([paragraph], decoder.planner, 1)
    if isinstance(decoded, SentenceError):
        raise decoded
    assert isinstance(paragraph, Paragraph)
    reports = [
        _explain_sentence(
            decoder, each.prepared, each.outcomes[0], str(own.draft or ""), bad_threshold
        )
        for own, each in zip(paragraph.sentences, decoded, strict=True)
    ]
    if len(reports) == 1:
        return reports[0]
    ((score, _),) = best_combinations([each.outcomes for each in decoded], 1)
    drafts = [report.draft or "" for report in reports]
    return Report(
        source=clean(source),
        draft=paragraph.join(drafts)[0] if any(drafts) else None,
        terms=[term for report in reports for term in report.terms],
        text=paragraph.join([report.text for report in reports])[0],
        score=score if math.isfinite(score) else None,
        steps=[_joint_step(reports, n) for n in range(max(len(r.steps) for r in reports))],
        draft_words=[word for report in reports for word in report.draft_words],
        cut=any(report.cut for report in reports),
        quality=_joint_quality([report.quality for report in reports]),
    )


def _joint_step(reports: Sequence[Report], number: int) -> Step:
    """Join one step of each sentence. A sentence that has no such step keeps its text."""
    spans, texts = list[Span](), []
    for report in reports:
        text = report.steps[-1].text if report.steps else report.text
        step = (
            report.steps[number] if number < len(report.steps) else Step([Span("keep", text)], text)
        )
        first, *rest = step.spans
        spans += [replace(first, text=" " * bool(spans) + first.text), *rest]
        texts.append(step.text)
    return Step(spans, " ".join(texts))


def _joint_quality(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """Join the sentences' tags, if all have some. Of two gaps that meet, the worse counts."""
    words, gaps = list[Tag](), list[Tag]()
    for estimate in estimates:
        if estimate is None:
            return None
        joint = max([*gaps[-1:], estimate.gaps[0]], key=lambda tag: tag.bad_probability)
        words, gaps = words + estimate.words, [*gaps[:-1], joint, *estimate.gaps[1:]]
    return Estimate(words, gaps)


def _explain_sentence(
    decoder: Translator,
    prepared: PreparedSegment,
    outcome: Outcome,
    draft: str,
    bad_threshold: float,
) -> Report:
    source, (best, output, _) = prepared.masked.source, outcome
    subword_info, unmasked = decoder.decoder.subword_info, unmasking(prepared)

    def text(tokens: Sequence[int]) -> str:
        return ANY_MASK.sub("…", decoder.model.target.text(tokens).translate(unmasked))

    steps = [
        Step(_spans(edit, subword_info, text), text(edit.after))
        for edit in best.edits
        if edit.before != edit.after
    ]
    draft_words, quality = [], None
    try:
        edit_probabilities = decoder.edit_probabilities(prepared) if prepared.draft else None
    except SentenceError:  # A match may be too long for the model.
        edit_probabilities = None
    if prepared.draft and edit_probabilities:
        for word in subword_info.words([BOS, *prepared.draft.tokens, EOS]):
            pieces = slice(word.start - 1, word.stop - 1)
            written = "".join(prepared.draft.chunks[pieces]).strip().translate(unmasked)
            # A word survives only if its weakest piece does.
            draft_words.append(DraftWord(written, 1 - max(edit_probabilities.tokens[pieces])))
        quality = (
            decoder.tag_draft(prepared, edit_probabilities, bad_threshold)
            if edit_probabilities.gaps
            else None
        )
    return Report(
        source=clean(source),
        draft=(draft or (prepared.match.target if prepared.match else source))
        if prepared.draft
        else None,
        terms=[
            *(term.text for term in prepared.user_terms),
            *(term.forms[0] for term in prepared.glossary_terms),
        ],
        text=output,
        score=best.score if best.tokens else None,
        steps=steps,
        draft_words=draft_words,
        cut=decoder.may_be_cut(prepared, outcome),
        match=prepared.match,
        quality=quality,
    )


def _spans(
    edit: Edit, subword_info: SubwordInfo, text: Callable[[Sequence[int]], str]
) -> list[Span]:
    runs: list[tuple[Action, list[int], float | None]] = []
    done = 0
    for (old, new), probability in itertools.zip_longest(edit.changes(), edit.probabilities):
        runs.append(("keep", edit.before[done : old.start], None))
        runs.append(("delete", edit.before[old.start : old.stop], probability))
        runs.append(("insert", edit.after[new.start : new.stop], probability))
        done = old.stop
    runs.append(("keep", edit.before[done:], None))

    spans: list[Span] = []
    previous = BOS
    for action, tokens, probability in (run for run in runs if run[1]):
        # A lone word mark ends one span and belongs to the word that the next one starts.
        spaced = (
            subword_info.breaks_word(previous, tokens[0]) or subword_info.surfaces[previous] == " "
        )
        spans.append(
            Span(action, " " * (spaced and bool(spans)) + text(tokens), probability, len(tokens))
        )
        previous = tokens[-1]
    return spans
