"""Repairs a fuzzy match, so that it says what its new source says.

The model translates both the old source and the new one, and the difference between the two
translations is merged into the match (`text/sentence_merging.py`). How much likelier each word is
under one source than under the other tells which differences matter, and which stored words are
outdated. If no merge is sound, the sentence is translated afresh.
"""

import copy
import functools
import math
import re
from collections.abc import Callable, Sequence

import numpy as np
from rapidfuzz.distance import LCSseq

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.casing import Case, in_ordinary_case
from fairseq_levt.text.markup.drafts import mask_draft, mask_match
from fairseq_levt.text.markup.restoring import restore
from fairseq_levt.text.markup.spans import ANY_MASK
from fairseq_levt.text.sentence_merging import Word, join, merge, split_words
from fairseq_levt.text.source_factors import Factor, with_factor
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.text.symbols import EOS, FACTOR_SHIFT, TOKEN_BITS
from fairseq_levt.translation.pipeline.decoding import length_limit
from fairseq_levt.translation.pipeline.sentence import Sentence, SourceChange

_UNSUPPORTED = -12.0  # Below this log-probability, a first pass does not tell words apart.
_MOST_LOST = 4.0  # A merge with a token that loses more than this still has the old meaning.
_KEPT = 3.0  # the bonus for each stored token in a merge, in nats
_ALIGNED = 0.4  # A stored token with this alignment score to a removed source word is outdated.
_STUTTER = re.compile(r"([,;]|\b\w+['\u2019])\s*\1")  # A merge can leave `,,` or `l'l'`.


def repair_matches(
    sentences: Sequence[Sentence], decoder: Decoder, translate: Callable[[list[Sentence]], None]
) -> None:
    """Give each sentence with a fuzzy match its `repaired_match`, or else take its draft away.

    Args:
        sentences: prepared records. Only those with a `change` are touched.
        decoder: tells which words depend on the change.
        translate: gives records that have no match their finished outcomes.
    """
    fuzzy = [
        # The copies leave the prepared records as they are, for tuning to run them again.
        (sentence, change._replace(before=copy.copy(change.before), after=copy.copy(change.after)))
        for sentence in sentences
        if (change := sentence.change)
        and not (decoder.options.edit_threshold == 1 and _fits(sentence.draft, sentence, decoder))
    ]
    translate([version for _, change in fuzzy for version in (change.before, change.after)])
    for sentence, change in fuzzy:
        sentence.repaired_match = _repaired(sentence, change, decoder)
        if not sentence.repaired_match:
            plain = change.after
            sentence.source, sentence.case = plain.source, plain.case
            sentence.draft, sentence.masked_draft = plain.draft, plain.masked_draft


def _repaired(sentence: Sentence, change: SourceChange, decoder: Decoder) -> EncodedText | None:
    """Return the best merge that can be a sentence's output, if there is one."""
    masked, stored, encode = sentence.masked, sentence.draft, functools.partial(_encode, sentence)
    before, after, differences, new_spans = change
    if before.error or after.error or not (stored and _fits(stored, sentence, decoder)):
        return None
    sources = [_side(differences, role) for role in (Factor.REMOVED, Factor.NEW)]
    if sources[0] == sources[1]:  # The match only lacks terms.
        return stored
    markup = before.segment.protected
    old = mask_match(masked, before.masked.source, before.outcomes[0].text, markup)[1]
    texts = [stored, encode(old.text), encode(mask_draft(masked, after.outcomes[0].text).text)]
    if texts[1].tokens == texts[2].tokens and not decoder.backend.has_attention:
        return None  # Nothing shows where the change is.
    shifts = _shifts(sources, texts, decoder)
    # The model may not know the stored words for what was removed, nor the new spans.
    shifts[0][_aligned_to_removed(differences, stored, decoder)] = -math.inf
    for number, place in masked.find_stand_ins(texts[2].text).items():
        if number in new_spans:
            shifts[2][texts[2].tokens_at(place)] = math.inf
    merges = merge(*map(_words, texts, shifts))
    wanted = (join(words) for words, is_sound in merges if is_sound or decoder.backend.has_scorer)
    candidates = [
        each for each in map(encode, dict.fromkeys(wanted)) if _fits(each, sentence, decoder)
    ]
    stutters = len(_STUTTER.findall(stored.text))
    candidates = [each for each in candidates if len(_STUTTER.findall(each.text)) <= stutters]
    if decoder.backend.has_scorer and candidates:
        candidates = _ranked(candidates, stored, texts[2], sources, decoder)
    if _only_adds_spans(differences, sentence):  # Restoring places them, if no merge does.
        candidates.append(stored)
    return next((each for each in candidates if _can_restore(each.text, sentence)), None)


