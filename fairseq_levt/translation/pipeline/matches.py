"""Applies a translation memory: a match becomes the output, or a draft that is to be repaired."""

import collections
import dataclasses

from rapidfuzz.distance import Levenshtein

from fairseq_levt.files.memory import Match, sequence_of
from fairseq_levt.text.casing import Case, in_ordinary_case
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.markup.drafts import mask_match
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.markup.placeables import swap_placeables
from fairseq_levt.text.source_factors import with_differences
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor
from fairseq_levt.translation.pipeline.segment import Previous, Segment
from fairseq_levt.translation.pipeline.sentence import Sentence, SourceChange

_ENDINGS = ".:; \u00a0\u202f"  # These do not change what a sentence says, as `?` does.


def find_match(segment: Segment, source: str, preprocessor: Preprocessor) -> Match | None:
    """Return a segment's previous translation, or else the memory's best match for its `source`."""
    if not (segment.previous and segment.previous.translation.strip()):
        return preprocessor.find_match(source, segment.context)
    old, translation, *_ = segment.previous
    words = (sequence_of(text, preprocessor.protection) for text in (old, source))
    return Match(old, translation, Levenshtein.normalized_similarity(*words))


def with_markup(match: Match, segment: Segment) -> Previous:
    """Return a segment's match with the ranges of its markup, which a memory does not have."""
    previous = Previous(match.source, match.target)
    return (
        segment.previous if segment.previous and segment.previous[:2] == previous[:2] else previous
    )


def use_match(sentence: Sentence, preprocessor: Preprocessor) -> None:
    """Make a draft of a sentence's match, or its output if no word needs to be translated."""
    masked, segment = sentence.masked, sentence.segment
    if sentence.draft or sentence.written_draft or segment.prefix:
        return
    if not (match := find_match(segment, masked.source, preprocessor)):
        return
    sentence.match, sentence.written_draft = match, match.target
    previous = with_markup(match, segment)
    is_same = match.is_for(masked.source) and not sentence.user_terms
    if is_same and (places := _places_of_markup(masked, previous)) is not None:
        sentence.fixed_output, sentence.fixed_places, sentence.is_exact = match.target, places, True
        return
    old, draft = mask_match(masked, *previous)
    old, translation = _swap_ending(*swap_placeables(old, draft.text, masked.text), masked.text)
    preprocessor.use_draft(sentence, dataclasses.replace(draft, text=translation))
    sentence.masked_draft = draft
    has_terms = sentence.user_terms or sentence.glossary_terms
    if not has_terms and _wording(old) == _wording(masked.text):
        sentence.fixed_output = translation
    else:
        _compare_sources(sentence, previous, old, preprocessor)


def _places_of_markup(masked: MaskedSource, previous: Previous) -> dict[int, range] | None:
    """Find the source's markup in a translation, by span. Return None if the two differ in it."""
    found = collections.defaultdict[tuple[str, str], list[range]](list)
    for start, end, subtype in reversed(previous.translation_protected):
        found[previous.translation[start:end], subtype].append(range(start, end))
    given = {k: (span.text, span.subtype) for k, span in enumerate(masked.spans) if span.is_given}
    if collections.Counter(given.values()) != {key: len(own) for key, own in found.items()}:
        return None
    return {number: found[key].pop() for number, key in given.items()}


def _swap_ending(old: str, translation: str, new: str) -> tuple[str, str]:
    """Make a match end in the full stop or colon of the `new` source, if its translator did so."""
    ours, its, theirs = (text[len(text.rstrip(_ENDINGS)) :] for text in (old, translation, new))
    if ours.strip() == theirs.strip() or its.strip() not in (ours.strip(), theirs.strip()):
        return old, translation
    space = its[: len(its) - len(its.lstrip())] if theirs.strip()[:1] == its.strip()[:1] else ""
    return old.removesuffix(ours) + theirs, translation.removesuffix(its) + space + theirs.strip()


def _wording(source: str) -> str:
    return plain_spaced(source[:1].lower() + source[1:])


def _compare_sources(
    sentence: Sentence, previous: Previous, old: str, preprocessor: Preprocessor
) -> None:
    """Prepare both sources for translation. A model that has learned to is shown how they differ.

    `old` is the match's source with the stand-ins of the new one.
    """
    encoder, segment, masked = preprocessor.source, sentence.segment, sentence.masked
    before = Sentence(
        Segment(previous.source, protected=previous.source_protected), preprocessor.target
    )
    after = Sentence(Segment(segment.source, protected=segment.protected), preprocessor.target)
    for version in (before, after):
        preprocessor.read(version)
        preprocessor.complete(version)
    shown = {number for number, stand_in in enumerate(masked.stand_ins) if stand_in.strip()}
    new_spans = shown - masked.find_stand_ins(old).keys()
    if draft := sentence.masked_draft:  # What looks like a new span there is the old one.
        spellings = {k: text for k, text in draft.spellings.items() if k not in new_spans}
        optional = draft.optional - new_spans
        sentence.masked_draft = dataclasses.replace(draft, spellings=spellings, optional=optional)
    if sentence.case is not Case.ORDINARY:
        old, _ = in_ordinary_case(old, encoder.tokens)
    old_tokens = preprocessor.source_tokens(old)
    differences = with_differences(sentence.source, old_tokens, encoder.vocabulary)
    sentence.change = SourceChange(before, after, differences, new_spans)
    sentence.sees_differences = preprocessor.learns_matches
    if sentence.sees_differences and len(differences) <= preprocessor.max_source:
        sentence.source = list(differences)
