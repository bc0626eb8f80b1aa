"""Decides who owns each character of a source, and of an output.

In a source, the first of these that wants a character gets it:

1. a range that the caller protects, such as a document's markup;
2. a user's pattern, a tag, a format field or code;
3. a glossary's phrase, which may take in whole numbers, URLs and literals;
4. a number, a URL or a literal, unless a term that the user typed holds it;
5. a line break, and a word or a symbol that the model cannot read.

The model translates the rest.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairseq_levt.files.glossary import Found, Glossary
from fairseq_levt.text.markup.spans import Span
from fairseq_levt.text.phrases import Words, capitalised, overlap
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.text.words import is_word, word_spans
from fairseq_levt.translation.pipeline.sentence import Sentence, Term

_YIELDS_TO_TERMS = ("number", "url", "literal", "word", "symbol")
_LINE_BREAK = re.compile(r"(?<!\s)[^\S\n]*\n\s*")
_FREE, _YIELDING, _OWNED = range(3)


class SourceOwners(NamedTuple):
    spans: list[Span]
    phrases: list[tuple[Glossary, Found]]


def divide_source(
    source: str,
    spans: Sequence[Span],
    glossaries: Sequence[Glossary],
    user_terms: Sequence[str],
    can_read: Callable[[str], bool] | None,
) -> SourceOwners:
    """Share a source out among its `spans`, the glossaries, and what the model cannot read."""
    needs_carrying = can_read and ("\n" in source.strip() or not can_read(source))
    if not (spans or glossaries or needs_carrying):
        return SourceOwners([], [])
    owners = bytearray(len(source))
    for span in spans:
        owners[span.start : span.end] = [_YIELDING if _yields(span) else _OWNED] * len(span.text)
    phrases = []
    for glossary in glossaries:
        for found in glossary.find(source):
            start, end = found.span.start, found.span.stop
            if _OWNED not in owners[start:end] and not _cuts_a_span(owners, start, end):
                owners[start:end] = [_OWNED] * (end - start)
                phrases.append((glossary, found))
    kept = [span for span in spans if not (_yields(span) and owners[span.start] == _OWNED)]
    if can_read and needs_carrying:
        for free in re.finditer(b"\0+", owners):
            kept += _carried(source, *free.span(), can_read)
    phrases.sort(key=lambda phrase: phrase[1].span.start)
    return SourceOwners(_without_those_in_terms(sorted(kept), user_terms), phrases)


def _yields(span: Span) -> bool:
    return span.subtype in _YIELDS_TO_TERMS and not span.is_given


def _cuts_a_span(owners: bytearray, start: int, end: int) -> bool:
    return any(owners[at - 1 : at + 1] == bytes([_YIELDING] * 2) for at in (start, end) if at)


def _carried(source: str, start: int, end: int, can_read: Callable[[str], bool]) -> Iterator[Span]:
    """Yield the inner line breaks, and the unreadable words and symbols, of `source[start:end]`."""
    for found in _LINE_BREAK.finditer(source, start, end):
        if found.start() > 0 and found.end() < len(source):
            yield Span.at(source, *found.span(), "break")
    runs: list[Span] = []
    for word in word_spans(source[start:end]):
        first, last = start + word.start, start + word.stop
        if not can_read(text := source[first:last]):
            subtype = "word" if is_word(text) else "symbol"
            if runs and (runs[-1].end, runs[-1].subtype) == (first, subtype):
                first = runs.pop().start
            runs.append(Span(first, last, subtype, ""))
    yield from (Span.at(source, *run[:3]) for run in runs)


def _without_those_in_terms(spans: list[Span], user_terms: Sequence[str]) -> list[Span]:
    """Leave out one span for each time that a term has its text, as `ISO 9001` has `9001`."""
    terms, kept = "\0".join(user_terms), []
    for span in spans:
        whole = rf"(?<!\w)(?<!\d[.,]){re.escape(span.text)}(?![.,]?\w)"
        if _yields(span) and span.text in terms and re.search(whole, terms):
            terms = re.sub(whole, "\0", terms, count=1)
        else:
            kept.append(span)
    return kept


@dataclass
class OutputOwners:
    """The characters of a draft or an output that the glossary's terms and the stand-ins own."""

    encoded: EncodedText
    terms: list[range] = field(default_factory=list)
    spans: list[range] = field(default_factory=list)
    missing: list[Term] = field(default_factory=list)  # terms that the sentence lacks


def divide_output(sentence: Sentence, output: EncodedText, *, is_draft: bool) -> OutputOwners:
    """Find the terms and stand-ins of an output. A draft may inflect a term, and use it once."""
    if not (sentence.glossary_terms or sentence.masked.spans):
        return OutputOwners(output)
    owners, words = OutputOwners(output), Words(output.text)
    # A term may hold a number, as in `COVID-19`, but no other stand-in.
    stand_ins = sentence.masked.find_stand_ins(output.text).items()
    firm = [place for k, place in stand_ins if sentence.masked.spans[k].subtype != "number"]
    for term in sentence.glossary_terms:
        same = term.same if is_draft or term.inflects else None
        places = (place for form in term.forms for place in words.find(Words(form), same))
        taken = firm if is_draft else firm + owners.terms
        free = [place for place in places if not any(overlap(place, other) for other in taken)]
        owners.terms += free if is_draft else free[:1]
        if not free:
            owners.missing.append(term)
    owners.spans += sentence.masked.find_stand_ins(output.text, owners.terms).values()
    return owners


def find_user_term(term: str, text: str, taken: Sequence[range]) -> range | None:
    """Find a term outside the `taken` characters: as whole words, or else anywhere."""
    anywhere = re.finditer(f"{re.escape(term)}|{re.escape(capitalised(term))}", text)
    places = [*Words(text).find(Words(term)), *(range(*found.span()) for found in anywhere)]
    return next((p for p in places if not any(overlap(p, other) for other in taken)), None)
