"""Splits a segment into sentences, each with its draft and terms, and joins their translations."""

import bisect
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.text.sentences import space_after, split_sentences
from fairseq_levt.text.spans import ProtectedRange
from fairseq_levt.translation.pipeline.planning import Planner, check_segment
from fairseq_levt.translation.pipeline.segment import Segment, Tokens

# A draft's sentence translates the source's only if their shares of the text differ less than this.
_MOST_UNEQUAL_SHARES = 2.5


@dataclass(frozen=True)
class Paragraph:
    """The sentences of a segment, and the white space around them."""

    sentences: Sequence[Segment]
    starts: Sequence[int] = (0,)  # of the sentences, in the segment's source
    # Before each sentence and after the last. None is the usual space of the target language.
    spaces: Sequence[str | None] = ("", "")
    terms: Sequence[str] = ()  # the segment's terms that no sentence has been given yet

    def join(self, texts: Sequence[str]) -> tuple[str, list[int]]:
        """Join a text for each sentence. Return the whole, and the offset of each text in it."""
        pieces, offsets, length, last = [], [], 0, ""
        for text, space in zip(texts, self.spaces, strict=False):
            space = space_after(last) * bool(text) if space is None else space
            offsets.append(length + len(space))
            pieces.append(space + text)
            length, last = length + len(pieces[-1]), text or last
        return "".join(pieces) + (self.spaces[-1] or ""), offsets

    def with_terms(self, owners: Sequence[int]) -> "Paragraph":
        """Give each waiting term to a sentence. `owners` has a sentence's index for each term."""
        sentences = list(self.sentences)
        for term, owner in zip(self.terms, owners, strict=True):
            terms = [*(sentences[owner].terms or ()), term]
            sentences[owner] = dataclasses.replace(sentences[owner], terms=terms)
        return dataclasses.replace(self, sentences=sentences, terms=())


def split_paragraph(segment: Segment, planner: Planner) -> Paragraph:
    """Split a segment, unless the memory has a match for all of it, or its draft does not split."""
    check_segment(segment)
    source, draft = segment.source, segment.draft or ""
    if isinstance(source, Tokens) or isinstance(draft, Tokens):
        return Paragraph([segment])
    spans = planner.protection.spans(source, segment.protected)
    ranges = split_sentences(source, planner.source.language, spans)
    if len(ranges) < 2 and ("\n" not in source.strip() or draft or planner.source_is_draft):
        return Paragraph([segment])
    if not draft.strip() and planner.find_match(segment):
        ranges = [range(ranges[0].start, ranges[-1].stop)]
    drafts: list[str | None] = [None] * len(ranges)
    spaces = _spaces(source, ranges, keeps_all=planner.source_is_draft)
    if draft.strip():
        parts = split_sentences(draft, planner.target.language, planner.protection.spans(draft))
        if not _are_parallel(ranges, parts):
            return Paragraph([segment])
        drafts = [draft[part.start : part.stop] for part in parts]
        spaces = _spaces(draft, parts, keeps_all=True)
    sentences = [
        Segment(
            source[r.start : r.stop], own, None, (), protected_within(segment, r), segment.context
        )
        for r, own in zip(ranges, drafts, strict=True)
    ]
    terms = [term for term in segment.terms or () if isinstance(term, str) and term.strip()]
    return Paragraph(sentences, [each.start for each in ranges], spaces, terms)


def _spaces(text: str, sentences: Sequence[range], *, keeps_all: bool) -> list[str | None]:
    """Return the white space around sentences. A translation keeps only what has a line break."""
    if not keeps_all and "\n" not in text.strip():  # One line's own ending is no part of it.
        return ["", *[None] * (len(sentences) - 1), ""]
    ends = [0, *(at for each in sentences for at in (each.start, each.stop)), len(text)]
    spaces = [text[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True)]
    return [
        space if keeps_all or "\n" in space else None if 0 < number < len(sentences) else ""
        for number, space in enumerate(spaces)
    ]


def _are_parallel(sources: Sequence[range], drafts: Sequence[range]) -> bool:
    if len(sources) != len(drafts):
        return False
    # A few characters are added to each, since short sentences vary the most.
    ratios = [(len(a) + 10) / (len(b) + 10) for a, b in zip(sources, drafts, strict=True)]
    return max(ratios) < _MOST_UNEQUAL_SHARES * min(ratios)


def protected_within(segment: Segment, sentence: range) -> list[ProtectedRange]:
    """Return the segment's protected ranges that lie in a sentence, with offsets from its start."""
    first, last = (
        bisect.bisect_left(segment.protected, at, key=lambda given: given.start)
        for at in (sentence.start, sentence.stop)
    )
    return [
        ProtectedRange(start - sentence.start, end - sentence.start, subtype)
        for start, end, subtype in segment.protected[first:last]
    ]
