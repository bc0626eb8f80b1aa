"""Makes the final text of an output: it restores the protected spans, and checks the terms."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.encoder import EncodedText, TextEncoder
from fairseq_levt.text.placing import diagonal
from fairseq_levt.text.restoring import Restored, restore
from fairseq_levt.text.source_factors import without_factors
from fairseq_levt.text.typography import typeset
from fairseq_levt.text.vocabulary import UNKNOWN
from fairseq_levt.translation.pipeline.ownership import divide_output, find_user_term
from fairseq_levt.translation.pipeline.segment import PreparedSegment


def finish(
    prepared: PreparedSegment, output: str, decoder: Decoder, text_encoder: TextEncoder
) -> Restored:
    """Turn the model's `output` into the user's text, or raise a `SentenceError` with row 0."""
    terms, missing = _term_places(prepared, output, text_encoder)
    if missing and not (decoder.options.soft_terms or prepared.prefix):
        raise SentenceError(0, f"its translation would lack the term {missing[0][:40]!r}")
    restored = restore(
        prepared.masked,
        output,
        prepared.masked_draft,
        terms=terms,
        align=functools.partial(_align, prepared, output, decoder, text_encoder),
        case=prepared.case,
        junk=("<unk>", UNKNOWN) if prepared.is_text else (),
    )
    if not text_encoder.typography:
        return restored
    return _typeset(prepared, restored, [output[place.start : place.stop] for place in terms])


def _typeset(prepared: PreparedSegment, restored: Restored, terms: Sequence[str]) -> Restored:
    """Apply French typography to all but the terms and the protected spans. Numbers get it too."""
    text, places = restored
    fixed = [range(*found.span()) for term in terms for found in re.finditer(re.escape(term), text)]
    for number, place in places.items():
        span = prepared.masked.spans[number]
        if span.subtype != "number" or span.is_given:
            fixed.append(place)
        elif text[place.stop + 1 : place.stop + 2].isdecimal():  # Two numbers must stay two.
            fixed.append(range(place.stop, place.stop + 1))
    text, moved = typeset(text, prepared.written_draft, fixed, list(places.values()))
    return Restored(text, dict(zip(places, moved, strict=True)))


def _term_places(
    prepared: PreparedSegment, output: str, text_encoder: TextEncoder
) -> tuple[list[range], list[str]]:
    """Return the characters that terms own, without overlap, and the terms that are missing."""
    if not (prepared.glossary_terms or prepared.user_terms):
        return [], []
    sentence = EncodedText(output, (), text_encoder.vocabulary)
    owners = divide_output(prepared, sentence, is_draft=bool(prepared.draft))
    places, missing = list(owners.terms), []
    wanted = [term.text for term in prepared.user_terms]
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
    prepared: PreparedSegment,
    output: str,
    decoder: Decoder,
    text_encoder: TextEncoder,
    source_words: Sequence[range],
    words: Sequence[range],
) -> np.ndarray:
    """Align words by the model's attention, or by their positions where that cannot be had."""
    sentence, backend = text_encoder(output), decoder.backend
    positions = [prepared.encoded.tokens_at(word) for word in source_words]
    tokens = [sentence.tokens_at(word) for word in words]
    fits = len(sentence.tokens) <= backend.max_length
    if not (backend.has_attention and fits and all(positions) and all(tokens)):
        return diagonal(source_words, words)
    source = without_factors(prepared.source)
    return decoder.align_words(source, sentence.tokens, positions, tokens)