def _only_adds_spans(differences: Tokens, sentence: Sentence) -> bool:
    new = [token & TOKEN_BITS for token in differences if token >> FACTOR_SHIFT == Factor.NEW]
    words = ANY_MASK.sub("", sentence.encoded.vocabulary.text(new))
    return not words.strip() and all(t >> FACTOR_SHIFT != Factor.REMOVED for t in differences)


def _side(differences: Tokens, role: Factor) -> list[int]:
    """Return the source that has the shared tokens and those of this `role`."""
    kept = (Factor.SHARED, role)
    return with_factor((t for t in differences if t >> FACTOR_SHIFT in kept), Factor.PLAIN)


def _shifts(
    sources: Sequence[Tokens], texts: Sequence[EncodedText], decoder: Decoder
) -> list[np.ndarray]:
    """Return each token's log-probability under the new source, minus that under the old.

    The texts are the stored translation and the model's two. A scorer is the more exact, but of
    words that imply each other, such as `ne … pas`, only the first shifts there. So a shift in the
    first pass, which has no context, counts too.
    """
    backend, rows = decoder.backend, [list(text.tokens) for text in texts]
    shifts = [np.zeros(len(row)) for row in rows]
    if backend.has_first_pass:
        before, after = (backend.first_pass_support(s).clip(min=_UNSUPPORTED) for s in sources)
        shifts = [(after - before)[row] for row in rows]
    if backend.has_scorer:
        scores = (backend.score_sentences([source] * len(rows), rows) for source in sources)
        sides = zip((np.minimum, np.minimum, np.maximum), shifts, *scores, strict=True)
        shifts = [larger(shift, np.subtract(new, old)) for larger, shift, old, new in sides]
    return shifts


def _aligned_to_removed(differences: Tokens, stored: EncodedText, decoder: Decoder) -> np.ndarray:
    """Return `[L]`: whether each stored token translates source words that were removed."""
    factors = [factor for token in differences if (factor := token >> FACTOR_SHIFT) != Factor.NEW]
    removed = [at for at, factor in enumerate(factors) if factor == Factor.REMOVED]
    if not (removed and decoder.backend.has_attention):
        return np.zeros(len(stored.tokens), bool)
    source = _side(differences, Factor.REMOVED)
    return np.array(decoder.alignment_scores(source, stored.tokens, [removed])[0]) > _ALIGNED


def _ranked(
    merges: Sequence[EncodedText],
    stored: EncodedText,
    fresh: EncodedText,
    sources: Sequence[Tokens],
    decoder: Decoder,
) -> list[EncodedText]:
    """Return the merges that score higher than the `fresh` translation, best first.

    A person approved the stored tokens. So each that is kept is forgiven what it cost under the old
    source, and earns a bonus. The score then measures only what the change has broken.
    """
    old, new = sources
    rows = [[*text.tokens, EOS] for text in (stored, fresh, *merges)]
    approved, *before = decoder.backend.score_sentences([old] * len(rows), rows)
    after = decoder.backend.score_sentences([new] * len(before), rows[1:])
    totals, losses = [], [max(np.subtract(*pair)) for pair in zip(before, after, strict=True)]
    for row, own in zip(rows[1:], after, strict=True):
        blocks = LCSseq.editops(rows[0], row).as_matching_blocks()
        credit = sum(_KEPT * size - sum(approved[at : at + size]) for at, _, size in blocks)
        totals.append(sum(own) + credit)
    return [
        merges[number - 1]
        for number in sorted(range(1, len(totals)), key=lambda number: -totals[number])
        if totals[number] >= totals[0] and losses[number] <= max(losses[0], _MOST_LOST)
    ]


def _encode(sentence: Sentence, text: str) -> EncodedText:
    """Tokenise a translation. The model reads one that is in capitals in ordinary case."""
    encoder = sentence.target_encoder
    shown = in_ordinary_case(text, encoder.tokens)[0] if sentence.case is Case.CAPITALS else text
    return EncodedText(text, encoder.tokens(shown), encoder.vocabulary)


def _words(text: EncodedText, shifts: np.ndarray) -> list[Word]:
    """Split a text into words. Each has the largest of its tokens' `shifts`."""
    return split_words(
        text.text, lambda span: max(shifts[text.tokens_at(span)], key=abs, default=0)
    )


def _fits(text: EncodedText | None, sentence: Sentence, decoder: Decoder) -> bool:
    return text is not None and 0 < len(text.tokens) <= length_limit(sentence, decoder)


def _can_restore(text: str, sentence: Sentence) -> bool:
    try:
        restore(sentence.masked, text, sentence.masked_draft)
    except SentenceError:
        return False
    return True
