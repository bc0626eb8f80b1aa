"""Turns the edits of a model that corrects its source into suggestions, with their places."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.hypothesis import Edit
from fairseq_levt.text.corrections import find_corrections
from fairseq_levt.text.diffs import Diff
from fairseq_levt.text.phrases import Words
from fairseq_levt.text.sentences import split_sentences
from fairseq_levt.text.stems import are_forms, stemmer
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.paragraphs import sentence_of
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.sentence import Sentence

_SENTENCES_AT_ONCE = 1000  # bounds the memory for a long text


@dataclass(frozen=True)
class Suggestion:
    """One correction: `text[start:end]`, which is `original`, should be `replacement`."""

    start: int
    end: int
    original: str
    replacement: str
    probability: float | None  # of the least sure edit in it; None if the model gives none


class Unchecked(NamedTuple):
    """A sentence that the model could not read."""

    start: int
    reason: str


@dataclass
class Findings:
    """What a proofreader has to say about one text."""

    suggestions: list[Suggestion] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)


class Proofreader:
    """Checks texts of any length, one sentence at a time."""

    def __init__(self, preprocessor: Preprocessor, decoder: Decoder, ignore: Iterable[str]) -> None:
        """The `decoder` must keep history. No suggestion changes any form of an ignored phrase."""
        self.preprocessor, self.decoder = preprocessor, decoder
        self.language = preprocessor.target.language
        self.ignored = [Words(phrase) for phrase in ignore if phrase.strip()]
        self.same_word = functools.partial(are_forms, stem=stemmer(self.language))

    def __call__(self, segments: Sequence[Segment]) -> list[Findings]:
        """Return the findings for each segment, in the order of their places."""
        findings = [Findings() for _ in segments]
        places = [
            (own, place.start, sentence_of(segment, place))
            for own, segment in zip(findings, segments, strict=True)
            for place in self._split(segment)
        ]
        for first in range(0, len(places), _SENTENCES_AT_ONCE):
            part = places[first : first + _SENTENCES_AT_ONCE]
            sentences = stages.prepare((segment for *_, segment in part), self.preprocessor)
            stages.translate(sentences, self.decoder)
            for (own, start, _), sentence in zip(part, sentences, strict=True):
                if sentence.error:
                    own.unchecked.append(Unchecked(start, sentence.error))
                else:
                    own.suggestions += self._suggestions(start, sentence)
        return findings

    def _split(self, segment: Segment) -> list[range]:
        text = str(segment.source)
        spans = self.preprocessor.protection.spans(text, segment.protected)
        return split_sentences(text, self.language, spans)

    def _suggestions(self, offset: int, sentence: Sentence) -> Iterator[Suggestion]:
        """Yield the suggestions for a sentence that starts at `offset` in its text."""
        source, outcome = sentence.masked.source, sentence.outcomes[0]
        if not sentence.draft or outcome.text == source:
            return
        to_source, offsets = Diff(sentence.draft.text, source), [0, *sentence.draft.ends]
        edits = [
            (*(to_source.moved(offsets[at], goes_with_next=False) for at in place), probability)
            for *place, probability in _places(outcome.hypothesis.edits)
        ]
        protected = [range(span.start, span.end) for span in sentence.masked.spans if span.is_given]
        for start, end, replacement in find_corrections(source, outcome.text, protected):
            if not self._changes_an_ignored_phrase(source, range(start, end), replacement):
                near = [p for first, last, p in edits if first <= end and start <= last]
                probability = min(near or [p for *_, p in edits], default=None)
                yield Suggestion(
                    offset + start, offset + end, source[start:end], replacement, probability
                )

    def _changes_an_ignored_phrase(self, sentence: str, place: range, replacement: str) -> bool:
        if not self.ignored:
            return False
        edited = sentence[: place.start] + replacement + sentence[place.stop :]
        words, edited_words = Words(sentence), Words(edited)
        return any(
            self._spellings(phrase, words, sentence) - self._spellings(phrase, edited_words, edited)
            for phrase in self.ignored
        )

    def _spellings(self, phrase: Words, words: Words, text: str) -> Counter[str]:
        return Counter(text[at.start : at.stop] for at in words.find(phrase, self.same_word))


def _places(edits: Sequence[Edit]) -> Iterator[tuple[int, int, float]]:
    """Yield the first and the last gap of the draft that each change spans, and its probability."""
    if not edits:
        return
    # For each token of the present sentence, the gaps of the draft on its two sides.
    sides = [(at, at + 1) for at in range(len(edits[0].before))]
    for edit in edits:
        changes = edit.changes()
        places = [
            (sides[old.start][0], sides[old.stop - 1][1])
            if old
            else (sides[old.start - 1][1] if old.start else 0,) * 2
            for old, _ in changes
        ]
        yield from ((*place, p) for place, p in zip(places, edit.probabilities, strict=False))
        for (old, new), place in zip(reversed(changes), reversed(places), strict=True):
            sides[old.start : old.stop] = [place] * len(new)
