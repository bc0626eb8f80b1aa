"""Translates segments sentence by sentence, each sentence with its own draft and terms."""

import bisect
import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.text.markup.spans import ProtectedRange
from fairseq_levt.text.sentences import space_after, split_sentences
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor
from fairseq_levt.translation.pipeline.segment import Segment, Tokens
from fairseq_levt.translation.pipeline.sentence import Sentence
from fairseq_levt.translation.pipeline.term_owners import choose_sentences

# A draft's sentence translates the source's only if their shares of the text differ less than this.
_MOST_UNEQUAL_SHARES = 2.5


@dataclass
class Paragraph:
    """The sentences of a segment, and the white space around them."""

    segments: list[Segment]  # one for each sentence
    starts: Sequence[int] = (0,)  # of the sentences, in the segment's source
    # Before each sentence and after the last. None is the usual space of the target language.
    spaces: Sequence[str | None] = ("", "")
    sentences: Sequence[Sentence] = ()  # their records, once they are translated

    def join(self, texts: Sequence[str]) -> tuple[str, list[int]]:
        """Join a text for each sentence. Return the whole, and the offset of each text in it."""
        pieces, offsets, length, last = [], [], 0, ""
        for text, space in zip(texts, self.spaces, strict=False):
            space = space_after(last) * bool(text) if space is None else space
            offsets.append(length + len(space))
            pieces.append(space + text)
            length, last = length + len(pieces[-1]), text or last
        return "".join(pieces) + (self.spaces[-1] or ""), offsets


def translate_paragraphs(
    paragraphs: Sequence[Paragraph], preprocessor: Preprocessor, decoder: Decoder, nbest: int | None
) -> None:
    """Take the sentences of all paragraphs through the pipeline together."""
    segments = (segment for paragraph in paragraphs for segment in paragraph.segments)
    sentences = stages.prepare(segments, preprocessor)
    stages.translate(sentences, decoder, nbest)
    remaining = iter(sentences)
    for paragraph in paragraphs:
        paragraph.sentences = list(itertools.islice(remaining, len(paragraph.segments)))


def split_paragraph(segment: Segment, preprocessor: Preprocessor, decoder: Decoder) -> Paragraph:
    """Split a segment, unless the memory has a match for all of it, or its draft does not split."""
    source, draft = segment.source, segment.draft or ""
    if segment.refusal() or isinstance(source, Tokens) or isinstance(draft, Tokens):
        return Paragraph([segment])
    spans = preprocessor.protection.spans(source, segment.protected)
    ranges = split_sentences(source, preprocessor.source.language, spans)
    is_wrapped = "\n" in source.strip() and not (draft or preprocessor.source_is_draft)
    if len(ranges) < 2 and not is_wrapped:
        return Paragraph([segment])
    if not draft.strip() and preprocessor.find_match(source, segment.context):
        ranges = [range(ranges[0].start, ranges[-1].stop)]
    drafts: list[str | None] = [None] * len(ranges)
    spaces = _spaces(source, ranges, keeps_all=preprocessor.source_is_draft)
    if draft.strip():
        spans = preprocessor.protection.spans(draft)
        parts = split_sentences(draft, preprocessor.target.language, spans)
        if not _are_parallel(ranges, parts):
            return Paragraph([segment])
        drafts = [draft[part.start : part.stop] for part in parts]
        spaces = _spaces(draft, parts, keeps_all=True)
    segments = [sentence_of(segment, *each) for each in zip(ranges, drafts, strict=True)]
    paragraph = Paragraph(segments, [each.start for each in ranges], spaces)
    if terms := [term for term in segment.terms or () if isinstance(term, str) and term.strip()]:
        _share_out(terms, paragraph, preprocessor, decoder)
    return paragraph


def _share_out(
    terms: list[str], paragraph: Paragraph, preprocessor: Preprocessor, decoder: Decoder
) -> None:
    """Translate a paragraph without its terms, to give each to the sentence that it belongs to."""
    segments, owners = paragraph.segments, [0] * len(terms)
    if len(segments) > 1:
        translate_paragraphs([paragraph], preprocessor, decoder, nbest=1)
        if not any(sentence.error for sentence in paragraph.sentences):
            encoded = [preprocessor.target.term(term.strip()) for term in terms]
            owners = choose_sentences(encoded, paragraph.sentences, decoder)
    for number, segment in enumerate(segments):
        own = [term for term, owner in zip(terms, owners, strict=True) if owner == number]
        segments[number] = dataclasses.replace(segment, terms=own)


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


def sentence_of(segment: Segment, place: range, draft: str | None = None) -> Segment:
    """Return these characters of a segment as one of their own, with their protected ranges."""
    first, last = (
        bisect.bisect_left(segment.protected, at, key=lambda given: given.start)
        for at in (place.start, place.stop)
    )
    protected = [
        ProtectedRange(start - place.start, end - place.start, subtype)
        for start, end, subtype in segment.protected[first:last]
    ]
    source = str(segment.source)[place.start : place.stop]
    return Segment(source, draft, protected=protected, context=segment.context)
