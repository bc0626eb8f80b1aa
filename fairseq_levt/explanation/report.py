"""Turns a decoded sentence's history into spans of text."""

import itertools
from dataclasses import dataclass
from typing import Literal

from fairseq_levt.decoding.cut import may_be_cut
from fairseq_levt.decoding.state import Edit
from fairseq_levt.edits.symbols import BOS, EOS, PLACEHOLDER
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


def explain(decoder: TextDecoder, source: str, draft: str, terms: list[str]) -> Report:
    """The `decoder` must keep history."""
    tokens, request = decoder.encode(0, source, draft, terms)
    (best,) = decoder.decode([(tokens, request)])
    steps = [
        Step(_spans(decoder, edit), decoder.text(edit.after))
        for edit in best.edits
        if edit.before != edit.after
    ]
    draft_words = []
    if request.draft:
        beliefs = decoder.decoder.keep_probabilities(decoder.source_batch([tokens]), request.draft)
        for word in decoder.decoder.spelling.words([BOS, *request.draft, EOS]):
            pieces = slice(word.start - 1, word.stop - 1)
            # A word survives only if its weakest piece does.
            draft_words.append(DraftWord(decoder.text(request.draft[pieces]), min(beliefs[pieces])))
    return Report(
        source=source,
        draft=(draft or source) if request.draft else None,
        terms=[decoder.text(term) for term in request.terms],
        text=decoder.text(best.tokens),
        score=best.score if best.tokens else None,
        steps=steps,
        draft_words=draft_words,
        cut=may_be_cut(best, len(tokens), decoder.model.longest_source),
    )


def _spans(decoder: TextDecoder, edit: Edit) -> list[Span]:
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
    spelling = decoder.decoder.spelling
    previous = BOS
    for action, group in itertools.groupby(marked, key=lambda pair: pair[0]):
        tokens = [token for _, token in group]
        # A lone word mark ends one span and belongs to the word that the next one starts.
        spaced = spelling.breaks_word(previous, tokens[0]) or spelling.surfaces[previous] == " "
        spans.append(Span(action, " " * (spaced and bool(spans)) + decoder.text(tokens)))
        previous = tokens[-1]
    return spans
