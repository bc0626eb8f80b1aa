"""Translates segments sentence by sentence, each sentence with its own draft and terms."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.files.memory import Match
from fairseq_levt.text.sentence_alignment import Bead, align_sentences
from fairseq_levt.text.sentences import space_after
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.matches import find_match, with_markup
from fairseq_levt.translation.pipeline.pairing import (
    Pair,
    SplitText,
    pair_with_previous,
    pairs_of,
    protected_within,
)
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor
from fairseq_levt.translation.pipeline.segment import Previous, Segment, Tokens
from fairseq_levt.translation.pipeline.sentence import Sentence
from fairseq_levt.translation.pipeline.term_owners import choose_sentences


@dataclass
class Paragraph:
    """The sentences of a segment, and the white space around them."""

    segments: list[Segment]  # one for each sentence, or for several that share a draft
    starts: Sequence[int] = (0,)  # of the sentences, in the segment's source
    # Before each sentence and after the last. None is the usual space of the target language.
    # A sentence of a draft that translates nothing is kept here, as it is.
    spaces: Sequence[str | None] = ("", "")
    sentences: Sequence[Sentence] = ()  # their records, once they are translated
    match: Match | None = None  # for the whole, if its sentences have parts of one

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
    """Split a segment into sentences, and give each its part of the draft or of the match.

    A sentence without such a part will be translated. A segment with an exact match stays whole.
    """
    text, draft = segment.source, segment.draft or ""
    if segment.refusal() or isinstance(text, Tokens) or isinstance(draft, Tokens):
        return Paragraph([segment])
    languages = preprocessor.source.language, preprocessor.target.language
    protection, keeps_spaces = preprocessor.protection, preprocessor.source_is_draft
    source = SplitText.of(text, segment.protected, languages[0], protection)
    is_wrapped = "\n" in text.strip() and not (draft or keeps_spaces)
    is_plain = len(source) == 1 and not (is_wrapped or source.has_separators)
    if not source or (is_plain and not (draft or segment.previous)):
        return Paragraph([segment])
    match = None if draft.strip() else find_match(segment, text, preprocessor)
    target = old = SplitText.of(draft, (), languages[1], protection)
    is_exact = match is not None and match.is_for(text)
    if (is_plain and len(target) == 1) or (is_exact and source.has_separators):
        return Paragraph([segment])
    if target:
        pairs = pairs_of(_align(source, target, preprocessor, decoder), target, is_complete=False)
    elif match and not is_exact:
        previous = with_markup(match, segment)
        old = SplitText.of(previous.source, previous.source_protected, languages[0], protection)
        target = SplitText.of(
            previous.translation, previous.translation_protected, languages[1], protection
        )
        units = pairs_of(_align(old, target, preprocessor, decoder), target, is_complete=True)
        pairs = pair_with_previous(source, old, units)
    else:
        pairs = [Pair(range(len(source)))] if match else list(map(Pair, source.each()))

    segments, starts = [], []
    for pair in (pair for pair in pairs if pair.source):
        own = sentence_of(segment, place := source.place(pair.source))
        if pair.old_source:
            texts = old.text_of(pair.old_source), target.text_of(pair.target)
            ranges = old.protected_in(pair.old_source), target.protected_in(pair.target)
            own = dataclasses.replace(own, previous=Previous(*texts, *ranges))
        elif pair.target:
            own = dataclasses.replace(own, draft=target.text_of(pair.target))
        elif is_exact:
            own = dataclasses.replace(own, previous=segment.previous)
        segments.append(own)
        starts.append(place.start)
    spaces = _spaces(pairs, source, target, is_draft=bool(draft.strip()), keeps_all=keeps_spaces)
    paragraph = Paragraph(segments, starts, spaces, match=match)
    if terms := [term for term in segment.terms or () if isinstance(term, str) and term.strip()]:
        _share_out(terms, paragraph, preprocessor, decoder)
    return paragraph


def sentence_of(segment: Segment, place: range) -> Segment:
    """Return these characters of a segment as one of their own, with their protected ranges."""
    source = str(segment.source)[place.start : place.stop]
    protected = protected_within(segment.protected, place)
    return Segment(source, protected=protected, context=segment.context)


def _align(
    source: SplitText, target: SplitText, preprocessor: Preprocessor, decoder: Decoder
) -> list[Bead]:
    """Align a source with a translation, by comparing that with the model's own."""
    texts = list(map(source.text_of, source.each()))
    if max(len(source), len(target)) > 1 and not preprocessor.source_is_draft:
        plain = dataclasses.replace(preprocessor, memory=None, glossaries=())
        segments = [
            Segment(source.text_of(n), protected=source.protected_in(n)) for n in source.each()
        ]
        sentences = stages.prepare(segments, plain)
        stages.translate(sentences, decoder)
        pairs = zip(texts, sentences, strict=True)
        texts = [text if own.error else own.outcomes[0].text for text, own in pairs]
    return align_sentences(texts, list(map(target.text_of, target.each())))


def _spaces(
    pairs: Sequence[Pair], source: SplitText, target: SplitText, *, is_draft: bool, keeps_all: bool
) -> list[str | None]:
    """Return what stands before each pair that has a source, and after the last.

    A draft keeps its own white space. Of the source's, only line breaks and separators are kept,
    unless the model edits its source.
    """
    has_lines = "\n" in source.text.strip()  # One line's own ending is no part of it.

    def of_source(number: int) -> str | None:
        space = source.space_before(number)
        is_separator = source.has_separators and space.strip(" \r\n")
        if keeps_all or is_separator or (has_lines and "\n" in space):
            return space
        return None if 0 < number < len(source) else ""

    spaces: list[str | None] = []
    space = target.space_before(0) if is_draft else of_source(0)
    for pair, following in zip(pairs, [*pairs[1:], None], strict=True):
        if pair.source:
            spaces.append(space)
        kept = "" if pair.source else f"{space or ''}{target.text_of(pair.target)}"
        if not following:
            space = target.space_before(len(target)) if is_draft else of_source(len(source))
        elif is_draft and pair.target and following.target:
            space = target.space_before(following.target.start)
        elif pair.source and following.source:
            space = of_source(following.source.start)
        else:
            at = following.target.start if pair.source else pair.target.stop
            space = target.space_before(at) or space_after(target.text)
        space = kept + (space or "") if kept else space
    return [*spaces, space]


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
