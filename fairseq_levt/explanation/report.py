"""Turns a decoded sentence's history into spans of text."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from fairseq_levt.decoding.cut import may_be_cut
from fairseq_levt.decoding.hypothesis import Edit
from fairseq_levt.decoding.spelling import Spelling
from fairseq_levt.edits.apply import source_batch
from fairseq_levt.edits.symbols import BOS, EOS, PLACEHOLDER
from fairseq_levt.pipeline.job import Segment
from fairseq_levt.resources.memory import Match
from fairseq_levt.text.lines import clean
from fairseq_levt.text.spans import ANY_MASK
from fairseq_levt.text_decoder import TextDecoder

Action = Literal["keep", "delete", "insert"]


@dataclass(frozen=True)
class Span:
    action: Action
    text: str  # starts with a space where it starts a word, except at the start of the sentence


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


def explain(decoder: TextDecoder, source: str, draft: str, terms: list[str]) -> Report:
    """The `decoder` must keep history."""
    job = decoder.planner(Segment(source, draft, terms))
    ((best, output),) = decoder.best([job])
    masked, spelling = job.masked, decoder.decoder.spelling
    pairs = zip(masked.stand_ins[::-1], masked.spans[::-1], strict=True)
    unmasked = {ord(mask): span.text for mask, span in pairs if mask != span.text}

    def text(tokens: Sequence[int]) -> str:
        return ANY_MASK.sub("…", decoder.model.target.text(tokens).translate(unmasked))

    steps = [
        Step(_spans(edit, spelling, text), text(edit.after))
        for edit in best.edits
        if edit.before != edit.after
    ]
    draft_words = []
    if job.draft:
        in_torch = decoder.torch_decoder()
        tokens, batch = job.draft.tokens, source_batch([job.source], in_torch.device)
        is_short = len(tokens) <= getattr(in_torch, "max_length", len(tokens))
        beliefs = in_torch.keep_probabilities(batch, tokens) if is_short else []
        for word in spelling.words([BOS, *tokens, EOS]) if beliefs else ():
            pieces = slice(word.start - 1, word.stop - 1)
            written = "".join(job.draft.chunks[pieces]).strip().translate(unmasked)
            # A word survives only if its weakest piece does.
            draft_words.append(DraftWord(written, min(beliefs[pieces])))
    return Report(
        source=clean(source),
        draft=(draft or (job.match.target if job.match else source)) if job.draft else None,
        terms=[*(term.text for term in job.typed), *(term.forms[0] for term in job.glossed)],
        text=output,
        score=best.score if best.tokens else None,
        steps=steps,
        draft_words=draft_words,
        cut=may_be_cut(best, job.source_length, decoder.model.longest_source),
        match=job.match,
    )


def _spans(edit: Edit, spelling: Spelling, text: Callable[[Sequence[int]], str]) -> list[Span]:
    old = list(zip(edit.before, edit.deleted, strict=True))[::-1]
    marked: list[tuple[Action, int]] = []
    for slot, token in [*zip(edit.opened, edit.after, strict=True), (EOS, EOS)]:
        while old and old[-1][1]:
            marked.append(("delete", old.pop()[0]))
        if slot == PLACEHOLDER:
            marked.append(("insert", token))
        elif slot != EOS:
            marked.append(("keep", old.pop()[0]))

    spans: list[Span] = []
    previous = BOS
    for action, group in itertools.groupby(marked, key=lambda pair: pair[0]):
        tokens = [token for _, token in group]
        # A lone word mark ends one span and belongs to the word that the next one starts.
        spaced = spelling.breaks_word(previous, tokens[0]) or spelling.surfaces[previous] == " "
        spans.append(Span(action, " " * (spaced and bool(spans)) + text(tokens)))
        previous = tokens[-1]
    return spans
