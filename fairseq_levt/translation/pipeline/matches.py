"""Applies a translation memory: a match becomes the output, or a draft for the model to edit.

A fuzzy match is first repaired with the model's own translation, only where the two sources differ.
A small model's policies see what to delete from a match, but fill the gap worse than the model
translates the whole sentence.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from rapidfuzz.distance import Indel, Levenshtein

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.files.memory import Match, sequence_of
from fairseq_levt.text.casing import Case, in_ordinary_case
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.markup.drafts import mask_draft, mask_match
from fairseq_levt.text.markup.placeables import swap_placeables
from fairseq_levt.text.source_factors import Factor, with_differences, with_factor
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.text.symbols import FACTOR_SHIFT
from fairseq_levt.text.words import word_spans
from fairseq_levt.translation.pipeline.decoding import Attempt, decode, length_limit
from fairseq_levt.translation.pipeline.postprocessing import restore_outputs
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.sentence import Sentence

# A stretch of the match is replaced if this share of its words is aligned, with at least this
# score, to source words that were added or removed.
_SHARE, _MIN_ALIGNMENT = 0.55, 0.4


def find_match(segment: Segment, source: str, preprocessor: Preprocessor) -> Match | None:
    """Return a segment's previous translation, or else the memory's best match for its `source`."""
    if not (segment.previous and segment.previous.translation.strip()):
        return preprocessor.find_match(source, segment.context)
    old, translation, *_ = segment.previous
    words = (sequence_of(text, preprocessor.protection) for text in (old, source))
    return Match(old, translation, Levenshtein.normalized_similarity(*words))


def use_match(sentence: Sentence, preprocessor: Preprocessor) -> None:
    """Make a draft of a sentence's match, or its output if only the spans and names differ."""
    masked, segment = sentence.masked, sentence.segment
    if sentence.draft or sentence.written_draft or segment.prefix:
        return
    if not (match := find_match(segment, masked.source, preprocessor)):
        return
    sentence.match, sentence.written_draft = match, match.target
    given = segment.previous[2:] if segment.previous else ((), ())
    has_markup = segment.protected or any(given)  # whose places must be known
    if match.is_for(masked.source) and not (sentence.user_terms or has_markup):
        sentence.fixed_output, sentence.is_exact = match.target, True
        return
    old, draft = mask_match(masked, match.source, match.target, *given)
    old, translation = swap_placeables(old, draft.text, masked.text)
    preprocessor.use_draft(sentence, dataclasses.replace(draft, text=translation))
    sentence.masked_draft = draft
    has_terms = sentence.user_terms or sentence.glossary_terms
    if not has_terms and plain_spaced(old) == plain_spaced(masked.text):
        sentence.fixed_output = translation
    else:
        _compare_sources(sentence, old, preprocessor)


def _compare_sources(sentence: Sentence, old: str, preprocessor: Preprocessor) -> None:
    """Find how a match's `old` source differs, and show that to a model that has learned to."""
    encoder, limit = preprocessor.source, preprocessor.max_source
    if sentence.case is not Case.ORDINARY:
        old, _ = in_ordinary_case(old, encoder.tokens)
    old_tokens = preprocessor.source_tokens(old)
    if max(len(old_tokens), len(sentence.source)) > limit:
        return
    sentence.differences = with_differences(sentence.source, old_tokens, encoder.vocabulary)
    sentence.sees_differences = preprocessor.learns_matches
    if sentence.sees_differences and len(sentence.differences) <= limit:
        sentence.source = list(sentence.differences)


def repair_matches(sentences: Sequence[Sentence], decoder: Decoder) -> None:
    """Give each fuzzy match the model's own words for what has changed in the source.

    A match that is too long to edit is still worth having, and becomes the output as it is.
    """
    fuzzy = []
    for sentence in sentences if decoder.backend.has_attention else ():
        if not (sentence.match and (draft := sentence.draft) and not sentence.outcomes):
            continue
        if len(draft.tokens) > length_limit(sentence, decoder):
            if not (sentence.user_terms or sentence.glossary_terms):
                sentence.keep(draft.text)
        elif sentence.differences and decoder.options.edit_threshold < 1:
            fuzzy.append((sentence, draft))
    translations = _translate_afresh([sentence for sentence, _ in fuzzy], decoder)
    for (sentence, draft), translation in zip(fuzzy, translations, strict=True):
        encode, limit = sentence.target_encoder, length_limit(sentence, decoder)
        if not translation.error:
            own = encode(mask_draft(sentence.masked, translation.outcomes[0].text).text)
            if len(own.tokens) <= limit:
                draft = encode(splice(decoder, sentence.differences, draft, own))
        if 0 < len(draft.tokens) <= limit:
            sentence.repaired_match = draft


def _translate_afresh(sentences: Sequence[Sentence], decoder: Decoder) -> list[Sentence]:
    """Return a new record for each sentence, with the translation of its source alone."""
    plain = [Sentence(Segment(each.masked.source), each.target_encoder) for each in sentences]
    for new, old in zip(plain, sentences, strict=True):
        new.masked, new.encoded, new.source = old.masked, old.encoded, list(old.encoded.tokens)
    for new, outcomes in zip(plain, decode(list(map(Attempt, plain)), decoder), strict=True):
        new.outcomes = outcomes
        if not new.error:
            restore_outputs(new, decoder)
    return plain


def splice(decoder: Decoder, differences: Tokens, match: EncodedText, own: EncodedText) -> str:
    """Return the `match`, with its outdated words replaced by words from `own`.

    `own` translates the new source, and `differences` comes from `with_differences`.
    """
    old = _words(decoder, match, differences, Factor.REMOVED)
    new = _words(decoder, own, differences, Factor.NEW)
    blocks = Indel.opcodes(*([word.strip() for word, _ in side] for side in (old, new)))
    text = ""
    for is_equal, run in itertools.groupby(blocks, lambda block: block.tag == "equal"):
        first, *rest = run
        last = rest[-1] if rest else first
        kept, taken = old[first.src_start : last.src_end], new[first.dest_start : last.dest_end]
        changed = [is_changed for _, is_changed in kept + taken]
        chosen = taken if not is_equal and sum(changed) >= _SHARE * len(changed) else kept
        words = "".join(word for word, _ in chosen)
        # What started one sentence may now follow a word.
        is_glued = (
            text[-1:].isalnum()
            and not (first.src_start and first.dest_start)
            and words[:1].isalnum()
        )
        text += " " * (is_glued and " " in own.text) + words
    return text.strip()


def _words(
    decoder: Decoder, sentence: EncodedText, differences: Sequence[int], role: Factor
) -> list[tuple[str, bool]]:
    """Return each word with its leading space, and whether it aligns to words of this `role`."""
    source = [token for token in differences if token >> FACTOR_SHIFT in (Factor.SHARED, role)]
    anchor = [at for at, token in enumerate(source) if token >> FACTOR_SHIFT == role]
    alignment_scores = [0.0] * len(sentence.tokens)
    if anchor and sentence.tokens:
        (alignment_scores,) = decoder.alignment_scores(
            with_factor(source, Factor.PLAIN), sentence.tokens, [anchor]
        )
    words, done = [], 0
    for span in word_spans(sentence.text):
        tokens = sentence.tokens_at(span)
        rests = sum(alignment_scores[at] for at in tokens) > _MIN_ALIGNMENT * len(tokens)
        words.append((sentence.text[done : (done := span.stop)], rests))
    return words
