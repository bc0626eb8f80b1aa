"""Makes the final text of an output: it restores the protected spans, and checks the terms."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.markup.placing import diagonal
from fairseq_levt.text.markup.restoring import Restored, restore
from fairseq_levt.text.markup.spans import TAGS
from fairseq_levt.text.names import with_whole_names
from fairseq_levt.text.phrases import capitalised
from fairseq_levt.text.source_factors import without_factors
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.text.subwords.vocabulary import UNKNOWN
from fairseq_levt.text.typography import typeset
from fairseq_levt.translation.pipeline.decoding import Attempt, decode
from fairseq_levt.translation.pipeline.ownership import divide_output, find_user_term
from fairseq_levt.translation.pipeline.sentence import Outcome, Sentence


def force_lost_spans(sentences: Sequence[Sentence], decoder: Decoder, nbest: int | None) -> None:
    """Decode again each translation that lacks a mask, with the lost masks as terms."""
    attempts = []
    for sentence in sentences:
        masked = sentence.masked
        if masked.spans and not (sentence.draft or sentence.segment.prefix or sentence.user_terms):
            found = masked.find_stand_ins(sentence.outcomes[0].text)
            lost = [
                sentence.target_encoder.term(masked.stand_ins[k][0])
                for k, span in enumerate(masked.spans)
                if k not in found and masked.is_masked(k) and span.subtype not in TAGS
            ]
            attempts += [Attempt(sentence, lost)] if lost else []
    for attempt, outcomes in zip(attempts, decode(attempts, decoder, nbest), strict=True):
        # If the decoder refuses, the spans can still be placed by alignment.
        attempt.sentence.outcomes = outcomes or attempt.sentence.outcomes
        attempt.sentence.error = None


def restore_outputs(sentence: Sentence, decoder: Decoder) -> None:
    """Turn each outcome's text into the user's. One that fails its check is dropped.

    If all of them fail, the sentence has the first one's `error`.
    """
    if sentence.is_exact:
        return
    outcomes, reasons = [], []
    for hypothesis, text, _ in sentence.outcomes:
        try:
            outcomes.append(Outcome(hypothesis, *_restored(sentence, text, decoder)))
        except SentenceError as error:
            reasons.append(error.reason)
    sentence.outcomes, sentence.error = outcomes, None if outcomes else reasons[0]


def _restored(sentence: Sentence, output: str, decoder: Decoder) -> Restored:
    if sentence.masked.has_literals:
        given = [
            *(t.text for t in sentence.user_terms),
            *(f for t in sentence.glossary_terms for f in t.forms),
        ]
        known, encode = " ".join([sentence.written_draft, *given]), sentence.target_encoder.tokens
        output = with_whole_names(output, sentence.masked.text, known, encode)
    if sentence.repaired_match and sentence.written_draft[:1].isupper():
        # The repair may have removed the first word. The model's may be `iPhone`.
        is_plain = sentence.masked.text[:1].isupper() and output.partition(" ")[0].islower()
        output = capitalised(output) if is_plain else output
    terms, missing = _term_places(sentence, output)
    if missing and not (decoder.options.soft_terms or sentence.segment.prefix):
        raise SentenceError(0, f"its translation would lack the term {missing[0][:40]!r}")
    restored = restore(
        sentence.masked,
        output,
        sentence.masked_draft,
        terms=terms,
        align=functools.partial(_align, sentence, output, decoder),
        case=sentence.case,
        junk=("<unk>", UNKNOWN) if isinstance(sentence.segment.source, str) else (),
    )
    return _typeset(sentence, restored, [output[place.start : place.stop] for place in terms])


def _typeset(sentence: Sentence, restored: Restored, terms: Sequence[str]) -> Restored:
    """Apply French typography to all but the terms and the protected spans. Numbers get it too."""
    if not (typography := sentence.target_encoder.typography):
        return restored
    text, places = restored
    fixed = [range(*found.span()) for term in terms for found in re.finditer(re.escape(term), text)]
    for number, place in places.items():
        span = sentence.masked.spans[number]
        if span.subtype != "number" or span.is_given:
            fixed.append(place)
        elif text[place.stop + 1 : place.stop + 2].isdecimal():  # Two numbers must stay two.
            fixed.append(range(place.stop, place.stop + 1))
    moved = [*fixed, *places.values()]
    if not sentence.segment.prefix:  # An elision could change its last word.
        given = f"{sentence.masked.text}\n{sentence.written_draft}"
        text, moved = typography.elide(text, given, fixed, moved)
    text, moved = typeset(text, sentence.written_draft, moved[: len(fixed)], moved[len(fixed) :])
    return Restored(text, dict(zip(places, moved, strict=True)))


def _term_places(sentence: Sentence, output: str) -> tuple[list[range], list[str]]:
    """Return the characters that terms own, without overlap, and the terms that are missing."""
    if not (sentence.glossary_terms or sentence.user_terms):
        return [], []
    encoded = EncodedText(output, (), sentence.target_encoder.vocabulary)
    owners = divide_output(sentence, encoded, is_draft=bool(sentence.draft))
    places, missing = list(owners.terms), []
    wanted = [term.text for term in sentence.user_terms]
    for term in [*wanted, *(term.forms[0] for term in owners.missing)]:
        place = find_user_term(term, output, [*places, *owners.spans])
        if place := place or find_user_term(term, output, ()):
            places.append(place)
        else:
            missing.append(term)
    merged: list[range] = []
    for place in sorted(places, key=lambda place: place.start):
        if merged and place.start < merged[-1].stop:
            place = range(merged[-1].start, max(merged.pop().stop, place.stop))
        merged.append(place)
    return merged, missing


def _align(
    sentence: Sentence,
    output: str,
    decoder: Decoder,
    source_words: Sequence[range],
    words: Sequence[range],
) -> np.ndarray:
    """Align words by the model's attention, or by their positions where that cannot be had."""
    encoded, backend = sentence.target_encoder(output), decoder.backend
    positions = [sentence.encoded.tokens_at(word) for word in source_words]
    tokens = [encoded.tokens_at(word) for word in words]
    fits = len(encoded.tokens) <= backend.max_length
    if not (backend.has_attention and fits and all(positions) and all(tokens)):
        return diagonal(source_words, words)
    source = without_factors(sentence.source)
    return decoder.align_words(source, encoded.tokens, positions, tokens)
